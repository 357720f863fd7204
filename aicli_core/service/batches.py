"""Start a batch, wait for it, and say how it went."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from aicli_core.engine import leases, names
from aicli_core.engine.batching import submit_batch
from aicli_core.engine.context import Engine
from aicli_core.engine.submit import Arguments
from aicli_core.model.events import Usage
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Job
from aicli_core.model.replies import JobResult, Result, tokens_of
from aicli_core.model.text import one_line
from aicli_core.service import paging, results, waiting
from aicli_core.service.waiting import Caller

# In a reply whose size is limited:
PAGE = 20  # results of one batch
MAX_PIDS = 500
_MAX_RESULTS = 300


def start(
    engine: Engine,
    given: Arguments,
    each: Iterable[object] | None,
    models: Sequence[str],
    inside: JobMarker | None,
    caller: Caller,
) -> Result:
    jobs = submit_batch(engine, given, each, models, inside, over_mcp=bool(caller.reply_bytes))
    batch = jobs[0].batch
    assert batch
    name, pids = jobs[0].request.name or "", [job.pid for job in jobs]
    reply: Result = {
        "name": name,
        "count": len(jobs),
        "pids": pids[:MAX_PIDS] if caller.reply_bytes else pids,
        "pid": batch.pid,
        "status": "started",
        "message": f"batch {name} started, with {len(jobs):,} job(s)",
    }
    if len(reply["pids"]) < len(pids):
        reply["truncated"] = True
    warnings = list(dict.fromkeys(warning for job in jobs for warning in job.warnings))
    [(item, count)] = Counter(job.item for job in jobs).most_common(1)
    if item and count > max(len(models), 1):
        warnings.append(f"each has {one_line(item, 80)!r} more than once, and so has the batch.")
    if warnings:
        reply["warnings"] = warnings
    return reply


def awaited(engine: Engine, started: Result, seconds: float, caller: Caller) -> Result:
    """The result of a batch that has just been started."""
    ended = _await(engine, [started["pid"]], seconds, False, caller)
    limit = caller.reply_bytes and caller.reply_bytes - paging.size(started.get("warnings"))
    reply = result(engine, started["pid"], limit, timed_out=not ended)
    if "warnings" in started:
        reply["warnings"] = started["warnings"]
    return reply


def wait(
    engine: Engine, pids: list[int], seconds: float, any_one: bool, verbose: bool, caller: Caller
) -> list[Result]:
    """A batch gives its jobs' results. If a reply has no room for them, it gives its own, first."""
    timed_out, limit = not _await(engine, pids, seconds, any_one, caller), caller.reply_bytes
    jobs = {pid: names.jobs_of(engine, pid) for pid in pids}
    most = PAGE if sum(len(it) for it in jobs.values() if len(it) <= PAGE) <= _MAX_RESULTS else 1
    large = [pid for pid in jobs if limit and len(jobs[pid]) > most]
    listed = [job for pid in pids if pid not in large for job in jobs[pid]]
    share = limit and limit // (len(large) + bool(listed)) - 2
    return [
        *(result(engine, pid, share, verbose=verbose, timed_out=timed_out) for pid in large),
        *results.results(engine, listed, share, verbose=verbose, timed_out=timed_out),
    ]


def _await(engine: Engine, pids: list[int], seconds: float, any_one: bool, caller: Caller) -> bool:
    """A retry may join a batch meanwhile."""
    deadline = time.monotonic() + seconds
    while True:
        jobs = [job for pid in pids for job in names.jobs_of(engine, pid)]
        left = deadline - time.monotonic()
        if not waiting.await_jobs(engine, jobs, left, any_one, caller.on_wait):
            return False
        if any_one or not any(map(engine.store.last_unfinished, pids)):
            return True


def result(
    engine: Engine,
    batch: int,
    limit: int | None,
    *,
    verbose: bool = False,
    offset: int = 0,
    timed_out: bool = False,
    mark_read: bool = True,
) -> Result:
    """Counts and failures, then the jobs' results from number `offset` on, as far as they fit."""
    pids = engine.store.batch_pids(batch)
    leases.recover(engine, pids)
    reply = _summary(engine, batch, pids)
    if timed_out and reply["status"] in ("running", "queued"):
        reply["timedOut"] = True
    if limit and (failures := reply.get("failures")):
        reply["failures"] = paging.largest(
            lambda count: failures[:count],
            0 if offset else min(len(failures), limit),
            lambda some: paging.size(some) <= limit // 3,
        )
    if not limit or len(pids) <= PAGE:
        reply["pids"] = pids
    shown = pids[offset : offset + PAGE] if limit else pids[offset:]
    if offset + len(shown) < len(pids):
        reply["nextOffset"] = offset + len(shown)
    room = limit and max(limit - paging.size(reply) - 100, 1)
    reply["results"] = results.results(
        engine, shown, room, verbose=verbose, timed_out=timed_out, mark_read=mark_read
    )
    return reply


def _summary(engine: Engine, batch: int, pids: list[int]) -> Result:
    """The usage has that of the jobs that were retried too."""
    current, name, usage = set(pids), "", Usage()
    counts, failures = Counter[str](), list[JobResult]()
    for job in engine.store.each_job(engine.store.batch_pids(batch, superseded=True)):
        name = name or job.request.name or ""
        usage += job.usage
        if job.pid in current:
            counts[job.status] += 1
            failures += [_failure(job)] if job.error else []
    reply: Result = {
        "pid": batch,
        "name": name,
        "status": results.status_of_batch(counts),
        "count": counts.total(),
        "counts": dict(counts),
    }
    if failures:
        reply["errorKinds"] = dict(Counter(failure["error"]["kind"] for failure in failures))
        reply["failures"] = failures
    if tokens := tokens_of(usage):
        reply["usage"] = tokens
    return reply


def _failure(job: Job) -> JobResult:
    assert job.error
    failure: JobResult = {"pid": job.pid, "status": "failed"}
    if job.item:
        failure["item"] = one_line(job.item)
    if job.batch and job.batch.rivals:
        failure["model"] = job.request.target.name
    failure["error"] = {"kind": job.error.kind, "message": one_line(job.error.message)}
    return failure
