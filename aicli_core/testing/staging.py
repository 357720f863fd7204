"""Bring about what is hard to get by running jobs: a dead supervisor, or a long list of jobs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from aicli_core.api import Client, Job
from aicli_core.engine import leases
from aicli_core.engine.host import engine_of
from aicli_core.testing.driving import processes_using


def supervisors(client: Client, pid: int) -> list[psutil.Process]:
    """The processes that supervise a job. A queued job has none."""
    return [process for process, work in _our_processes(client) if work == ("job", str(pid))]


def holders(client: Client) -> list[psutil.Process]:
    """The processes that keep queued jobs' environments until those jobs start."""
    return [process for process, (work, _) in _our_processes(client) if work == "queue"]


def kill_supervisor(client: Client, pid: int) -> None:
    """Kill a job's supervisor, or a queued job's holder, and return once it is dead."""
    engine = engine_of(client.host)
    holder = engine.queue.holder_of(pid)
    path = leases.holder_lease(engine, holder) if holder else leases.job_lease(engine, pid)
    # A scan can miss a process that is just starting, so go on until its lease is free.
    while not (lease := leases.take(path)):
        for process in holders(client) if holder else supervisors(client, pid):
            with suppress(psutil.Error):
                process.kill()
    lease.close()


def kill_everything(client: Client) -> None:
    """As a power cut would: no process gets to notice that another has died."""
    while processes := processes_using(client.host.state_dir):
        for stop in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    stop(process)


def save_finished_jobs(client: Client, jobs: Iterable[Job]) -> None:
    """Add or replace the records of jobs that have ended, running nothing.

    Make them from a real one, with `msgspec.structs.replace(client.find(pid), pid=...)`.
    """
    store = engine_of(client.host).store
    with store.transaction():
        for job in jobs:
            assert job.ended is not None, f"Job {job.pid} has not ended."
            if store.job(job.pid) is None:
                store.add(job)
            store.save(job)


def _our_processes(client: Client) -> Iterator[tuple[psutil.Process, tuple[str, str]]]:
    """Each supervisor and holder, with its kind of work and its number."""
    for process in processes_using(client.host.state_dir):
        with suppress(psutil.Error, OSError):
            if "aicli_core.supervisor" in (argv := process.cmdline()):
                yield process, (argv[-3], argv[-1])
