"""Run OpenCode as an ai-cli agent."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from aicli_core.api import Agent, Binary, Claim, Rank, Refused, hookimpl

if TYPE_CHECKING:
    from aicli_core.api import Attempt, Command, Event, Health, Job, Launch, Probe, Update


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="opencode",
        patient_mcp_clients=("opencode",),  # progress notifications extend its 60 s
        binary=Binary(
            "opencode",
            overrides=("OPENCODE_CLI_NAME",),
            locations=("~/.opencode/bin/opencode",),
            install="npm install -g opencode-ai",
        ),
        models=("opencode",),
        efforts=("minimal", "low", "medium", "high", "xhigh", "max"),
        # No "workspace": its file tools follow symbolic links out of the folder.
        access=("read-only", "full"),
        forks="on_request",
        resumes_elsewhere=False,
        system_prompt=True,
        dynamic_models={
            "explicitPrefix": "oc-",
            "explicitPattern": "oc-<provider/model>",
            "discoveryCommand": "opencode models",
            "modelsAreDynamic": True,
        },
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    if not name.lower().startswith("oc-"):
        return None
    provider, _, model = name[3:].partition("/")
    if not all(half and half == half.strip() for half in (provider, model)):
        raise Refused(
            f"Model {name!r} is incomplete. Write oc-<provider/model>, with a name that "
            "`opencode models` lists."
        )
    return Claim(Rank.PREFIX, name[3:])


@hookimpl
def build_command(launch: Launch) -> Command:
    from aicli_plugin_opencode.command import build

    return build(launch)


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    return _parser()(line, state)


@cache  # imported on first use, and not again for each line
def _parser() -> Callable[[str, dict[str, Any]], Iterable[Event]]:
    from aicli_plugin_opencode.stream import events_of_line

    return events_of_line


@hookimpl
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterable[Event]:
    from aicli_plugin_opencode.stream import events_of_exit

    return events_of_exit(exit_code, stderr, state)


@hookimpl
def review_attempt(job: Job, attempt: Attempt) -> Update | None:
    from aicli_plugin_opencode.startup import review

    return review(job, attempt)


@hookimpl
def check_agent(probe: Probe, list_models: bool) -> Health:
    from aicli_plugin_opencode.health import check

    return check(probe, list_models)
