"""Run the shell command that a plugin made a condition of success."""

import time

from msgspec.structs import replace

from aicli_core import system
from aicli_core.model.agents import Command
from aicli_core.model.errors import Failure
from aicli_core.model.text import one_line
from aicli_core.model.updates import Check, Retry
from aicli_core.storage.joblog import redacted_tail
from aicli_core.supervisor.clock import pauses
from aicli_core.supervisor.process import Child
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.remarks import OutputCopier, remark
from aicli_core.supervisor.runner import Runner
from aicli_core.supervisor.stopping import Stopped
from aicli_core.supervisor.verdict import INTERRUPTED, LOST
from aicli_core.system.files import size_of
from aicli_core.system.paths import text_for

REPORTED_BYTES = 4000
REVIEWED_BYTES = 1024**2
SAVE_INTERVAL_SEC = 0.1


def run_check(runner: Runner, plugin: str, check: Check) -> Failure | Retry | None:
    """None if it passed. Raises Stopped if the job was stopped."""
    record, log = runner.record, runner.record.files.check_output
    start = size_of(log)
    _note_outcome(record, passed=False)  # until it has
    if (exit_code := _run(runner, check, start)) is None:
        return INTERRUPTED
    output = redacted_tail(log, REVIEWED_BYTES, start, record.secrets)
    review_check = record.engine.hooks.review_check
    update = runner.stopper.call(review_check, plugin, record.job, check, exit_code, output)
    record.apply(plugin, update)
    if isinstance(update.verdict, Failure | Retry):
        return update.verdict
    if exit_code == 0:
        _note_outcome(record, passed=True)
        record.insist_on_saving()  # the next hooks may read it through `host.job`
        return None
    summary = f"`{one_line(record.secrets.redact(check.command))}` exited with code {exit_code}."
    return Failure(check.kind, f"{summary} {output.strip()[-500:]}".strip())


def _note_outcome(record: JobRecord, *, passed: bool) -> None:
    if record.job.attempts:  # before that, a check is not of the agent's work
        record.job = replace(record.job, passed_check=passed)


def _run(runner: Runner, check: Check, start: int) -> int | None:
    """Gives the exit code, or None if it was interrupted. Adds its report to the job's result."""
    record, stopper, log = runner.record, runner.stopper, runner.record.files.check_output
    stopper.raise_if_stopped()
    runner.require_workdir()
    shown = record.secrets.redact(check.command)
    record.job = replace(record.job, last_activity=one_line(f"{check.key}: {shown}", 120))
    record.log(f"Checking with {record.job.last_activity}")
    remark(record, "tool", one_line(f"{check.key}: $ {shown}"))
    record.save()
    child = runner.new_child()
    argv = system.shell_command(text_for(record.job, check.command))
    command = runner.wrap(Command(argv, purpose=check.key))
    runner.start(child, command, log, log)
    with log.open("rb") as file:
        copier = OutputCopier(record, file, start)
        if (stopped := _follow(runner, child, copier)) is INTERRUPTED:
            stopper.stop_processes(child)
        elif stopped:
            stopper.stop_everything(child)
        else:
            stopper.stop_group(child)
        copier.copy_rest()
    output = redacted_tail(log, REPORTED_BYTES, start, record.secrets)
    report = {"command": shown, "exitCode": child.exit_code, "output": output}
    if isinstance(from_plugin := record.job.result.get(check.key), dict):
        report = from_plugin | report
    record.job = replace(record.job, result=record.job.result | {check.key: report})
    if stopped is INTERRUPTED:
        remark(record, "note", f"{check.key} was interrupted")
        return None
    if stopped or child.exit_code is None:
        raise Stopped(stopped or LOST)
    if child.exit_code:
        remark(record, "warning", f"{check.key} failed with exit code {child.exit_code}")
    else:
        remark(record, "note", f"{check.key} exited with code 0")
    return child.exit_code


def _follow(runner: Runner, child: Child, copier: OutputCopier) -> Failure | None:
    """Copy the output until the command ends, or has to be stopped."""
    record, stopper = runner.record, runner.stopper
    pause, busy = pauses(), False
    saved_at, saved_size = 0.0, record.job.events_size
    while not child.has_ended(0 if busy else next(pause)):
        if stopped := stopper.reason(stopper.log_size()):
            return stopped
        if record.job.attempts and record.inbox.interrupts(record.job):
            return INTERRUPTED
        busy = copier.copy()
        if record.job.events_size > saved_size and time.monotonic() > saved_at + SAVE_INTERVAL_SEC:
            record.save()
            saved_at, saved_size = time.monotonic(), record.job.events_size
    return None
