"""The job's state machine. Nothing else sets a job's status, or begins or ends an attempt.

    QUEUED ─admit─▶ PREPARING ─begin_attempt─▶ STARTING ─attach_agent─▶ WORKING
                                                  ▲                        │
                                    begin_attempt └──── REVIEWING ◀────────┘ end_attempt
                                                         │     ▲
                                                 requeue ▼     │ admit
                                                         QUEUED

`finish` leads from any of these to ENDED. Users see QUEUED as `queued`, ENDED as `completed` or
`failed`, and the rest as `running`.
"""

import time
from enum import Enum

from msgspec.structs import replace

from aicli_core.model.errors import Failure
from aicli_core.model.jobs import Attempt, Checkpoint, Job, ProcessId


class Phase(Enum):
    QUEUED = "waiting in the queue"
    PREPARING = "being prepared"
    STARTING = "starting its agent"
    WORKING = "running its agent"
    REVIEWING = "being reviewed or checked"
    ENDED = "over"


def phase_of(job: Job) -> Phase:
    if job.ended is not None:
        return Phase.ENDED
    if job.status == "queued":
        return Phase.QUEUED
    if not job.attempts:
        return Phase.PREPARING
    if job.attempts[-1].ended is not None:
        return Phase.REVIEWING
    return Phase.WORKING if job.attempts[-1].process else Phase.STARTING


def admit(job: Job) -> Job:
    """Give the job a slot. Its deadline counts from now, or goes on from where it was."""
    _require(job, Phase.QUEUED)
    if job.attempts:
        waited = max(time.time() - (job.attempts[-1].ended or 0), 0)
        return replace(job, status="running", slept=job.slept + waited)
    return replace(job, status="running", started=time.time())


def requeue(job: Job, until: float) -> Job:
    """Give up the slot and the supervisor, for another attempt at that time."""
    _require(job, Phase.REVIEWING)
    return replace(job, status="queued", resumes_at=until, supervisor=None, last_activity="")


def begin_attempt(job: Job, attempt: Attempt) -> Job:
    _require(job, Phase.PREPARING, Phase.REVIEWING)
    passed = None if job.passed_check is None else False  # that was a check of earlier work
    attempts = (*job.attempts, attempt)
    return replace(
        job, attempts=attempts, passed_check=passed, last_activity="starting", resumes_at=None
    )


def attach_agent(job: Job, process: ProcessId) -> Job:
    _require(job, Phase.STARTING)
    return _with_attempt(job, replace(job.attempts[-1], process=process))


def record_progress(job: Job, attempt: Attempt) -> Job:
    """Replace the current attempt with one that has more of the agent's output."""
    _require(job, Phase.STARTING, Phase.WORKING)
    return _with_attempt(job, attempt)


def estimate_cost(job: Job, dollars: float) -> Job:
    """Set the cost of what the latest attempt's own figure leaves out."""
    attempt = job.attempts[-1]
    return _with_attempt(job, replace(attempt, usage=replace(attempt.usage, estimated_usd=dollars)))


def end_attempt(job: Job, exit_code: int | None, error: Failure | None) -> Job:
    """It may come from STARTING too, if the supervisor died before it could save the process."""
    _require(job, Phase.STARTING, Phase.WORKING)
    attempt = replace(
        job.attempts[-1],
        exit_code=exit_code,
        error=error,
        ended=time.time(),
        checkpoint=Checkpoint(),
    )
    return _with_attempt(job, attempt)


def mirror(job: Job, attempts: tuple[Attempt, ...]) -> Job:
    """For a job on a pool, whose worker takes the steps between `admit` and `finish`."""
    _require(job, Phase.PREPARING, Phase.STARTING, Phase.WORKING, Phase.REVIEWING)
    return replace(job, attempts=attempts)


def take_over(job: Job) -> Job:
    """Count a successor to a dead supervisor. The phase stays as it is."""
    _require(job, *_UNFINISHED)
    return replace(job, takeovers=job.takeovers + 1)


def finish(job: Job, error: Failure | None) -> Job:
    """Only a job whose last attempt has been reviewed can end without an error."""
    _require(job, *(_UNFINISHED if error else [Phase.REVIEWING]))
    return replace(job, status="failed" if error else "completed", error=error, ended=time.time())


_UNFINISHED = [phase for phase in Phase if phase is not Phase.ENDED]


def _require(job: Job, *phases: Phase) -> None:
    if (phase := phase_of(job)) not in phases:
        raise RuntimeError(f"Job {job.pid} cannot take this step while it is {phase.value}")


def _with_attempt(job: Job, attempt: Attempt) -> Job:
    return replace(job, attempts=(*job.attempts[:-1], attempt))
