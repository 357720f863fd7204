"""The hooks. An implementation may leave out any argument that it does not need."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import click

    from aicli_core.engine.host import Host
    from aicli_core.engine.probes import Probe
    from aicli_core.model.agents import Agent, Claim, Command, Health, Launch, QuotaReport
    from aicli_core.model.events import Event
    from aicli_core.model.jobs import Attempt, Job
    from aicli_core.model.updates import Update
    from aicli_core.plugin.declarations import Operation, Option

API_VERSION = 1

hookspec = pluggy.HookspecMarker("aicli")
hookimpl = pluggy.HookimplMarker("aicli")


@hookspec
def describe_agent() -> Agent:
    """Say which agent this plugin adds and what it can do."""


@hookspec
def describe_models(host: Host) -> dict[str, Any]:
    """Add what depends on the user's config to the agent's `dynamic_models`. Use no network."""


@hookspec
def match_model(name: str, host: Host) -> Claim | None:
    """Claim a model name. The agent's id and listed models are claimed without this hook."""


@hookspec
def build_command(launch: Launch, host: Host) -> Command:
    """Say how to run the agent."""


@hookspec
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    """Turn one line of stdout into events. `state` is the attempt's own, and holds JSON data."""


@hookspec
def parse_stderr(line: str, state: dict[str, Any]) -> Iterable[Event]:
    """Turn one line of stderr into events, as it is written. `state` is `parse_output`'s."""


@hookspec
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterable[Event]:
    """Give the last events, once the agent has ended by itself. `stderr` is its last 64 KiB."""


@hookspec
def extract_peek_events(events: Sequence[Event]) -> Iterable[Event]:
    """Choose what `peek` shows of these messages and tool calls."""


@hookspec
def check_agent(probe: Probe, list_models: bool, host: Host) -> Health:
    """Report the version and login state, and the live model list if `list_models`."""


@hookspec
def query_usage(probe: Probe, host: Host) -> QuotaReport:
    """Report the account's quota, spending no tokens."""


@hookspec
def run_options() -> Iterable[Option]:
    """Add arguments to `run`. Those that a caller gives are in `job.request.options`."""


@hookspec
def check_run(job: Job, host: Host) -> Update | None:
    """Raise Refused for a job that cannot work. It has no pid yet, and nothing has started."""


@hookspec
def breaker_check(job: Job, prompt: str, host: Host) -> str | None:
    """Veto a start by giving the reason. This runs in the transaction that stores the job."""


@hookspec
def prepare_job(job: Job, host: Host) -> Update | None:
    """Change where or how a job runs, as it leaves the queue."""


@hookspec
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    """Judge an attempt that ended by itself, well or badly."""


@hookspec
def finish_job(job: Job, host: Host) -> Update | None:
    """Add to a job's result, or record it elsewhere, just before its outcome is published."""


@hookspec
def release_job(job: Job, host: Host) -> str | None:
    """Free what this plugin holds for a job that `cleanup` would remove, or say why not."""


@hookspec
def register_commands() -> Iterable[click.Command]:
    """Add commands to `ai-cli`."""


@hookspec
def register_tools() -> Iterable[Operation]:
    """Add MCP tools."""
