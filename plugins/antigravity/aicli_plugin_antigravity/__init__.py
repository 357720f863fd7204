"""Run Antigravity (`agy`) as an ai-cli agent."""

from msgspec.structs import replace

from aicli_core.api import Agent, Alias, Binary, Claim, Rank, Variables, hookimpl, lazy_hook
from aicli_plugin_antigravity.needs import private

_STRONGEST = "agy-gemini-4-neon-xhigh"

AGENT = Agent(
    id="antigravity",
    binary=Binary(
        "agy",
        overrides=("AGY_CLI_NAME", "ANTIGRAVITY_CLI_NAME"),
        locations=("~/.agy/bin/agy", "~/.local/bin/agy", "$LOCALAPPDATA/agy/bin/agy.exe"),
    ),
    models=(
        "agy",
        "agy-default",
        _STRONGEST,
        "agy-gemini-4-argon-high",
        "agy-gemini-3.8-flash-high",
    ),
    aliases={"agy-ultra": Alias(_STRONGEST), "antigravity-ultra": Alias(_STRONGEST)},
    efforts=("low", "medium", "high"),
    takes_dirs=True,
    takes_args=True,
    dynamic_models={
        "explicitPrefix": "agy-",
        "explicitPattern": "agy-<model>",
        "discoveryCommand": "agy models",
        "modelsAreDynamic": True,
    },
)


@hookimpl
def describe_agent() -> Agent:
    return replace(AGENT, private=private())


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    if name in ("agy", "antigravity"):
        return Claim(Rank.EXACT, None)
    if name.startswith(("agy-", "antigravity-")):
        model = name.partition("-")[2]
    elif name.endswith("-agy") or name.startswith("gemini "):
        model = name.removesuffix("-agy")
    else:
        return None
    model_id = "-".join(model.replace("(", " ").replace(")", " ").split())
    if not model_id[:1].isalnum():
        return None
    # Above a bare prefix, so that `gemini-3.1-pro-low-agy` is no tie with Gemini CLI.
    return Claim(Rank.PREFIX + 1, None if model_id == "default" else model_id)


@hookimpl
def describe_variables() -> Variables:
    return Variables(patterns=("GEMINI_API_KEY", "GOOGLE_*"))


build_command = lazy_hook("aicli_plugin_antigravity.command.build_command")
parse_output = lazy_hook("aicli_plugin_antigravity.output.parse_output")
parse_stderr = lazy_hook("aicli_plugin_antigravity.output.parse_stderr")
parse_exit = lazy_hook("aicli_plugin_antigravity.output.parse_exit")
check_agent = lazy_hook("aicli_plugin_antigravity.releases.check_agent")
query_usage = lazy_hook("aicli_plugin_antigravity.quota.query_usage")
