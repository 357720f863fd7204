"""The queue. Its rules run in the transactions that add and finish jobs, so no daemon is needed."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from aicli_core.model.jobs import Job
from aicli_core.storage.store import Store


def admit(store: Store) -> None:
    """Mark the jobs that can start as running. Their supervisors see it."""
    if store.unfinished_pids("queued"):
        for job in startable(store, store.unfinished()):
            store.save(replace(job, status="running", started=time.time()))


def startable(store: Store, unfinished: list[Job]) -> Iterator[Job]:
    """The queued jobs that wait for nothing and have a slot at their depth, oldest first."""
    pids = {job.pid for job in unfinished}
    running = Counter(job.depth for job in unfinished if job.status == "running")
    full_depths = set()
    for job in unfinished:
        if job.status != "queued" or pids.intersection(job.waits_for):
            continue
        if job.depth in full_depths or running[job.depth] >= job.max_concurrent:
            full_depths.add(job.depth)
        elif not failed_dependencies(store, job):
            running[job.depth] += 1
            yield job


def held_up_by(pids: Iterable[int], unfinished: list[Job]) -> set[int]:
    """Those of these jobs that are unfinished, and all that wait for them, directly or not."""
    causes = set(pids)
    held_up: set[int] = set()
    for job in unfinished:  # oldest first, and a job waits only for older ones
        if job.pid in causes or held_up.intersection(job.waits_for):
            held_up.add(job.pid)
    return held_up


def failed_dependencies(store: Store, job: Job) -> list[int]:
    statuses = store.statuses(job.request.after) if job.request.after else {}
    return [pid for pid in job.request.after if statuses.get(pid, "failed") == "failed"]


def writers_of(session_id: str, jobs: list[Job]) -> list[int]:
    """The jobs that are adding to a session, or will."""
    return [
        job.pid
        for job in jobs
        if job.session_id == session_id
        or (job.continues_in_place and job.request.session_id == session_id)
    ]
