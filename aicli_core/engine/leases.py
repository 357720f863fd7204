"""Start supervisors, ask them to stop, and replace those that died.

An unfinished job's lease is always held: by its submitter, then by its supervisor, who inherits
it. So whoever can take the lease knows that the supervisor is dead, and is alone in knowing it.
"""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from aicli_core import system
from aicli_core.engine.host import Host
from aicli_core.model.jobs import Job
from aicli_core.system import folders
from aicli_core.system.files import open_private, write_private
from aicli_core.system.job_marker import VARIABLE, Mark


def lease_path(host: Host, pid: int) -> Path:
    return host.state_dir / "leases" / str(pid)


def take_lease(host: Host, pid: int) -> system.Lease | None:
    path = lease_path(host, pid)
    try:
        return system.Lease.take(path)
    except FileNotFoundError:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        return system.Lease.take(path)


def mark_of(host: Host, job: Job) -> Mark:
    config_dir = str(host.chosen_config_dir) if host.chosen_config_dir else None
    return Mark(
        str(host.state_dir), job.pid, config_dir, job.depth, job.request.access, job.workdir
    )


def job_environment(host: Host, job: Job) -> dict[str, str]:
    """What makes `ai-cli`, run inside a job, use the same folders and know where it is."""
    mark = mark_of(host, job)
    env = {VARIABLE: str(mark), folders.STATE_VARIABLE: mark.state_dir}
    return env | ({folders.CONFIG_VARIABLE: mark.config_dir} if mark.config_dir else {})


def start_supervisor(host: Host, job: Job, lease: system.Lease, *, successor: bool) -> None:
    files = host.files(job.pid)
    role = "recover" if successor else "run"
    argv = [*system.python_command("aicli_core.supervisor"), role, str(job.pid)]
    try:
        log = open_private(files.supervisor_log, "ab")
    except OSError:  # a damaged folder must not keep the job from ending
        log = open(os.devnull, "wb")  # noqa: SIM115
    with log:
        env = job_environment(host, job)
        if successor or not (
            host.fork_supervisor and host.fork_supervisor(job.pid, env, log, lease)
        ):
            system.start_detached(argv, str(host.state_dir), {**os.environ, **env}, log, lease)


def leave_stop_requests(host: Host, pid: int) -> bool:
    """Stop a job and those that it started, with no write to the store. False if one is missed."""
    reached_all = True
    for member in host.store.unfinished_family(pid):
        try:
            write_private(host.files(member).stop_request, b"")
        except OSError:
            reached_all = False
    return reached_all


def recover(host: Host, pids: Iterable[int]) -> None:
    """Start one successor for each of these unfinished jobs that has lost its supervisor."""
    for pid in pids:
        with suppress(OSError):  # a read-only state folder can still be read
            if lease := take_lease(host, pid):
                with closing(lease):
                    job = host.job(pid)
                    if job and job.ended is None:
                        start_supervisor(host, job, lease, successor=True)
