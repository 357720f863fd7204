"""The state of each provider, for `doctor` and `models --refresh`."""

from aicli_core.api import Health, Host, Refused, Secrets
from aicli_plugin_direct_api.model_list import live_models
from aicli_plugin_direct_api.paths import providers_path
from aicli_plugin_direct_api.provider import unknown_settings
from aicli_plugin_direct_api.providers import Providers


def check_agent(list_models: bool, host: Host) -> Health:
    try:
        providers = Providers.read(providers_path(host))
    except Refused as error:
        return Health(problems=(str(error),))
    usable, problems = [], []
    for name, entry in providers.entries.items():
        try:
            usable.append(providers.get(name))
        except Refused as error:
            problems.append(str(error))
        if unknown := unknown_settings(entry):
            problems.append(
                f"Provider {name!r} has settings that are ignored: {', '.join(unknown)}. "
                f"Correct or remove them in {providers.path}."
            )
    models = live_models(usable, problems) if list_models else ()
    return Health(
        billing="api_key" if usable else None,
        models=models or None,  # so that the last list is kept
        problems=tuple(map(Secrets(providers.all_keys()).redact, problems)),
        details={
            "providersConfig": str(providers.path),
            "providers": [provider.name for provider in usable],
        },
    )
