"""Run Antigravity (`agy`) as an ai-cli agent."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aicli_core.api import Agent, Alias, Binary, Claim, Rank, hookimpl

if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from aicli_core.api import Command, Event, Health, Host, Launch, Probe, QuotaReport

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
    dynamic_models={
        "explicitPrefix": "agy-",
        "explicitPattern": "agy-<model>",
        "discoveryCommand": "agy models",
        "modelsAreDynamic": True,
    },
)


@hookimpl
def describe_agent() -> Agent:
    return AGENT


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
def build_command(launch: Launch, host: Host) -> Command:
    from aicli_plugin_antigravity.command import command_for
    from aicli_plugin_antigravity.releases import installed_release

    return command_for(launch, installed_release(AGENT, launch.program, host))


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    import aicli_plugin_antigravity.output as output

    return output.read_line(line, state)


@hookimpl
def parse_stderr(line: str, state: dict[str, Any]) -> Iterable[Event]:
    from aicli_plugin_antigravity.output import read_stderr

    return read_stderr(line, state)


@hookimpl
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterable[Event]:
    from aicli_plugin_antigravity.output import read_exit

    return read_exit(exit_code, stderr, state)


@hookimpl
def check_agent(probe: Probe, list_models: bool) -> Health:
    from aicli_plugin_antigravity.releases import check

    return check(probe, list_models)


@hookimpl
def query_usage(probe: Probe) -> QuotaReport:
    from aicli_plugin_antigravity.quota import query

    return query(probe)
