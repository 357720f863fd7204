"""A batch as one row of `list_processes`."""

from collections.abc import Sequence

from aicli_core.engine import names
from aicli_core.engine.context import Engine
from aicli_core.model.jobs import Job
from aicli_core.model.replies import Row
from aicli_core.service import results


def with_batches(
    engine: Engine, rows: list[Row], batches: Sequence[int], folder: str | None, limit: int
) -> list[Row]:
    """The lone jobs' `rows` with those of `batches`, which come newest first."""
    store, added = engine.store, list[Row]()
    for pid in batches:
        if len(added) >= limit and store.last_unfinished(pid) is None:
            continue
        job = store.job_in(pid)
        if job and folder in (None, job.request.folder) and names.is_visible(engine, pid):
            added.append(_row(pid, job, store.batch_counts(pid)))
    ranks = {"running": 0, "queued": 1}
    return sorted(rows + added, key=lambda row: (ranks.get(row["status"], 2), -row["pid"]))[:limit]


def _row(pid: int, job: Job, counts: dict[str, int]) -> Row:
    sample, has_rivals = results.row(job), job.batch and job.batch.rivals
    return {
        "pid": pid,
        "agent": "several" if has_rivals else job.request.target.agent,
        "status": results.status_of_batch(counts),
        "model": None if has_rivals else job.request.target.name,
        "workFolder": sample["workFolder"],
        "ageSec": sample["ageSec"],
        "name": job.request.name or "",
        "count": sum(counts.values()),
        "counts": counts,
    }
