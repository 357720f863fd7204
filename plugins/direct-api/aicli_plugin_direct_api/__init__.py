"""A model provider's HTTP API as a coding agent.

These hooks start the agent, `__main__`, as a subprocess. It prints the core's own events.
"""

from aicli_core.api import IMAGE_TYPES, Agent, Claim, Host, Rank, Refused, hookimpl, lazy_hook
from aicli_plugin_direct_api.paths import private_paths, providers_path

AGENT_ID = "direct-api"
SHORTHANDS = {"or": "openrouter", "ds": "dashscope"}
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

describe_models = lazy_hook("aicli_plugin_direct_api.providers.describe_models")
describe_variables = lazy_hook("aicli_plugin_direct_api.variables.describe_variables")
check_run = lazy_hook("aicli_plugin_direct_api.providers.check_run")
build_command = lazy_hook("aicli_plugin_direct_api.command.build_command")
parse_output = lazy_hook("aicli_plugin_direct_api.command.parse_output")
send_message = lazy_hook("aicli_plugin_direct_api.command.send_message")
check_agent = lazy_hook("aicli_plugin_direct_api.health.check_agent")


@hookimpl
def describe_agent(host: Host) -> Agent:
    return Agent(
        id=AGENT_ID,
        access=("read-only", "workspace", "full"),
        private=tuple(map(str, private_paths(host))),
        efforts=EFFORTS,
        running_usage="cost",
        forks="on_request",
        system_prompt=True,
        joins_messages=True,
        steers=True,
        media_types=IMAGE_TYPES,
        takes_dirs=True,
        dynamic_models={
            "explicitPrefixes": SHORTHANDS,
            "explicitPattern": "<provider>-<model>",
            "modelsAreDynamic": True,
        },
    )


@hookimpl
def match_model(name: str, host: Host) -> Claim | None:
    if "-" not in name or name == AGENT_ID:
        return None
    from aicli_plugin_direct_api.providers import Providers

    try:
        providers = Providers.read(providers_path(host))
    except Refused:
        return None  # the refusal of an unknown name quotes the error from `describe_models`
    return Claim(Rank.USER_PREFIX, name) if providers.split(name) else None
