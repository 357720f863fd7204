"""Run Claude Code as an ai-cli agent."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from aicli_core.api import Agent, Alias, Binary, Claim, Rank, hookimpl

if TYPE_CHECKING:
    from collections.abc import Callable

    from aicli_core.api import Command, Event, Health, Host, Job, Launch, Probe, QuotaReport


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="claude",
        patient_mcp_clients=("claude-code",),
        binary=Binary(
            "claude",
            overrides=("CLAUDE_CLI_NAME",),
            locations=("~/.claude/local/claude",),
            install="npm install -g @anthropic-ai/claude-code",
        ),
        models=("sonnet", "sonnet[1m]", "opus", "opusplan", "haiku", "fable"),
        aliases={"claude-ultra": Alias("opus", "max")},
        efforts=("low", "medium", "high", "xhigh", "max"),
        access=("read-only", "workspace", "full"),
        forks="always",  # two turns on one session at once would lose one of them
        system_prompt=True,
        preferred=True,
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    ours = name.startswith("claude-") or name in ("opus[1m]", "opusplan[1m]", "fable[1m]")
    return Claim(Rank.PREFIX, name) if ours else None


@hookimpl
def build_command(launch: Launch) -> Command:
    from aicli_plugin_claude import command

    return command.build(launch)


@hookimpl
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    return _line_parser()(line, state)


@cache
def _line_parser() -> Callable[[str, dict[str, Any]], Iterable[Event]]:
    """An import statement for every line would cost as much as decoding it."""
    from aicli_plugin_claude import stream

    return stream.parse_line


@hookimpl
def parse_exit(exit_code: int, stderr: str) -> Iterable[Event]:
    from aicli_plugin_claude import stream

    return stream.parse_exit(exit_code, stderr)


@hookimpl
def finish_job(job: Job, host: Host) -> None:
    for attempt in job.attempts:
        if attempt.target.agent == "claude" and attempt.quota:
            from aicli_plugin_claude import quota

            quota.remember(host, attempt)


@hookimpl
def check_agent(probe: Probe, list_models: bool) -> Health:
    from aicli_plugin_claude import health

    return health.check(probe, list_models)


@hookimpl
def query_usage(probe: Probe, host: Host) -> QuotaReport:
    from aicli_plugin_claude import quota

    return quota.query(probe, host)
