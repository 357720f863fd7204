"""`setup`, `verify`, `protect` and `output_schema`: what a job has to pass to count as completed.

jsonschema and pathspec are slow to import, so only a job that needs them loads their modules.
"""

from typing import Any

from msgspec.structs import replace

from aicli_core.api import (
    Arg,
    Attempt,
    Check,
    Command,
    Failure,
    Host,
    Job,
    Option,
    Refused,
    Stage,
    Update,
    hookimpl,
)
from aicli_plugin_checks.output import explain
from aicli_plugin_checks.wanted import Wanted

ITEM_VARIABLE = "AI_CLI_ITEM"


@hookimpl
def run_options() -> list[Option]:
    return [
        Option("setup", str, Arg("Shell command run before the agent.")),
        Option("verify", str, Arg("Shell command that must pass after the agent.")),
        Option("no_verify", bool, Arg("Run no verify, even a default one.")),
        Option("repairs", int, Arg("Times a failed verify goes back to the agent. Default 2.")),
        Option("protect", list[str], Arg("Globs that the job may not change, such as tests/.")),
        Option(
            "output_schema",
            dict[str, Any],
            Arg("JSON Schema for the answer, returned as agentOutput.data."),
        ),
    ]


@hookimpl
def check_run(job: Job, host: Host) -> None:
    wanted = Wanted.by(job)
    wanted.check(job.request)
    if job.item and "{item}" in f"{wanted.setup} {wanted.verify}":
        raise Refused(
            "{item} is replaced only in the prompt, as a shell would run what is in it. "
            f'In setup and verify, write "${ITEM_VARIABLE}".'
        )
    if wanted.protect:
        from aicli_plugin_checks.protection import check_globs, check_work_from_pool

        check_globs(job)
        check_work_from_pool(job, host)
    if wanted.output_schema is not None:
        from aicli_plugin_checks.schema import check_schema

        check_schema(wanted.output_schema)


@hookimpl
def prepare_job(job: Job) -> Update:
    wanted = Wanted.by(job)
    setup = Check("setup", wanted.setup, "setup") if wanted.setup else None
    if wanted.is_verified:
        import aicli_plugin_checks.verifying  # noqa: F401  # now, before any upgrade
    if (schema := wanted.output_schema) is None:
        return Update(verdict=setup)
    from aicli_plugin_checks.structured import instruction

    return Update(verdict=setup, quotes=(instruction(schema),), output_schema=schema)


@hookimpl
def prepare_attempt(job: Job, host: Host) -> Update | None:
    if not Wanted.by(job).is_verified:
        return None
    from aicli_plugin_checks.verifying import before_attempt

    return before_attempt(job, host)


@hookimpl
def brief_agent(job: Job) -> str | None:
    return Wanted.by(job).briefing()


@hookimpl
def wrap_command(command: Command, stage: Stage, job: Job) -> Command | None:
    if stage is Stage.ENVIRONMENT and job.item and command.purpose != "agent":
        return replace(command, env=command.env | {ITEM_VARIABLE: job.item})
    return None


@hookimpl
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    wanted = Wanted.by(job)
    if attempt.error:
        return None
    if wanted.output_schema is not None:
        from aicli_plugin_checks.structured import objection

        if update := objection(job, wanted.output_schema, host):
            return update
    if not wanted.is_verified:
        return None
    from aicli_plugin_checks.verifying import after_attempt

    return after_attempt(job, host)


@hookimpl
def review_check(job: Job, check: Check, exit_code: int, output: str, host: Host) -> Update | None:
    if check.key == "verify":
        from aicli_plugin_checks.verifying import after_command

        return after_command(job, exit_code, output, host)
    if exit_code == 0:
        return None
    message = f"{explain(check.command, exit_code, output)} The agent was not started."
    return Update(verdict=Failure("setup", message))


@hookimpl
def finish_job(job: Job, host: Host) -> Update | None:
    """Only now is it known which answer is the last, as a repair replaces the one before it."""
    wanted, update = Wanted.by(job), Update()
    if not job.attempts:
        return None
    if wanted.output_schema is not None:
        from aicli_plugin_checks.structured import final_data

        update = final_data(job, wanted.output_schema, host) or update
    if not wanted.is_verified:
        return update
    from aicli_plugin_checks.verifying import at_end

    return at_end(job, host, update)
