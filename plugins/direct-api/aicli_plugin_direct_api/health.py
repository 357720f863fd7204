"""The state of each provider, for `doctor` and `models`."""

from concurrent.futures import ThreadPoolExecutor

from aicli_core.api import Health, Host, Model, Refused, one_line
from aicli_plugin_direct_api.provider import Provider, unknown_settings
from aicli_plugin_direct_api.providers import Providers, providers_path
from aicli_plugin_direct_api.redaction import Secrets


def describe_providers(host: Host) -> dict[str, object]:
    facts: dict[str, object] = {}
    try:
        facts["providersConfig"] = str(path := providers_path(host))
        facts["providers"] = list(Providers.read(path).entries)
    except Refused as error:
        facts["error"] = str(error)
    return facts


def check_providers(host: Host, list_models: bool) -> Health:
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
    models = _live_models(usable, problems) if list_models else ()
    return Health(
        billing="api_key" if usable else None,
        models=models or None,  # so that the last list is kept
        problems=tuple(map(Secrets.of(providers).redact, problems)),
        details={
            "providersConfig": str(providers.path),
            "providers": [provider.name for provider in usable],
        },
    )


def _live_models(providers: list[Provider], problems: list[str]) -> tuple[Model, ...]:
    import httpx2

    from aicli_plugin_direct_api.endpoint import open_client

    def ask(provider: Provider) -> list[Model]:
        try:
            with open_client(provider) as client:
                response = client.get(provider.url("models"), timeout=10)
            if response.is_success:
                return [Model(f"{provider.name}-{row['id']}") for row in response.json()["data"]]
            reason = f"HTTP {response.status_code}"
        except httpx2.HTTPError as error:
            reason = one_line(str(error))
        except (ValueError, KeyError, TypeError):
            reason = "the reply is no model list"
        problems.append(
            f"Provider {provider.name!r} listed no models: {reason}. Check its base_url and key."
        )
        return []

    with ThreadPoolExecutor(8) as pool:
        return tuple(model for models in pool.map(ask, providers) for model in models)
