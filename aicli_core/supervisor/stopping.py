"""When a job has to stop, and how its processes are ended."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from aicli_core import system
from aicli_core.engine import leases
from aicli_core.model.errors import Failure, Interruption
from aicli_core.model.jobs import ProcessId
from aicli_core.model.transitions import Phase, phase_of
from aicli_core.supervisor.clock import AwakeClock
from aicli_core.supervisor.process import Process
from aicli_core.supervisor.record import JobRecord
from aicli_core.system import process_tree
from aicli_core.system.alarms import interrupting
from aicli_core.system.files import size_of
from aicli_core.system.inspection import is_namespace_init

P = ParamSpec("P")
T = TypeVar("T")

KILLED = Failure("killed", "Process terminated by user")
TERMINATED = Failure(
    "killed",
    "Its supervisor was sent SIGTERM, as at a shutdown or logout. `ai-cli retry` goes on with it.",
)
HOOK_GRACE_SEC = 15
_RELAY_SEC = 5


class Stopped(Exception):
    """Ends a job from wherever its life cycle has got to."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class StoreRemoved(Interruption):
    """The job is in no list any more, and its pid and folder may soon be another job's."""


class _HookOverdue(Interruption):
    pass


class Stopper:
    def __init__(
        self, record: JobRecord, clock: AwakeClock, imposed: Failure | None = None
    ) -> None:
        self.clock = clock
        self.imposed = imposed  # a reason to stop that was found elsewhere
        self._record = record
        self._store = record.engine.store
        self._marker = leases.marker_of(record.engine, record.job)
        self._slept_before = record.job.slept - clock.slept

    def log_size(self) -> int:
        files = self._record.files
        return sum(map(size_of, (files.stdout, files.stderr, files.check_output)))

    def was_killed(self) -> bool:
        record = self._record
        return os.path.exists(record.files.stop_request) or self._store.is_stopping(record.job.pid)

    def reason(self, log_size: int = 0) -> Failure | None:
        """Why the job has to stop now, if it has to."""
        if self._store.was_removed():
            raise StoreRemoved
        if self.imposed or self.was_killed():
            return self.imposed or KILLED
        job = self._record.job
        # A worker keeps the deadline itself, from when it has the job.
        if job.request.timeout and not job.request.pool and self._run_time() > job.request.timeout:
            fix = "Resume its session to go on, or give a larger timeout."
            return Failure(
                "timeout", f"Stopped at its deadline of {job.request.timeout:g} s. {fix}"
            )
        if log_size > job.max_log_bytes:
            fix = "Raise maxLogBytes in config.json if that much is expected."
            return Failure("limit", f"Stopped after {job.max_log_bytes} bytes of output. {fix}")
        return None

    def _run_time(self) -> float:
        record, now = self._record, self.clock.now()
        if (slept := self._slept_before + self.clock.slept) - record.job.slept > 1:
            record.log(f"Was suspended for {slept - record.job.slept:.0f} s. The deadline moves.")
            record.job = replace(record.job, slept=slept)
            record.save()
        return now - self._slept_before - (record.job.started or now)

    def raise_if_stopped(self) -> None:
        if failure := self.reason():
            raise Stopped(failure)

    def call(
        self, hook: Callable[Concatenate[str, P], T], plugin: str, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call a method of `Hooks`, within `limiting`."""
        with self.limiting(plugin, hook.__name__):
            return hook(plugin, *args, **kwargs)

    @contextmanager
    def limiting(self, plugin: str, hook: str) -> Iterator[None]:
        """For a plugin's code. Once the job has to stop, it gets one or two grace periods."""
        reason = None

        def check() -> None:
            nonlocal reason
            if reason:
                raise _HookOverdue
            reason = self.reason()

        try:
            with interrupting(HOOK_GRACE_SEC, check):
                yield
        except _HookOverdue:
            self._record.warn(f"Plugin {plugin} did not return from {hook}, and was interrupted.")
            self.stop_everything()
            raise Stopped(reason or KILLED) from None

    def stop_everything(self, process: Process | None = None) -> None:
        """End every process of the job, and have the jobs that it started do the same."""
        job_id = self._record.job.pid
        with suppress(sqlite3.Error):
            descendants = self._store.unfinished_descendants(job_id)
            leases.leave_stop_requests(self._record.engine, descendants)
        self.stop_processes(process)
        # The store comes last, as it may be busy. Only now is the list sure to be complete.
        with suppress(sqlite3.Error):
            if descendants := self._store.unfinished_descendants(job_id):
                self._store.ask_to_stop(descendants)

    def stop_processes(self, process: Process | None = None) -> None:
        """End every process of the job, wherever it has gone."""
        self._stop(process, group=None)

    def stop_group(self, process: Process) -> None:
        """End what is left of a process's group. What it detached on purpose stays."""
        leader = process.leader
        if leader and not (process.has_ended() and system.group_is_empty(leader.pid)):
            self._stop(process, group=leader.pid)

    def _stop(self, process: Process | None, group: int | None) -> None:
        known = (process.identity, process.relay) if process else ()

        def stop_all_but(spared: ProcessId | None) -> list[int]:
            return process_tree.stop(
                lambda: [
                    member
                    for member in process_tree.processes_of(self._marker, *known)
                    if group is None or _is_left_of(group, member.pid)
                    if not (spared and member.pid == spared.pid)
                ],
                at_once=group is None and self._agent_needs_sigkill(),
            )

        # The relay ends by itself, once it has written down the exit code.
        survivors = stop_all_but(process.relay if process else None)
        if process and not process.await_end(_RELAY_SEC):
            survivors = stop_all_but(None)
        if survivors:
            self._record.warn(f"These processes could not be ended: {survivors}.")

    def _agent_needs_sigkill(self) -> bool:
        job = self._record.job
        if phase_of(job) is not Phase.WORKING:
            return False
        agent = self._record.engine.agents.get(job.target.agent)
        return bool(agent and agent.needs_sigkill)


def _is_left_of(group: int, os_pid: int) -> bool:
    """A sandbox's first process ends after all the others, and killing it would kill them too."""
    return group in (os_pid, system.group_of(os_pid)) and not is_namespace_init(os_pid)
