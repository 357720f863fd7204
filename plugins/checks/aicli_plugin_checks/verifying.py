"""The repair loop: `protect` and `verify` judge the work, and a failure goes back to the agent."""

import os
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from aicli_core.api import Check, Failure, Host, Job, Quote, Retry, Update, name_some, one_line
from aicli_plugin_checks import protection, repaired, untouched
from aicli_plugin_checks.output import excerpt, explain
from aicli_plugin_checks.wanted import Progress, Wanted

KEY = "verify"
FIX_PROMPT = (
    "The verify command failed after your work.\n"
    "Find the cause and fix it, without weakening the tests or the command."
)
RESTORE_PROMPT = (
    "Protected files were changed.\n"
    "Put them back exactly as they were before you changed them, in this turn or an earlier one, "
    "and do the task without touching them. "
    "They may have had uncommitted edits, so undo your own change rather than checking them out. "
    "If you did not make a change, leave it and say so."
)
CLOSING = "Then give your whole final answer to the original request, as it replaces your last one."


def before_attempt(job: Job, host: Host) -> Update | None:
    if not job.attempts:
        folder = os.path.realpath(job.workdir)
        untouched.record(job, host, folder)
        return Update(note=Progress(folder), warnings=protection.record(job, host, folder))
    if Progress.of(job).repairs:
        repaired.record(job, host)
    return None


def after_attempt(job: Job, host: Host) -> Update:
    """The command is not run on protected files that were changed: it would prove nothing."""
    if untouched.changed_nothing(job, host) and not protection.violations(job, host):
        return Update()
    command = Wanted.by(job).verify
    earlier = job.result.get(KEY, {}).get("repairedFiles", ())
    files = sorted({*earlier, *repaired.collect(job, host)})
    report: dict[str, Any] = {"command": command, "exitCode": None, "output": ""} if command else {}
    runs = job.result.get(KEY, {}).get("runs", 0) + 1
    report |= {"runs": runs, "repairedFiles": files[: repaired.MAX_NAMED]}
    if changes := protection.violations(job, host):
        update = _reject_changes(job, report, changes, "")
    else:
        check = Check(KEY, command, "verify") if command else None
        passed = True if not command and _has_only_this_check(job, host) else None
        update = Update(result={KEY: report}, verdict=check, passed_check=passed)
    if len(files) > repaired.MAX_NAMED:
        warning = f"The repairs changed more than the {repaired.MAX_NAMED} files in repairedFiles."
        return replace(update, warnings=(warning,))
    return update


def after_command(job: Job, exit_code: int, output: str, host: Host) -> Update | None:
    """The command runs the agent's code, so the protected files are looked at again."""
    report = job.result[KEY]
    if exit_code:
        title = f"the output of `{report['command']}`, which exited with code {exit_code}"
        failure = explain(report["command"], exit_code, output)
        return _send_back(job, report, failure, FIX_PROMPT, Quote(title, excerpt(output)))
    if changes := protection.violations(job, host):
        return _reject_changes(job, report, changes, " while the verify command ran")
    return None


def at_end(job: Job, host: Host, update: Update) -> Update:
    """Work that broke off before it was judged has not passed."""
    wanted = Wanted.by(job)
    if wanted.protect:
        protection.save_breaches(job, host)
    if not job.error:
        return update
    changes = {}
    with suppress(OSError):  # it ended before they were recorded
        changes = protection.violations(job, host)
    if changes and job.error.kind != KEY:
        warning = f"Protected files changed: {name_some([*changes], 20)}."
        update = replace(update, warnings=(*update.warnings, warning))
    is_unproven = wanted.verify and job.passed_check is None
    return replace(update, passed_check=False) if changes or is_unproven else update


def _has_only_this_check(job: Job, host: Host) -> bool:
    """False if it may carry work from a job with other checks, which `protect` cannot vouch for."""
    first = [job, *host.previous_jobs(job)][-1].request
    return not (first.session_id or first.after)


def _reject_changes(job: Job, report: dict[str, Any], changes: dict[str, str], when: str) -> Update:
    named = [f"{path} ({how})" for path, how in changes.items()]
    failure = f"Protected files changed{when}: {one_line(', '.join(named), 500)}."
    quote = Quote(f"the protected files that changed{when}", "\n".join(named))
    return _send_back(job, report | {"protectedFiles": [*changes]}, failure, RESTORE_PROMPT, quote)


def _send_back(job: Job, report: dict[str, Any], failure: str, prompt: str, why: Quote) -> Update:
    """Ask for a repair or, if there are none left, fail the job."""
    wanted, progress = Wanted.by(job), Progress.of(job)
    if progress.repairs >= wanted.repairs:
        tried = f" Repairs tried: {progress.repairs}." if progress.repairs else ""
        return Update(result={KEY: report}, verdict=Failure("verify", failure + tried))
    quotes = [why]
    if wanted.output_schema is not None:
        from aicli_plugin_checks.structured import instruction

        quotes.append(instruction(wanted.output_schema))
    return Update(
        result={KEY: report},
        verdict=Retry(prompt=f"{prompt} {CLOSING}", quotes=tuple(quotes)),
        note=replace(progress, repairs=progress.repairs + 1),
    )
