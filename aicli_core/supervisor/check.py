"""Run the shell command that a plugin made a condition of success."""

from msgspec.structs import replace

from aicli_core import system
from aicli_core.model.agents import Command
from aicli_core.model.errors import Failure
from aicli_core.model.text import one_line
from aicli_core.model.updates import Check
from aicli_core.storage.joblog import redacted_tail
from aicli_core.supervisor.clock import pauses
from aicli_core.supervisor.runner import Runner
from aicli_core.supervisor.stopping import Stopped
from aicli_core.system.files import size_of

OUTPUT_BYTES = 4000


def run_check(runner: Runner, check: Check) -> Failure | None:
    record, stopper, log = runner.record, runner.stopper, runner.record.files.check_output
    stopper.raise_if_stopped()
    runner.require_workdir()
    shown = record.secrets.redact(check.command)
    record.job = replace(record.job, last_activity=one_line(f"{check.key}: {shown}", 120))
    record.log(f"Checking with {record.job.last_activity}")
    record.save()
    start = size_of(log)
    command = runner.wrap(Command(system.shell_command(check.command), purpose=check.key))
    child = runner.start(command, log, log)
    pause, stopped = pauses(), None
    while not stopped and not child.has_ended(next(pause)):
        stopped = stopper.reason(stopper.log_size())
    if stopped:
        stopper.stop_everything(child)
    else:
        stopper.stop_group(child)
    output = redacted_tail(log, OUTPUT_BYTES, start, record.secrets)
    report = {"command": shown, "exitCode": child.exit_code, "output": output}
    record.job = replace(record.job, result=record.job.result | {check.key: report})
    if stopped:
        raise Stopped(stopped)
    if child.exit_code == 0:
        return None
    summary = f"`{one_line(shown)}` exited with code {child.exit_code}."
    return Failure(check.kind, f"{summary} {output.strip()[-500:]}".strip())
