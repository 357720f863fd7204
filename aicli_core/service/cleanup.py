"""Remove finished jobs that nothing needs any more."""

import os
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress

from aicli_core.engine import attachments
from aicli_core.engine.context import Engine
from aicli_core.engine.leases import job_lease
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Job
from aicli_core.model.replies import Cleaned
from aicli_core.storage.database import is_disk_full

_DOOMED = "cleanup.doomed"  # the jobs whose rows are gone, in case their folders are not


def clean_up(engine: Engine, pids: Sequence[int] | None, older_than: float | None) -> Cleaned:
    store = engine.store
    cutoff = time.time() - (older_than or 0)
    jobs = store.ended_before(cutoff) if pids is None else store.jobs(pids)
    kept = dict.fromkeys(set(pids or ()) - {job.pid for job in jobs}, "There is no such job.")
    sweeping = pids is None and older_than is None
    unread = set(store.unread(job.pid for job in jobs) if sweeping else ())
    needed = _needed(engine)
    for job in jobs:
        if job.ended is None:
            kept[job.pid] = f"It is still {job.status}."
        elif job.ended > cutoff:
            kept[job.pid] = "It ended too recently."
        elif job.pid in unread:
            kept[job.pid] = "Its result has not been read. Read it, or name its pid."
        elif reason := needed.get(job.pid) or _hold_on(engine, job):
            kept[job.pid] = reason
    kept |= _failures_of_staying_batches(engine, [job for job in jobs if job.pid not in kept])
    doomed = [job.pid for job in jobs if job.pid not in kept]
    try:
        spared = _remove(engine, doomed, files_first=False)
    except sqlite3.OperationalError as error:
        if not is_disk_full(error):
            raise
        spared = _remove(engine, doomed, files_first=True)
    kept |= spared
    removed = [pid for pid in doomed if pid not in spared]
    if pids is None:
        _remove_unstored(engine)
    attachments.remove_unused(engine)
    return {
        "removed": len(removed),
        "removedPids": removed,
        "message": f"Removed {len(removed)} finished job(s); kept {len(kept)}.",
        "kept": [{"pid": pid, "reason": reason} for pid, reason in sorted(kept.items())],
    }


def _failures_of_staying_batches(engine: Engine, leaving: list[Job]) -> dict[int, str]:
    """Without its failures a batch would pass for completed, and `retry` would miss their items."""
    store, gone = engine.store, {job.pid for job in leaving}
    failed = {job.pid for job in leaving if job.error and not job.settled}
    kept: dict[int, str] = {}
    for batch in {job.batch.pid for job in leaving if job.batch and job.pid in failed}:
        if not gone.issuperset(current := store.batch_pids(batch)):
            reason = f"It is a failure of batch {batch}, and stays as long as the rest of that."
            kept |= dict.fromkeys(failed.intersection(current), reason)
    return kept


def _remove(engine: Engine, pids: list[int], *, files_first: bool) -> dict[int, str]:
    """Returns those that were spared. Files first makes room, but holds up every other writer."""
    with engine.store.transaction():
        needed = _needed(engine)  # a job may have been queued since
        removed = [pid for pid in pids if pid not in needed]
        left_over = [
            pid
            for pid in engine.store.load_shared(_DOOMED) or ()
            if engine.files(pid).folder.exists()
        ]
        folders = left_over + removed
        if files_first:
            _remove_files(engine, folders)
        engine.store.remove(removed)
        engine.store.drop_unused_sessions()
        engine.store.save_shared(_DOOMED, folders or None)
    _remove_files(engine, folders)
    return {pid: needed[pid] for pid in pids if pid in needed}


def _remove_unstored(engine: Engine) -> None:
    """Remove the folders of clients that died inside `run`, which hold nothing but prompts.

    Any other folder with no row is from a store that was moved aside, and stays.
    """
    names = os.listdir(engine.jobs_dir) if engine.jobs_dir.is_dir() else []
    pids = {int(name) for name in names if name.isdecimal()}
    strays = pids - engine.store.statuses(pids).keys()
    if unstored := [pid for pid in strays if _has_only_prompts(engine, pid)]:
        with engine.store.transaction():  # `run` makes a folder and its row in one
            unstored = [
                pid
                for pid in unstored
                if not engine.store.job(pid) and _has_only_prompts(engine, pid)
            ]
            _remove_files(engine, unstored)


def _has_only_prompts(engine: Engine, pid: int) -> bool:
    files = engine.files(pid)
    try:
        return {*files.folder.iterdir()} <= {files.prompt, files.system_prompt}
    except OSError:
        return False


def _remove_files(engine: Engine, pids: Sequence[int]) -> None:
    """Windows cannot delete the log of a supervisor that is still exiting, so wait a little."""
    pauses = iter([0.05] * 40)
    for pid in pids:
        folder = engine.files(pid).folder
        shutil.rmtree(folder, ignore_errors=True)
        while os.path.exists(folder) and (pause := next(pauses, 0)):
            time.sleep(pause)
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            job_lease(engine, pid).unlink()


def _needed(engine: Engine) -> dict[int, str]:
    needed, batches = dict[int, str](), dict[int, str]()
    for job in engine.store.unfinished():
        reason = f"Job {job.pid} needs it."
        line = engine.store.line(job.first) if job.first else ()
        pids = (*job.waits_for, *job.request.after, *_last_writer(engine, job), *line)
        needed |= dict.fromkeys(pids, reason)
        batches |= dict.fromkeys(job.request.after_batches, reason)
    for batch, reason in batches.items():
        needed |= dict.fromkeys(engine.store.batch_pids(batch), reason)
    return needed


def _last_writer(engine: Engine, job: Job) -> list[int]:
    session = engine.store.session(job.request.session_id)
    return [session.pid] if session and session.pid != job.pid else []


def _hold_on(engine: Engine, job: Job) -> str | None:
    for plugin in job.holds:
        if plugin not in engine.plugins.implementing("release_job"):
            return f"The {plugin} plugin holds it, and is not loaded. Install or enable it."
        try:
            if reason := engine.hooks.release_job(plugin, job):
                return reason
        except Refused as error:
            return str(error)
    return None
