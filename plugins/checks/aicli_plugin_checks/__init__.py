"""`output_schema` and `verify`: what an attempt has to pass before its job counts as completed.

jsonschema is slow to import, so only a job that has a schema loads the other modules.
"""

from typing import Any

from aicli_core.api import Arg, Attempt, Check, Host, Job, Option, Refused, Update, hookimpl


@hookimpl
def run_options() -> list[Option]:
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
        access = job.request.access
        if access == "read-only" or (access == "workspace" and not job.request.sandbox):
            raise Refused(
                "verify needs access 'workspace' with a sandbox (see `ai-cli doctor`), or 'full', "
                f"and this job has {access!r}. Raise access, or leave verify out."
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
    from aicli_plugin_checks.structured import instruction

    return Update(quotes=(instruction(schema),), output_schema=schema)


@hookimpl
def review_attempt(job: Job, attempt: Attempt, host: Host) -> Update | None:
    if attempt.error:
        return None
    command = job.request.options.get("verify")
    check = Check("verify", command, "verify") if command else None
    if (schema := job.request.options.get("output_schema")) is None:
        return Update(verdict=check) if check else None
    from aicli_plugin_checks.structured import review

    return review(job, schema, host, check)
