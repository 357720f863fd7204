"""The queue. Its rules run in the transactions that add and finish jobs, so no daemon is needed."""

import time
from collections import Counter

from msgspec.structs import replace

from aicli_core.jobs import Job
from aicli_core.store import Store


def admit(store: Store) -> None:
    """Mark as running, oldest first, the queued jobs that can start. Their supervisors see it."""
    if not store.unfinished_pids("queued"):
        return
    jobs = store.unfinished()
    unfinished = {job.pid for job in jobs}
    running = Counter(job.depth for job in jobs if job.status == "running")
    full_depths = set()
    for job in jobs:
        if job.status != "queued" or unfinished.intersection(job.waits_for):
            continue
        if job.depth in full_depths or running[job.depth] >= job.max_concurrent:
            full_depths.add(job.depth)
        elif not failed_dependencies(store, job):
            running[job.depth] += 1
            store.save(replace(job, status="running", started=time.time()))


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
