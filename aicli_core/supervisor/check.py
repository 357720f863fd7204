"""Run the shell command that a plugin made a condition of success."""

from aicli_core import system
from aicli_core.engine.leases import job_environment
from aicli_core.model.errors import Failure
from aicli_core.model.text import one_line
from aicli_core.model.updates import Check
from aicli_core.supervisor.child import Child, require_folder
from aicli_core.supervisor.custody import Custody, Stopped, pauses
from aicli_core.system.files import read_tail, size_of, write_private

OUTPUT_BYTES = 4000


def run_check(custody: Custody, check: Check) -> Failure | None:
    files, log = custody.files, custody.files.check_output
    custody.check_not_stopped()
    require_folder(custody.job.workdir)
    custody.change(last_activity=one_line(f"{check.key}: {check.command}", 120))
    custody.save()
    write_private(files.stdin, b"")
    start = size_of(log)
    argv = system.shell_command(check.command)
    env = job_environment(custody.host, custody.job)
    child = Child(argv, custody.job.workdir, env, files.stdin, log, log)
    pause, stopped = pauses(), None
    while not stopped and not child.has_ended(next(pause)):
        stopped = custody.reason_to_stop(custody.log_size())
    if stopped:
        custody.stop_everything(child)
    else:
        custody.stop_group(child)
    output = read_tail(log, OUTPUT_BYTES, start)
    report = {"command": check.command, "exitCode": child.exit_code, "output": output}
    custody.change(result=custody.job.result | {check.key: report})
    if stopped:
        raise Stopped(stopped)
    if child.exit_code == 0:
        return None
    summary = f"`{one_line(check.command)}` exited with code {child.exit_code}."
    return Failure(check.kind, f"{summary} {output.strip()[-500:]}".strip())
