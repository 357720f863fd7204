"""Store many jobs in one transaction: all or none, and one start at the breaker.

They all go through the queue, so the caller starts at most one process, their holder.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from aicli_core.engine import queue, storing
from aicli_core.engine.context import Engine
from aicli_core.engine.storing import Draft
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Job
from aicli_core.storage.config import Config


def store_and_start_all(
    engine: Engine, config: Config, drafts: Sequence[Draft], inside: JobMarker | None
) -> list[Job]:
    """A draft's `after` may have the job that an earlier one retries. That then means the retry."""
    store = engine.store
    with ExitStack() as undo, ExitStack() as held_leases:
        with store.transaction():
            storing.ancestors_of(engine, inside)  # again, as the caller may be being stopped by now
            jobs = list(_numbered(engine, drafts))
            if (veto := storing.breaker_veto(engine, jobs[0], drafts[0].prompt)) is None:
                holder, start = storing.holder_for(engine, jobs[0].pid, held_leases)
                jobs = [_enqueue(engine, job, holder) for job in jobs]
                queue.admit(engine)
                if engine.queue.length() > config.max_queued:
                    raise queue.full(config.max_queued)
                engine.jobs_dir.mkdir(mode=0o700, exist_ok=True)
                for job, draft in zip(jobs, drafts, strict=True):
                    storing.make_folder(engine.files(job.pid), draft, undo)
        undo.pop_all()
        if veto is not None:  # raised only now, so that what the breaker recorded is kept
            raise Refused(veto)
        storing.start_or_fail(engine, start, jobs)
    return jobs


def _numbered(engine: Engine, drafts: Sequence[Draft]) -> Iterator[Job]:
    """A new batch takes the pid before those of its jobs."""
    pid, batch = engine.store.next_pid(), drafts[0].job.batch
    new_batch = replace(batch, pid=queue.free_pid(engine, pid)) if batch and not batch.pid else None
    pid = new_batch.pid + 1 if new_batch else pid
    retries: dict[int, int] = {}
    for job in (draft.job for draft in drafts):
        pid, request = queue.free_pid(engine, pid), job.request
        if new_batch and not request.name:
            request = replace(request, name=f"batch-{new_batch.pid}")
        if job.previous:
            request = replace(request, after=tuple(retries.get(it, it) for it in request.after))
            retries[job.previous] = pid
        yield replace(job, pid=pid, request=request, batch=new_batch or job.batch)
        pid += 1


def _enqueue(engine: Engine, job: Job, holder: int) -> Job:
    if job.previous and engine.store.is_superseded(job.previous):
        raise Refused(f"Another call has just continued job {job.previous}. Nothing was started.")
    if job.request.session_id:
        engine.store.touch_session(job.request.session_id)
    job = replace(job, waits_for=queue.awaited_by(engine, job))
    engine.queue.enqueue(job, holder)
    return job
