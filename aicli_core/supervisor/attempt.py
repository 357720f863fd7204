"""Start one attempt's agent, and watch it to its end."""

import time
from contextlib import closing

import msgspec

from aicli_core import system
from aicli_core.engine.leases import job_environment
from aicli_core.engine.sessions import Turn, record_session
from aicli_core.model.agents import Command, Launch
from aicli_core.model.errors import Failure, Refused
from aicli_core.model.jobs import Attempt, Reading
from aicli_core.supervisor.child import Child, Orphan, require_folder
from aicli_core.supervisor.custody import Custody, Stopped, pauses
from aicli_core.supervisor.recorder import Recorder
from aicli_core.supervisor.verdict import LOG_DAMAGED, STDERR_BYTES, judge
from aicli_core.system.binaries import program_of
from aicli_core.system.files import read_tail, size_of, write_private

LINGER_SEC = 5
SAVE_INTERVAL_SEC = 0.1


def start_attempt(custody: Custody, turn: Turn) -> Child:
    host, job, files = custody.host, custody.job, custody.files
    require_folder(job.workdir)
    system_prompt = files.system_prompt.read_bytes() if job.request.has_system_prompt else None
    launch = Launch(
        program=program_of(host.agents[turn.target.agent].binary),
        prompt=turn.quoted + turn.prompt,
        quoted_chars=len(turn.quoted),
        workdir=job.workdir,
        job_dir=files.folder,
        model=turn.target.model,
        effort=turn.target.effort,
        access=job.request.access,
        system_prompt=system_prompt.decode() if system_prompt else None,
        session_id=turn.resume,
        fork=turn.fork,
        session=host.session(turn.resume),
        options=job.request.options,
        earlier_attempts=len(job.attempts),
        has_fallback=job.has_fallback,
    )
    owner = host.plugins.owner(turn.target.agent)
    command: Command = custody.call(owner, "build_command", launch=launch, host=host)
    write_private(files.stdin, command.stdin.encode())
    write_private(files.history, msgspec.json.encode(turn.history))
    stdout_start = size_of(files.stdout)
    attempt = Attempt(
        turn.target,
        resumed=turn.resume,
        in_place=bool(turn.resume) and not turn.fork,
        handoff_from=turn.handoff_from,
        text_only=command.text_only,
        stdout_start=stdout_start,
        stderr_start=size_of(files.stderr),
        reading=Reading(stdout_start, command.state),
    )
    # Saved first, so that a successor reads the output of an agent whose pid was never saved.
    custody.change(attempts=(*job.attempts, attempt), last_activity="starting")
    custody.insist_on_saving()
    relay = system.python_command("aicli_core.system.terminal") if command.terminal else []
    env = {**command.env, **job_environment(host, job)}
    cwd = command.cwd or job.workdir
    try:
        child = Child([*relay, *command.argv], cwd, env, files.stdin, files.stdout, files.stderr)
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot start {command.argv[0]}: {error}. See `ai-cli doctor`.") from error
    custody.change_attempt(process=child.identity)
    custody.save()
    return child


def watch_attempt(custody: Custody, child: Orphan) -> None:
    """Leaves the verdict in the job's last attempt. Raises Stopped if the job was stopped."""
    host, agent = custody.host, custody.job.target.agent
    with closing(Recorder(custody.files, custody.job, host.plugins)) as recorder:
        stopped = _follow(custody, child, recorder)
        lingered = not stopped and not child.has_ended()
        awaited = recorder.waiting
        aborted = recorder.outcome is not None and recorder.outcome.abort
        if stopped:
            custody.stop_everything(child)
        elif aborted or (lingered and awaited):  # only this attempt is over: another may follow
            custody.stop_processes(child)
        else:
            custody.stop_group(child)
        recorder.read_to_end()
        if not (stopped or recorder.outcome) and child.may_have_been_killed:
            custody.stop_processes(child)  # it had no chance to end its shell commands
        if recorder.log_was_cut:
            stopped = stopped or LOG_DAMAGED
        stderr = read_tail(custody.files.stderr, STDERR_BYTES, recorder.attempt.stderr_start)
        if not (stopped or lingered or child.exit_code is None):
            ending = {"exit_code": child.exit_code, "stderr": stderr, "state": recorder.state}
            recorder.record(lambda: host.call_agent(agent, "parse_exit", **ending))
        custody.job = recorder.checkpoint(custody.job)
    custody.change_attempt(exit_code=child.exit_code, ended=time.time(), reading=Reading())
    error = stopped or judge(custody.job.attempts[-1], stderr, lingered=lingered)
    custody.change_attempt(error=error)
    if lingered and not error and awaited:
        custody.warn(
            f"{agent} was still waiting for {awaited.what} after {awaited.limit:g} s, so both "
            "were stopped. That work is unfinished, and the answer was given without it."
        )
    elif lingered and not error:
        custody.warn(f"{agent} kept running after it had reported success, and was ended.")
    custody.insist_on_saving(lambda: record_session(host, custody.job))
    if stopped:
        raise Stopped(stopped)


def _follow(custody: Custody, child: Orphan, recorder: Recorder) -> Failure | None:
    """Record until the agent ends, lingers after its outcome, or has to be stopped."""
    pause = pauses()
    saved_at, saved_position = 0.0, recorder.position
    heard_at, log_size = time.monotonic(), 0
    failed_at = None
    while not child.has_ended():
        now = time.monotonic()
        if (size := custody.log_size()) != log_size:
            heard_at, log_size, pause = now, size, pauses()
        if failure := custody.reason_to_stop(log_size):
            return None if child.has_ended() else failure
        busy = recorder.read()
        if recorder.position != saved_position and now - saved_at >= SAVE_INTERVAL_SEC:
            _save_progress(custody, recorder)
            saved_at, saved_position = now, recorder.position
        outcome = recorder.outcome
        failed_at = (failed_at or now) if outcome and outcome.error else None
        allowed = recorder.waiting.limit if recorder.waiting and not failed_at else LINGER_SEC
        lingers = not busy and allowed is not None and now - (failed_at or heard_at) > allowed
        if outcome and (outcome.abort or lingers):
            return None
        if not busy:
            child.has_ended(next(pause))
    return None


def _save_progress(custody: Custody, recorder: Recorder) -> None:
    known_session = custody.job.session_id
    custody.job = recorder.checkpoint(custody.job)
    if custody.job.session_id == known_session:
        custody.save()
    else:
        custody.save(lambda: record_session(custody.host, custody.job))
