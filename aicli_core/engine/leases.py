"""Start the processes that look after jobs, and replace those that died.

A running job has a supervisor. Queued jobs share a holder, which keeps their environment in memory.
Each such process has a lease: a lock that its starter takes and it inherits, and that the system
frees when it dies. So whoever can take a lease knows that its owner is dead, and is alone in that.
"""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from aicli_core import system
from aicli_core.engine.context import Engine
from aicli_core.model.job_marker import NO_JOB, VARIABLE, JobMarker
from aicli_core.model.jobs import DamagedJob, Job
from aicli_core.system import folders
from aicli_core.system.files import open_private, write_private

# A successor has not the environment of the process that it replaces, so it starts nothing.
Role = Literal["first", "successor"]


def job_lease(engine: Engine, pid: int) -> Path:
    return engine.state_dir / "leases" / str(pid)


def holder_lease(engine: Engine, holder: int) -> Path:
    return engine.state_dir / "leases" / f"holder-{holder}"


def sweeper_lease(engine: Engine, holder: int, number: int) -> Path:
    return engine.state_dir / "leases" / f"sweeper-{holder}-{number}"


def take(path: Path) -> system.Lease | None:
    """None if a living process has it."""
    try:
        return system.Lease.take(path)
    except FileNotFoundError:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        return system.Lease.take(path)


def marker_of(engine: Engine, job: Job | None) -> JobMarker:
    """For a job's processes or, with None, for a holder."""
    state_dir = str(engine.state_dir)
    config_dir = str(engine.chosen_config_dir) if engine.chosen_config_dir else None
    if job is None:
        return JobMarker(state_dir, NO_JOB, config_dir)
    created = None if isinstance(job, DamagedJob) else job.created
    access = job.request.access
    return JobMarker(state_dir, job.pid, config_dir, job.depth, access, job.workdir, created)


def variables_for(marker: JobMarker) -> dict[str, str]:
    """What makes `ai-cli`, run inside a job, use the same folders and know where it is."""
    env = {VARIABLE: str(marker), folders.STATE_VARIABLE: marker.state_dir}
    return env | ({folders.CONFIG_VARIABLE: marker.config_dir} if marker.config_dir else {})


def start_supervisor(engine: Engine, job: Job, lease: system.Lease, role: Role) -> None:
    log = engine.files(job.pid).supervisor_log
    _start(marker_of(engine, job), ["job", role, str(job.pid)], log, lease)


def start_holder(engine: Engine, holder: int, lease: system.Lease, role: Role) -> None:
    log = engine.state_dir / "holders.log"
    _start(marker_of(engine, None), ["queue", role, str(holder)], log, lease)


def start_sweeper(engine: Engine, holder: int, lease: system.Lease) -> None:
    log = engine.state_dir / "holders.log"
    _start(marker_of(engine, None), ["sweep", "first", str(holder)], log, lease)


def _start(marker: JobMarker, arguments: list[str], log_file: Path, lease: system.Lease) -> None:
    argv = [*system.python_command("aicli_core.supervisor"), *arguments]
    try:
        log = open_private(log_file, "ab")
    except OSError:  # a damaged folder must not keep the job from ending
        log = open(os.devnull, "wb")  # noqa: SIM115
    with log:
        env = {**os.environ, **variables_for(marker)}
        system.start_detached(argv, marker.state_dir, env, log, lease)


def recover(engine: Engine, pids: Iterable[int] | None = None) -> None:
    """Start one successor for each dead supervisor or holder: of these jobs, or of all."""
    if pids is None:
        supervised, holders = engine.queue.held_by(None), set(engine.queue.holders())
    else:
        holder_of = engine.queue.holders_of(pids)
        supervised = [pid for pid, holder in holder_of.items() if holder is None]
        holders = set(filter(None, holder_of.values()))
    # A state folder that is read-only or full can still be read.
    for pid in supervised:
        with suppress(OSError):
            _recover_job(engine, pid)
    for holder in holders:
        with suppress(OSError, sqlite3.OperationalError):
            _recover_holder(engine, holder)


def _recover_job(engine: Engine, pid: int) -> None:
    if lease := take(job_lease(engine, pid)):
        with closing(lease):
            job = engine.store.job(pid)
            if job and job.ended is None and engine.queue.holder_of(pid) is None:  # not requeued
                with suppress(OSError):
                    write_private(engine.files(pid).taken_over, b"")
                start_supervisor(engine, job, lease, "successor")


def _recover_holder(engine: Engine, holder: int) -> None:
    """Close it to new jobs before keeping its lease, or `run` would take it for alive."""
    if (probe := take(holder_lease(engine, holder))) is None:
        return
    probe.close()
    engine.queue.close_holder(holder)
    if lease := take(holder_lease(engine, holder)):
        with closing(lease):
            if holder in engine.queue.holders():  # or it has just run out of jobs and left
                start_holder(engine, holder, lease, "successor")


def leave_stop_requests(engine: Engine, pids: Iterable[int]) -> bool:
    """Ask supervisors to stop their jobs, with no write to the store. False if one is missed."""
    reached_all = True
    for pid in pids:
        try:
            write_private(engine.files(pid).stop_request, b"")
        except OSError:
            reached_all = False
    return reached_all


def wake(jobs: Iterable[Job]) -> None:
    """Have their supervisors look for a message or a stop request now, not after their pause."""
    for job in jobs:
        if job.supervisor and job.ended is None:
            system.wake(job.supervisor)
