"""Run the commands of every job below `full` access in an operating-system sandbox.

A job at `full` imports none of the code that does that.
"""

from typing import Any

from aicli_core.api import Command, Host, Job, Setting, Stage, Update, hookimpl, lazy_hook
from aicli_plugin_sandbox.settings import SETTING, Note

find_sandbox = lazy_hook("aicli_plugin_sandbox.probe.find_sandbox")


@hookimpl
def config_settings() -> list[Setting[Any]]:
    return [SETTING]


@hookimpl
def check_run(job: Job, host: Host) -> Update | None:
    if job.request.access == "full":
        return None
    # Only the caller has every agent's plugin loaded.
    private = tuple(path for agent in host.agents.values() for path in agent.private)
    return Update(note=Note(host.config.read().value_of(SETTING), private))


@hookimpl
def prepare_job(job: Job) -> None:
    if job.request.access != "full":
        import aicli_plugin_sandbox.lifecycle  # noqa: F401  # now, before any upgrade


@hookimpl
def brief_agent(job: Job) -> str | None:
    if not job.request.sandbox:
        return None
    from aicli_plugin_sandbox.lifecycle import brief

    return brief(job)


@hookimpl
def wrap_command(command: Command, stage: Stage, job: Job, host: Host) -> Command | None:
    if stage is not Stage.SANDBOX or job.request.access == "full":
        return None
    from aicli_plugin_sandbox.lifecycle import confine

    return confine(command, job, host)


@hookimpl
def finish_job(job: Job, host: Host) -> Update | None:
    if job.request.access == "full" or not job.started:
        return None
    from aicli_plugin_sandbox.lifecycle import finish

    return finish(job, host)
