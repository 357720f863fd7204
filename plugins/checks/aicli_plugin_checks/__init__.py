"""`output_schema` and `verify`: what an attempt has to pass before its job counts as completed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from aicli_core.api import (
    Attempt,
    Check,
    Failure,
    Host,
    Job,
    Quote,
    Refused,
    Retry,
    Update,
    hookimpl,
)

if TYPE_CHECKING:
    from aicli_core.api import Option

NAME = "checks"
REPAIR_PROMPT = (
    "Your last answer did not match the required JSON Schema. "
    "Change no files. Reply with the corrected JSON and nothing else."
)


@hookimpl
def run_options() -> list[Option]:
    from aicli_core.api import Arg, Option

    return [
        Option("verify", str, Arg("Shell command run after the agent; non-zero fails the job.")),
        Option(
            "output_schema",
            dict[str, Any],
            Arg("JSON Schema for the answer, returned as agentOutput.data."),
        ),
    ]


@hookimpl
def check_run(job: Job) -> None:
    options = job.request.options
    if (command := options.get("verify")) is not None:
        if job.request.access != "full":
            raise Refused(
                "verify needs access 'full', as its command runs with no sandbox, "
                f"and this job has {job.request.access!r}. Raise access, or leave verify out."
            )
        if not command.strip() or "\0" in command:
            raise Refused("verify is blank or has a NUL character. Give a shell command.")
    if (schema := options.get("output_schema")) is not None:
        from aicli_plugin_checks.schema import check_schema

        check_schema(schema)


@hookimpl
def prepare_job(job: Job) -> Update | None:
    if (schema := job.request.options.get("output_schema")) is None:
        return None
    from aicli_plugin_checks.instruction import instruction

    return Update(quotes=(instruction(schema),))


@hookimpl
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    if attempt.error:
        return None
    command = job.request.options.get("verify")
    check = Check("verify", command, "verify") if command else None
    if (schema := job.request.options.get("output_schema")) is None:
        return Update(verdict=check) if check else None

    from aicli_plugin_checks.instruction import instruction
    from aicli_plugin_checks.schema import MAX_ANSWER_CHARS, Mismatch, read_data

    try:
        data = read_data(host.answer(job, MAX_ANSWER_CHARS + 1), schema)
    except Mismatch as problems:
        if job.notes.get(NAME) == "repaired":
            message = f"The answer does not match output_schema after a repair turn: {problems}"
            return Update(verdict=Failure("schema", message))
        quotes = (instruction(schema), Quote("what was wrong with the answer", str(problems)))
        return Update(verdict=Retry(prompt=REPAIR_PROMPT, quotes=quotes), note="repaired")
    return Update(output={"data": data}, verdict=check)
