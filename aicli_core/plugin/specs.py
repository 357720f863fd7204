"""The hooks. An implementation may leave out any argument that it does not need.

A hook raises Refused for an error that the user can fix. Any other exception, and any answer that
does not have the declared type, is reported with the plugin's name.
"""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import click

    from aicli_core.model.agents import (
        Agent,
        Claim,
        Command,
        Health,
        Launch,
        QuotaReport,
        Stage,
        Variables,
    )
    from aicli_core.model.events import Event
    from aicli_core.model.jobs import Attempt, Job
    from aicli_core.model.messages import UserMessage
    from aicli_core.model.needs import Sandbox
    from aicli_core.model.pools import Pool, RemoteJob
    from aicli_core.model.updates import Check, Update
    from aicli_core.plugin.controls import JobAction, JobView
    from aicli_core.plugin.declarations import Call, Operation, Option, Preset
    from aicli_core.plugin.host import Host
    from aicli_core.storage.config import Setting
    from aicli_core.system.probes import Probe

API_VERSION = 2

# The core calls a hook on one plugin at a time, so that every answer and error has an owner.
hookspec = pluggy.HookspecMarker("aicli")(firstresult=True)
hookimpl = pluggy.HookimplMarker("aicli")


# An agent's hooks are called only on the plugin that adds the agent concerned. For one that adds
# several, `agent` is its id.


@hookspec
def describe_agent(host: Host) -> Agent | Sequence[Agent]:
    """Say which agent this plugin adds, and what it can do. Or give a list of several.

    It is called whenever plugins are loaded, so it must be quick. If it fails, or the agent's id
    is taken, the plugin is disabled; from a list, only that agent is left out. Use `host` only for
    its folders and config, as other plugins are yet to load.
    """


@hookspec
def describe_models(host: Host, agent: str) -> dict[str, Any]:
    """Add what depends on the user's config to the agent's `dynamic_models`, for `models`.

    Use no network. If that config cannot be read, say why under the key `error`.
    """


@hookspec
def describe_variables(host: Host, agent: str) -> Variables:
    """Name the environment variables that the agent needs, for whatever passes on only some.

    Give names, never values. Use no network, and leave out a config file that cannot be read.
    """


@hookspec
def match_model(name: str, host: Host, agent: str) -> Claim | None:
    """Claim a model name for the agent, or give None if it is not the agent's.

    The agent's id and its listed models are claimed without this hook.
    """


@hookspec
def build_command(launch: Launch, host: Host, agent: str) -> Command:
    """Say how to run the agent for one attempt. If it fails, so does the job.

    Give the prompt on stdin if the CLI allows, and never as an argument that could be a flag.
    """


@hookspec
def parse_output(line: str, state: dict[str, Any]) -> Iterable[Event]:
    """Turn one line of the agent's stdout into events. Give none for an unknown line.

    `state` belongs to the attempt and starts as `Command.state`. Hold only JSON data in it: it is
    saved, so that another supervisor can carry on. If this fails, the job gets a warning.
    """


@hookspec
def parse_stderr(line: str, state: dict[str, Any]) -> Iterable[Event]:
    """Like `parse_output`, with the same `state`, for each line of stderr as it is written.

    It is for a CLI that reports trouble there and carries on. Control codes are removed.
    """


@hookspec
def parse_exit(exit_code: int, stderr: str, state: dict[str, Any]) -> Iterable[Event]:
    """Give the last events, once the agent has ended by itself.

    Such as text that was held back, or an Outcome that explains an error. `stderr` is its last
    64 KiB, and `state` is `parse_output`'s.
    """


@hookspec
def send_message(message: UserMessage, state: dict[str, Any]) -> Iterable[Event] | None:
    """Take a message for a two-way command, by giving the Write events that send it.

    The first is the prompt. Others follow only if the Agent `steers`. Give None if the agent is not
    ready, and the message is offered again. `state` is `parse_output`'s. If this fails, so does
    the job.
    """


@hookspec
def interrupt_turn(state: dict[str, Any]) -> Iterable[Event] | None:
    """Ask a two-way command to give up its turn and end, so that it saves its session and usage.

    It has three seconds. Then, or with None at once, its processes are stopped. Any Outcome that
    it gives is ignored.
    """


@hookspec
def extract_peek_events(events: Sequence[Event]) -> Iterable[Event]:
    """Choose what `peek` shows of a batch of messages and tool calls.

    Without this hook, or if it fails, all are shown.
    """


@hookspec
def check_agent(probe: Probe, list_models: bool, host: Host, agent: str) -> Health:
    """Report the CLI's version and login to `doctor`, asking it through `probe`.

    List its models only if `list_models` is true, which is for `models --refresh`.
    """


@hookspec
def query_usage(probe: Probe, host: Host, agent: str) -> QuotaReport:
    """Report the account's quota, asking the CLI through `probe` and spending no tokens.

    Callers cache the answer.
    """


# A job's hooks are called in this order. An agent's plugin gets them only for its agent's jobs.


@hookspec
def find_sandbox(refresh: bool, host: Host) -> Sandbox:
    """Say how this plugin can confine jobs here, for a `run` below `full` access and for `doctor`.

    Try it out, and remember the answer unless `refresh` is true. A job that gets it has its name as
    `job.request.sandbox`. Its commands are run only if `wrap_command` has set their `sandboxed`.
    """


@hookspec
def preset_arguments(call: Call, host: Host) -> dict[str, Preset] | None:
    """Give arguments of `run`, by name, that the caller left out. Raise Refused to refuse the run.

    It is not called for a follow-up or a retry, which has the arguments of its job.
    """


@hookspec
def check_run(job: Job, host: Host) -> Update | None:
    """Raise Refused for a job that cannot work, or warn about it.

    This runs in the caller's process. The job has no pid yet, and nothing has started.
    """


@hookspec
def breaker_check(job: Job, prompt: str, host: Host) -> str | None:
    """Veto a start by giving the reason.

    This runs in the transaction that stores the job, so counts kept with `host.load` and
    `host.save` are exact across processes. Every other writer waits: be brief.
    """


@hookspec
def prepare_job(job: Job, host: Host) -> Update | None:
    """Change where or how a job runs, as it leaves the queue. If this fails, so does the job.

    A Check as the verdict is run before the agent, once every plugin has prepared the job.
    Import here whatever later hooks need: the package may be upgraded while the job runs.
    """


@hookspec
def resume_job(job: Job, host: Host) -> Update | None:
    """Take the place of `prepare_job` in the new supervisor of a job that went back to the queue.

    Give `env` again: all else that `prepare_job` set is kept. If a plugin set `env` and lacks this
    hook, the job cannot wait. If this fails, so does the job.
    """


@hookspec
def prepare_attempt(job: Job, host: Host) -> Update | None:
    """Look at the job just before each run of an agent, when its folder is final and set up.

    If this fails, so does the job.
    """


@hookspec
def brief_agent(job: Job, host: Host) -> str | None:
    """Give a line to tell the agent before its prompt, once every plugin has prepared the job.

    It is for what the agent must know about how it is run. If this fails, so does the job.
    """


@hookspec
def wrap_command(command: Command, stage: Stage, job: Job, host: Host) -> Command | None:
    """Change a command that the job is about to run: the agent, or a check.

    It is called once for each Stage, in order, with the command as wrapped so far. Give None at
    every stage but your own. If this fails, so does the job, and the command is not run.
    """


@hookspec
def review_usage(job: Job, host: Host) -> Update | None:
    """Look at what a job has used so far, to estimate its cost or to stop it with a Failure.

    It is called before the job is prepared and before each attempt, then whenever the agent's
    usage changes or two seconds have passed, and when the agent has ended. By then a Failure is
    too late, and is ignored. If this fails, so does the job.
    """


@hookspec
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    """Judge an attempt that ended by itself. `attempt.error` is None if it went well.

    Of all plugins' verdicts a Failure wins over a Retry, and a Retry over Checks. No verdict can
    turn a failed attempt into a success. If this fails, so does the job.
    """


@hookspec
def review_check(job: Job, check: Check, exit_code: int, output: str, host: Host) -> Update | None:
    """Judge this plugin's own Check, once its command has ended by itself.

    `output` is its last MiB. A Failure replaces the core's, and a Retry gives the agent another
    attempt, after which every check runs again. No verdict can turn a failed check into a success.
    """


@hookspec
def complete_job(job: Job, host: Host) -> Update | None:
    """Take a last step for a job that has passed every review and check, such as delivering it.

    A Failure as the verdict fails the job, and so does an error. If the supervisor dies, its
    successor may call this again.
    """


@hookspec
def finish_job(job: Job, host: Host) -> Update | None:
    """Add to a job's result, or record it elsewhere, just before its outcome is published.

    It is called however the job ended, also if it never started. If it fails, the job gets a
    warning.
    """


@hookspec
def announce_job(job: Job, ends_batch: bool, host: Host) -> None:
    """Act on an outcome that has just been published. If this fails, the job gets a warning.

    `ends_batch` is true for the one job that left none of its batch unfinished. An `ai-cli` that is
    run from here acts as the user, and not as the job.
    """


@hookspec
def release_job(job: Job, host: Host) -> str | None:
    """Free what this plugin holds for a job that `cleanup` would remove, or say why not.

    It is called only after an `Update(hold=True)`. If it fails, the job is kept.
    """


# For jobs that run elsewhere.


@hookspec
def open_pool(settings: dict[str, Any], host: Host) -> Pool | None:
    """Give the Pool for an entry of `pools` in the config, or None if it is of another kind.

    Raise Refused for a mistake in it. Every `run` on the pool calls this, so use no network.
    """


@hookspec
def run_on_pool(job: Job, prompt: str, options: dict[str, Any], host: Host) -> RemoteJob:
    """Run a prepared job on `job.request.pool`, with this prompt and these plugins' options.

    A successor calls it too, to go on following the job. Only one plugin may have this hook.
    """


# If an interface hook fails, or declares a name that is taken, all that it declares is left out.


@hookspec
def run_options() -> Iterable[Option]:
    """Add arguments to `run`, for MCP, the CLI and Python at once.

    Those that a caller gives are in `job.request.options`.
    """


@hookspec
def list_roles(folder: str, options: Sequence[Option], host: Host) -> dict[str, dict[str, Any]]:
    """Name the sets of arguments that a `run` in this folder can ask for, for `models`.

    `options` are all that `run` takes. `doctor` reports a Refused from here.
    """


@hookspec
def config_settings() -> Iterable[Setting[Any]]:
    """Add keys to `config.json`, so that `ai-cli config` and `doctor` know them.

    Read one with `host.config.read().value_of(setting)`. No MCP tool can change it.
    """


@hookspec
def check_installation(host: Host) -> dict[str, dict[str, Any]]:
    """Give `doctor` facts about the plugin's own things, by name. `problems` lists any faults."""


@hookspec
def job_controls() -> Iterable[JobView | JobAction]:
    """Offer views of a job and actions on it, each under a key, to interactive programs.

    A dashboard gets them from `client.job_controls()`, and needs to know no plugin.
    """


@hookspec
def register_commands() -> Iterable[click.Command]:
    """Add commands to `ai-cli`.

    Any click command will do. `command_for` derives one from an operation.
    """


@hookspec
def register_tools() -> Iterable[Operation]:
    """Add MCP tools, which Python programs get from `client.tool(name)`.

    Declare each with `@operation(name)`, and give `operation_of(function)`.
    """
