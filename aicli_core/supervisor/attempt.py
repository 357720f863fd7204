"""Start one attempt's agent, and watch it to its end."""

import math
from contextlib import AbstractContextManager, closing

import msgspec

from aicli_core.engine.sessions import Turn, record_session
from aicli_core.model import transitions
from aicli_core.model.agents import Launch
from aicli_core.model.errors import Failure
from aicli_core.model.events import Waiting
from aicli_core.model.jobs import Attempt, Checkpoint, Input
from aicli_core.model.messages import UserMessage, new_message_id
from aicli_core.model.needs import Needs
from aicli_core.storage.joblog import redacted_tail
from aicli_core.supervisor.clock import pauses
from aicli_core.supervisor.conversation import Conversation, open_input
from aicli_core.supervisor.meter import Meter
from aicli_core.supervisor.process import Child, Process
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.recorder import Recorder
from aicli_core.supervisor.runner import Runner
from aicli_core.supervisor.stopping import Stopped, Stopper
from aicli_core.supervisor.verdict import INTERRUPTED, LOG_DAMAGED, STDERR_BYTES, judge, never_ready
from aicli_core.system.binaries import environment_with, program_of
from aicli_core.system.files import size_of, write_private
from aicli_core.system.paths import copies_elsewhere, dirs_for, text_for

LINGER_SEC = 5
SAVE_INTERVAL_SEC = 0.1
HANDSHAKE_PAUSE_SEC = 0.01
HANDSHAKE_SILENCE_SEC = 180  # it may have to download itself, or start MCP servers


def start_attempt(runner: Runner, turn: Turn) -> Child:
    record, files, target = runner.record, runner.record.files, turn.target
    runner.require_workdir()
    child = runner.new_child()
    variables = runner.stopper.call(record.engine.hooks.describe_variables, target.agent)
    record.note_secrets(environment_with(runner.env), variables.configured)
    build_command = record.engine.hooks.build_command
    launch = _launch(record, turn)
    command = runner.stopper.call(build_command, target.agent, launch)
    attached = tuple(attachment.path for attachment in launch.attachments)
    needs = command.needs + Needs(writable=(str(launch.job_dir),), readable=attached)
    command = runner.wrap(msgspec.structs.replace(command, needs=needs))
    write_private(files.history, msgspec.json.encode(record.secrets.redact_data(turn.history)))
    if command.two_way:
        prompt = UserMessage(new_message_id(), launch.prompt, launch.attachments, is_prompt=True)
        open_input(files, len(record.job.attempts) + 1, prompt)
    stdout_start = size_of(files.stdout)
    attempt = Attempt(
        target,
        resumed=turn.resume,
        in_place=bool(turn.resume) and not turn.fork,
        handoff_from=turn.handoff_from,
        text_only=command.text_only,
        relay=child.relay,
        input=Input(record.engine.agents[target.agent].steers) if command.two_way else None,
        prompted_by=turn.messages,
        stdout_start=stdout_start,
        stderr_start=size_of(files.stderr),
        checkpoint=Checkpoint(stdout_start, command.state),
    )
    # Saved first, so that a successor can watch an agent whose pid was never saved.
    record.job = transitions.begin_attempt(record.job, attempt)
    record.insist_on_saving()
    record.log(
        f"Attempt {len(record.job.attempts)}: agent {target.agent}, model {target.model}, "
        f"effort {target.effort}, session {turn.resume or 'new'}."
    )
    started = runner.start(child, command, files.stdout, files.stderr)
    record.job = transitions.attach_agent(record.job, started)
    record.save()
    return child


def skip_attempt(record: JobRecord) -> None:
    """An attempt in which nothing is run, so that the job goes on to its review."""
    job = transitions.begin_attempt(record.job, Attempt(record.job.target))
    record.job = transitions.end_attempt(job, 0, None)
    record.log("A plugin found nothing for the agent to do.")
    record.save()


def _launch(record: JobRecord, turn: Turn) -> Launch:
    engine, job, files = record.engine, record.job, record.files
    agent, job_dir = engine.agents[turn.target.agent], files.folder
    has_system_prompt = job.request.has_system_prompt and agent.system_prompt
    system_prompt = files.system_prompt.read_bytes() if has_system_prompt else None
    if job.request.sandbox:  # a folder that an agent has written to may hold links to anywhere
        (job_dir := files.attempt_folder(len(job.attempts) + 1)).mkdir(mode=0o700)
    return Launch(
        program=program_of(agent.binary),
        prompt=turn.quoted + turn.prompt,
        quoted_chars=len(turn.quoted),
        workdir=job.workdir,
        job_dir=job_dir,
        model=turn.target.model,
        effort=turn.target.effort,
        access=job.request.access if job.request.access in agent.access else "full",
        sandboxed=bool(job.request.sandbox),
        system_prompt=text_for(job, system_prompt.decode()) if system_prompt else None,
        session_id=turn.resume,
        fork=turn.fork,
        session=engine.store.session(turn.resume),
        output_schema=job.output_schema,
        has_fallback=job.has_fallback,
        options=job.request.options,
        attachments=turn.attachments,
        dirs=dirs_for(job),
        agent_args=job.request.agent_args if agent.id == job.request.target.agent else (),
        notes=job.notes,
        earlier_attempts=len(job.attempts),
        copies=copies_elsewhere(job),
    )


def watch_attempt(record: JobRecord, stopper: Stopper, agent: Process) -> None:
    """Leaves the verdict in the job's last attempt. Raises Stopped if the job was stopped."""
    with closing(
        Recorder(record.files, record.job, record.engine.hooks, record.secrets)
    ) as recorder:
        conversation = Conversation(record, recorder, agent)
        meter = Meter(record, stopper, recorder)
        stopped = _follow(record, stopper, agent, recorder, conversation, meter)
        interrupted = INTERRUPTED if conversation.is_interrupted else None
        error = stopped or conversation.failure or interrupted
        lingered = not error and not agent.has_ended()
        awaited = recorder.waiting if lingered else None
        if stopped:
            stopper.stop_everything(agent)
        elif error or awaited or (recorder.outcome and recorder.outcome.abort):
            stopper.stop_processes(agent)  # only this attempt is over: another may follow
        else:
            stopper.stop_group(agent)
        with _parsing(record, stopper):
            recorder.read_to_end()
        if not (error or recorder.outcome) and agent.may_have_been_killed:
            stopper.stop_processes(agent)  # it had no chance to end its shell commands
        if recorder.log_was_cut:
            error = stopped = stopped or LOG_DAMAGED
        start = recorder.attempt.stderr_start
        stderr = redacted_tail(record.files.stderr, STDERR_BYTES, start, record.secrets)
        if not (error or lingered) and (agent.exit_code is not None or recorder.outcome):
            with _parsing(record, stopper):
                recorder.read_exit(agent.exit_code or 0, stderr)
        conversation.take_directives()
        meter.read()
        record.job = recorder.checkpoint(record.job)
    error = error or judge(record.job.attempts[-1], agent.exit_code, stderr, lingered=lingered)
    record.job = transitions.end_attempt(record.job, agent.exit_code, error)
    verdict = f"{error.kind}: {error.message}" if error else "success"
    record.log(f"The agent ended with exit code {agent.exit_code}, and {verdict}")
    if lingered and not error:
        record.warn(_cut_short(record.job.target.agent, awaited))
    elif agent.exit_code is None and not error:
        record.warn("The agent reported success, but its exit code was lost with a dead process.")
    record.insist_on_saving(lambda: record_session(record.engine, record.job))
    if stopped := stopped or conversation.failure:
        raise Stopped(stopped)


def _parsing(record: JobRecord, stopper: Stopper) -> AbstractContextManager[None]:
    return stopper.limiting(record.engine.plugins.owner(record.job.target.agent), "its parser")


def _cut_short(agent: str, awaited: Waiting | None) -> str:
    if awaited is None:
        return f"{agent} kept running after it had reported success, and was ended."
    return (
        f"{agent} was still waiting for {awaited.what} after {awaited.limit or 0:g} s, so both "
        "were stopped. That work is unfinished, and the answer was given without it."
    )


def _follow(
    record: JobRecord,
    stopper: Stopper,
    agent: Process,
    recorder: Recorder,
    conversation: Conversation,
    meter: Meter,
) -> Failure | None:
    """Record until the agent ends, lingers after its outcome, is interrupted or has to stop."""
    pause = pauses()
    saved_at, saved_position = 0.0, recorder.position
    heard_at, log_size = stopper.clock.now(), 0
    failed_at = None
    while not agent.has_ended():
        now = stopper.clock.now()
        if (size := stopper.log_size()) != log_size:
            heard_at, log_size, pause = now, size, pauses()
        if failure := stopper.reason(log_size):
            return None if agent.has_ended() else failure
        with _parsing(record, stopper):
            busy = recorder.read()
            conversation.go_on(now)
        # An agent that has given its outcome is left to end by itself.
        if (failure := meter.read_if_due(now)) and not recorder.outcome:
            with _parsing(record, stopper):
                conversation.stop(failure, now)
        if conversation.is_starting and now - heard_at > HANDSHAKE_SILENCE_SEC:
            return never_ready(recorder.attempt, HANDSHAKE_SILENCE_SEC)
        if now >= conversation.stop_at:
            return None
        if recorder.position != saved_position and now - saved_at >= SAVE_INTERVAL_SEC:
            record.save_progress(recorder.checkpoint(record.job))
            saved_at, saved_position = now, recorder.position
        outcome = recorder.outcome
        # An agent that has failed gets its few seconds however much it goes on printing.
        failed_at = (failed_at or now) if outcome and outcome.error else None
        allowed = LINGER_SEC if failed_at else _allowed_silence(recorder.waiting)
        if outcome and (outcome.abort or (not busy and now - (failed_at or heard_at) > allowed)):
            return None
        if not busy:
            longest = HANDSHAKE_PAUSE_SEC if conversation.is_starting else math.inf
            agent.has_ended(min(next(pause), longest))
    return None


def _allowed_silence(awaited: Waiting | None) -> float:
    if awaited is None:
        return LINGER_SEC
    return math.inf if awaited.limit is None else awaited.limit
