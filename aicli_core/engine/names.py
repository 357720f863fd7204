"""Find a job or a batch from its pid or its name. Projects often use the same names."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from aicli_core.engine.context import Engine
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Job, Session
from aicli_core.plugin.declarations import JobRef
from aicli_core.system.folders import project_of


def is_pid(ref: JobRef) -> bool:
    return isinstance(ref, int) or ref.strip().isdecimal()


def find(engine: Engine, ref: JobRef, folder: str | None, *, exact: bool = False) -> Job:
    pid = pid_of(engine, ref, folder, exact=exact)
    if job := engine.store.job(pid):
        return job
    if engine.store.job_in(pid):
        raise Refused(
            f"{ref} is a batch, and this takes one job. `ai-cli result {pid}` lists its jobs."
        )
    raise not_found(pid)


def not_found(pid: int) -> Refused:
    return Refused(f"Process with PID {pid} not found. `ai-cli ps` lists the jobs.")


def jobs_of(engine: Engine, pid: int) -> list[int]:
    """A batch's jobs, the newest for each item. Any other pid stands for itself."""
    return engine.store.batch_pids(pid) or [pid]


def all_meant_by(engine: Engine, ref: JobRef, folder: str | None) -> list[int]:
    """For a name or a batch, this has the jobs that follow-ups and retries have replaced too."""
    pid, store = pid_of(engine, ref, folder, exact=True), engine.store
    job = None if is_pid(ref) else store.job(pid)
    if job and job.first:
        return store.line(job.first)
    return store.batch_pids(pid, superseded=True) or [pid]


def pid_of(engine: Engine, ref: JobRef, folder: str | None, *, exact: bool = False) -> int:
    """A name means its newest job or batch in `folder`'s project, or in the only one that has it.

    `exact` refuses a name that several there share. A job's follow-ups and retries do not count.
    """
    if is_pid(ref):
        if len(str(ref)) > 18 or int(ref) < 1:
            raise Refused(f"{str(ref)[:40]} is not a pid. `ai-cli ps` lists the jobs.")
        if not is_visible(engine, int(ref)):
            raise Refused(f"Job {ref} is not one that this sandboxed job has started or follows.")
        return int(ref)
    name, project = str(ref), cache(project_of)
    by_project: dict[Path, list[int]] = {}
    for pid, jobs_folder in engine.store.named(name).items():
        if is_visible(engine, pid):
            by_project.setdefault(project(jobs_folder), []).append(pid)
    if not by_project:
        raise Refused(f"No job is named {name[:100]!r}. `ai-cli ps` lists the jobs.")
    with suppress(KeyError, FileNotFoundError):  # the current folder may have been deleted
        if folder and (here := project(os.path.realpath(folder))):
            by_project = {here: by_project[here]}
    if len(by_project) > 1:
        choices = ", ".join([f"{pids[0]} in {root}" for root, pids in by_project.items()][:10])
        raise Refused(f"Several projects have a job named {name!r}. Give one's pid: {choices}.")
    [pids] = by_project.values()
    if exact and len(pids) > 1:
        raise Refused(f"Several jobs are named {name!r}. Give one's pid: {pids[:10]}.")
    return pids[0]


def is_visible(engine: Engine, pid: int) -> bool:
    """The store is hidden from a sandboxed job, but for its own jobs and those that it follows."""
    if (guest := engine.guest) is None:
        return True
    if pid in (guest.pid, *guest.request.after, *guest.request.after_batches):
        return True
    job = engine.store.job(pid) or engine.store.job_in(pid)
    return job is not None and is_started_by(engine, job, guest)


def is_started_by(engine: Engine, job: Job, starter: Job) -> bool:
    """Directly or not. A follow-up or a retry takes over the jobs that its line has started."""
    line = engine.store.line(starter.first) if starter.first else [starter.pid]
    return not set(line).isdisjoint(job.ancestors)


def check_session(engine: Engine, session_id: str | None, session: Session | None) -> None:
    if engine.guest and session_id and not (session and is_visible(engine, session.pid)):
        raise Refused("A sandboxed job can continue only the sessions of its own jobs.")
