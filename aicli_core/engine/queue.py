"""The queue's rules. They run in the transactions that add and finish jobs, so no daemon is needed.

A job starts once the jobs that it waits for have ended and its lane has a free slot, oldest first.
"""

import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from aicli_core.engine.context import Engine
from aicli_core.model import transitions
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import DamagedJob, Job
from aicli_core.model.text import iso_time

_FIRST_LANE = -(1 << 62)
_FINISHING_SEC = 1  # about the most that passes from a job's end to the next one's admission


def place(engine: Engine, job: Job, max_queued: int) -> Job:
    """A new job with its pid and what it waits for, admitted if it can start now."""
    job = replace(job, pid=free_pid(engine, engine.store.next_pid()))
    job = replace(job, waits_for=awaited_by(engine, job))
    if _can_start_now(engine, job):
        return transitions.admit(job)
    if not engine.queue.has_room(job.pid, max_queued):
        raise full(max_queued)
    return job


def full(max_queued: int) -> Refused:
    return Refused(f"The queue is full: maxQueued is {max_queued}. Wait for jobs, or kill some.")


def admit(engine: Engine) -> None:
    """Mark the jobs that can start as running. Their holders see it, and start supervisors."""
    lane = _FIRST_LANE
    while ready := engine.queue.first_ready(lane):
        [job], lane = engine.store.jobs([ready.pid]), ready.lane
        if isinstance(job, DamagedJob):
            engine.store.ask_to_stop([job.pid])
        # Of a session's writers, and of a batch, it waits for the last, which may not end last.
        elif awaited := _writers(engine, job) or _last_of_batches(engine, job):
            engine.queue.block(job, awaited)
        elif failed := _from_failed_batch(engine, job):
            engine.queue.doom(job.pid, failed)
        elif engine.queue.slots_in_use(lane) < job.max_concurrent:
            engine.store.save(transitions.admit(_after_jobs_of_batches(engine, job)))
        else:
            lane += 1


def admit_due(engine: Engine, holder: int) -> None:
    """Let the holder's requeued jobs whose time has come compete for slots again."""
    if engine.queue.has_due(holder, now := time.time()):
        with engine.store.transaction():
            engine.queue.unblock_due(holder, now)
            admit(engine)


def _last_of_batches(engine: Engine, job: Job) -> list[int]:
    """A retry joins its batch late, so it may be waiting for this very job."""
    if not job.request.after_batches:
        return []
    held_up = engine.queue.held_up_by([job.pid, *job.ancestors])
    lasts = (engine.store.last_unfinished(pid, held_up) for pid in job.request.after_batches)
    return list(filter(None, lasts))


def _from_failed_batch(engine: Engine, job: Job) -> int | None:
    """One job of a batch in `after` of which none completed."""
    for batch in job.request.after_batches:
        if engine.store.batch_counts(batch).keys() == {"failed"}:
            return engine.store.batch_pids(batch)[0]
    return None


def _after_jobs_of_batches(engine: Engine, job: Job) -> Job:
    request = job.request
    pids = (pid for batch in request.after_batches for pid in engine.store.batch_pids(batch))
    after = tuple(dict.fromkeys([*request.after, *pids]))
    return replace(job, request=replace(request, after=after))


def causes_of_wait(engine: Engine, job: Job) -> str:
    """What a queued job is waiting for now."""
    if job.resumes_at and job.resumes_at > time.time():
        return f"its next attempt, at {iso_time(job.resumes_at)}"
    unfinished = engine.store.unfinished_among(job.waits_for)
    awaited = {*unfinished, *_writers(engine, job)}
    batches = list(filter(engine.store.last_unfinished, job.request.after_batches))
    return _in_words(job, sorted(awaited), batches, needed_a_slot=not (awaited or batches))


def causes_of_past_wait(engine: Engine, job: Job) -> str:
    """What a job that has been admitted was waiting for."""
    admitted = job.started or job.created
    ends = {other.pid: other.ended or admitted for other in engine.store.jobs(job.waits_for)}
    awaited = [pid for pid in ends if ends[pid] > job.created]
    was_held_back = not awaited or admitted - max(ends.values()) > _FINISHING_SEC
    batches = job.request.after_batches
    return _in_words(job, awaited, batches, needed_a_slot=was_held_back and not batches)


def _in_words(job: Job, awaited: list[int], batches: Sequence[int], needed_a_slot: bool) -> str:
    causes = [
        f"job {pid} to end" + ("" if pid in job.request.after else " its turn in the session")
        for pid in awaited
    ]
    causes += [f"batch {pid} to end" for pid in batches]
    if needed_a_slot:
        causes.append(f"a free slot (maxConcurrent is {job.max_concurrent})")
    return " and ".join(causes)


def free_pid(engine: Engine, pid: int) -> int:
    """The first from this one on that has no folder, left by a crash or by a deleted store."""
    while os.path.exists(f"{engine.jobs_dir}/{pid}"):
        pid += 1
    return pid


def awaited_by(engine: Engine, job: Job) -> tuple[int, ...]:
    """The jobs in `after`, and those that are writing to its session."""
    request = job.request
    if not (request.after or request.after_batches or request.session_id):
        return ()
    gone = set(request.after) - engine.store.statuses(request.after).keys()
    if gone := gone or {pid for pid in request.after_batches if not engine.store.job_in(pid)}:
        raise Refused(f"Job {min(gone)} has just been cleaned up. Leave it out of `after`.")
    awaited = tuple(dict.fromkeys([*request.after, *_writers(engine, job)]))
    if job.ancestors and (held_up := _held_up_by_callers(engine, job, awaited)):
        raise Refused(
            f"This job would wait for job {min(held_up)}, which is or waits for a job that this "
            "call comes from. Leave that job out of `after`, or fork the session."
        )
    return awaited


def _held_up_by_callers(engine: Engine, job: Job, awaited: Sequence[int]) -> set[int]:
    in_batches = map(engine.store.batch_pids, job.request.after_batches)
    return engine.queue.held_up_by(job.ancestors) & set(awaited).union(*in_batches)


def _writers(engine: Engine, job: Job) -> list[int]:
    """A job that only reads a session need not wait for a job that it was started from."""
    session_id = job.request.session_id
    writers = engine.queue.writers_of(session_id, job.pid) if session_id else []
    return [pid for pid in writers if job.continues_in_place or pid not in job.ancestors]


def _can_start_now(engine: Engine, job: Job) -> bool:
    if job.request.after_batches:  # left to `admit`
        return False
    if set(engine.store.statuses(job.waits_for).values()) - {"completed"}:
        return False
    ahead = engine.queue.first_ready(job.lane)
    is_first = ahead is None or ahead.lane != job.lane
    return is_first and engine.queue.slots_in_use(job.lane) < job.max_concurrent
