"""`send`: put a message in a job's inbox or, if the job has ended, start a follow-up."""

import time
from contextlib import suppress
from typing import Literal

from aicli_core.engine import leases, prompts, submit
from aicli_core.engine.context import Engine
from aicli_core.engine.follow_ups import Overtaken, follow_up, newest_of
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import DamagedJob, Job
from aicli_core.model.messages import Delivery, InboxMessage, new_message_id
from aicli_core.model.transitions import Phase, phase_of
from aicli_core.storage.inbox import Inbox

ENDING_SEC = 45
_SURELY_FITS_CHARS = 4000  # in any agent's prompt, so that no plugin need be loaded to ask


def send(
    engine: Engine, job: Job, text: str, interrupt: bool, inside: JobMarker | None
) -> tuple[Job, Delivery | Literal["follow_up"]]:
    """Gives the job that has the message, and how that will reach its agent."""
    if not text.strip():
        raise Refused("The message is empty. Say what the agent is to do.")
    prompts.check_size("message", text)
    if len(text) > _SURELY_FITS_CHARS and job.target.agent in engine.agents:
        submit.check_length(engine, job, text)
    deadline = time.monotonic() + ENDING_SEC
    while time.monotonic() < deadline:
        with engine.store.transaction():
            pid = newest_of(engine, job)
            if (current := engine.store.job(pid)) is None or isinstance(current, DamagedJob):
                raise Refused(f"The record of job {pid} is damaged or gone. Use `run`.")
            is_stopping = engine.store.is_stopping(pid)
            if is_open := not (current.ended or current.inbox_closed or is_stopping):
                delivery = _delivery(engine, current, interrupt)
                Inbox(engine.files(pid)).add(InboxMessage(new_message_id(), text, delivery))
        if is_open:
            leases.wake([current])
            return current, delivery
        if current.ended:
            with suppress(Overtaken):
                return follow_up(engine, current, text, inside), "follow_up"
        time.sleep(0.02)
        leases.recover(engine, [pid])
    raise Refused(f"Job {job.pid} is ending, and takes no message. Wait for it, and send it again.")


def pass_on(engine: Engine, job: Job, message: InboxMessage) -> None:
    inbox = Inbox(engine.files(job.pid))
    with engine.store.transaction():
        current = engine.store.job(job.pid)
        is_open = current and not (current.ended or current.inbox_closed)
        if is_open and message.id not in (known.id for known in inbox.messages()):
            inbox.add(message)
    leases.wake([job])


def _delivery(engine: Engine, job: Job, interrupt: bool) -> Delivery:
    phase = phase_of(job)
    if phase is Phase.QUEUED:
        return "queued"
    if phase is Phase.PREPARING:
        agent = engine.agents.get(job.target.agent)
        steers = bool(agent and agent.steers)
    else:
        given = job.attempts[-1].input
        steers = bool(given and given.steers and not given.ended and phase is not Phase.REVIEWING)
    if job.takeovers and not job.request.pool and (interrupt or not steers):
        raise Refused(
            f"The supervisor of job {job.pid} died, so it cannot begin another turn. "
            "Wait for it or kill it, and then send the message again."
        )
    return "interrupted" if interrupt else "steered" if steers else "queued"
