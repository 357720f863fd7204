"""The queue's rules. They run in the transactions that add and finish jobs, so no daemon is needed.

A job starts once the jobs that it waits for have ended and its depth has a free slot, oldest first.
"""

from msgspec.structs import replace

from aicli_core.engine.context import Engine
from aicli_core.model import transitions
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import DamagedJob, Job


def place(engine: Engine, job: Job, max_queued: int) -> Job:
    """A new job with its pid and what it waits for, admitted if it can start now."""
    job = replace(job, pid=_new_pid(engine), waits_for=_awaited(engine, job))
    if _can_start_now(engine, job):
        return transitions.admit(job)
    if not engine.queue.has_room(job.pid, max_queued):
        raise Refused(f"The queue is full: maxQueued is {max_queued}. Wait for jobs, or kill some.")
    return job


def admit(engine: Engine) -> None:
    """Mark the jobs that can start as running. Their holders see it, and start supervisors."""
    depth = 0
    while ready := engine.queue.first_ready(depth):
        pid, depth = ready
        [job] = engine.store.jobs([pid])
        if isinstance(job, DamagedJob):
            engine.store.ask_to_stop([pid])
        elif engine.queue.slots_in_use(depth) < job.max_concurrent:
            engine.store.save(transitions.admit(job))
        else:
            depth += 1


def _new_pid(engine: Engine) -> int:
    pid = engine.store.next_pid()
    while engine.files(pid).folder.exists():  # left by a crash, or by a store that was deleted
        pid += 1
    return pid


def _awaited(engine: Engine, job: Job) -> tuple[int, ...]:
    """The jobs in `after`, and those that are writing to its session."""
    request = job.request
    if gone := set(request.after) - engine.store.statuses(request.after).keys():
        raise Refused(f"Job {min(gone)} has just been cleaned up. Leave it out of `after`.")
    writers = engine.queue.writers_of(request.session_id) if request.session_id else []
    if not job.continues_in_place:
        writers = [pid for pid in writers if pid not in job.ancestors]
    awaited = tuple(dict.fromkeys([*request.after, *writers]))
    if awaited and (held_up := engine.queue.held_up_by(job.ancestors).intersection(awaited)):
        raise Refused(
            f"This job would wait for job {min(held_up)}, which is or waits for a job that this "
            "call comes from. Leave that job out of `after`, or fork the session."
        )
    return awaited


def _can_start_now(engine: Engine, job: Job) -> bool:
    if set(engine.store.statuses(job.waits_for).values()) - {"completed"}:
        return False
    ahead = engine.queue.first_ready(job.depth)
    is_first = ahead is None or ahead[1] != job.depth
    return is_first and engine.queue.slots_in_use(job.depth) < job.max_concurrent
