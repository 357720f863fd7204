"""Run Gemini CLI as an ai-cli agent."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from aicli_core.api import Agent, Alias, Binary, Claim, Rank, hookimpl

if TYPE_CHECKING:
    from aicli_core.api import Command, Event, Health, Host, Job, Launch, Probe


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="gemini",
        patient_mcp_clients=("gemini-cli-mcp-client",),
        object_only_mcp_clients=("gemini-cli-mcp-client",),
        binary=Binary(
            "gemini",
            overrides=("GEMINI_CLI_NAME",),
            locations=("~/.gemini/local/gemini",),
            install="npm install -g @google/gemini-cli",
        ),
        models=(
            "gemini-3.8-flash",
            "gemini-3.5-flash-lite",
            "gemini-3.1-pro-preview",
            "gemini-3-flash-preview",
            "gemini-2.5-pro",
        ),
        aliases={"gemini-ultra": Alias("gemini-3.1-pro-preview")},
        access=("read-only", "workspace", "full"),
        forks="on_request",
        resumes_elsewhere=False,
        keeps_unanswered=False,
        max_prompt_chars=4 * 1_048_576,  # it counts four to a token, and sends no more than fit
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    return Claim(Rank.PREFIX, name) if name.startswith("gemini-") else None


@hookimpl
def build_command(launch: Launch) -> Command:
    from aicli_plugin_gemini.command import build

    return build(launch)


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    return _line_parser()(line, state)


@cache  # an import statement for every line would take longer than parsing it
def _line_parser() -> Callable[[str, dict[str, Any]], Iterable[Event]]:
    from aicli_plugin_gemini.stream import events_of_line

    return events_of_line


@hookimpl
def parse_stderr(line: str, state: dict[str, Any]) -> Iterable[Event]:
    from aicli_plugin_gemini.stream import events_of_stderr

    return events_of_stderr(line, state)


@hookimpl
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterable[Event]:
    from aicli_plugin_gemini.stream import events_of_exit

    return events_of_exit(exit_code, stderr, state)


@hookimpl
def finish_job(job: Job, host: Host) -> None:
    from aicli_plugin_gemini.telemetry import discard

    discard(host.files(job.pid).folder)


@hookimpl
def check_agent(probe: Probe, list_models: bool) -> Health:
    from aicli_plugin_gemini.health import check

    return check(probe, list_models)
