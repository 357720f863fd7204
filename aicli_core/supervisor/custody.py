"""A supervisor's hold on its job: the record, the reasons to stop, and the stopping."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from aicli_core import system
from aicli_core.engine.host import Host
from aicli_core.engine.leases import leave_stop_requests, mark_of
from aicli_core.model.errors import Failure
from aicli_core.model.jobs import Job
from aicli_core.model.updates import Update, add_warnings, apply_update
from aicli_core.supervisor.child import Orphan
from aicli_core.system.files import size_of

KILLED = Failure("killed", "Process terminated by user")
HOOK_GRACE_SEC = 15


class Stopped(Exception):
    """Ends a job from wherever its life cycle has got to."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _HookOverdue(BaseException):
    """Not an Exception, which the hook might catch."""


def pauses() -> Iterator[float]:
    """Short at first, then long enough for a hundred idle supervisors to cost nothing."""
    pause = 0.005
    while True:
        yield pause
        pause = min(pause * 1.3, 0.25)


class Custody:
    def __init__(self, host: Host, job: Job) -> None:
        self.host = host
        self.job = job
        self.files = host.files(job.pid)
        self.signalled = False

    def change(self, **fields: Any) -> None:
        self.job = replace(self.job, **fields)

    def change_attempt(self, **fields: Any) -> None:
        *earlier, attempt = self.job.attempts
        self.change(attempts=(*earlier, replace(attempt, **fields)))

    def warn(self, text: str) -> None:
        self.change(warnings=add_warnings(self.job.warnings, [text]))

    def save(self, also: Callable[[], None] = lambda: None) -> None:
        """For progress, which a busy or full store only delays."""
        with suppress(sqlite3.OperationalError):
            self._save(also)

    def insist_on_saving(self, also: Callable[[], None] = lambda: None) -> None:
        """For what only this process knows: wait out a full disk or a busy store."""
        while self.host.store.path.exists():
            with suppress(sqlite3.OperationalError):
                return self._save(also)
            time.sleep(1)
        return None

    def _save(self, also: Callable[[], None]) -> None:
        with self.host.store.transaction():
            self.host.store.save(self.job)
            also()

    def plugins_with(self, hook: str) -> list[str]:
        return self.host.plugins.implementing(hook, self.job.target.agent)

    def call(self, plugin: str, hook: str, /, **arguments: object) -> Any:
        """Call a hook. Once the job has to stop, it gets one or two grace periods to return."""
        reason = None

        def check() -> None:
            nonlocal reason
            if reason:
                raise _HookOverdue
            reason = self.reason_to_stop()

        try:
            with system.interrupting(HOOK_GRACE_SEC, check):
                return self.host.plugins.call(plugin, hook, **arguments)
        except _HookOverdue:
            self.warn(f"Plugin {plugin} did not return from {hook}, and was interrupted.")
            self.stop_everything()
            raise Stopped(reason or KILLED) from None

    def ask(self, plugin: str, hook: str, **arguments: object) -> Update:
        """Call one plugin's job hook and apply what it returns."""
        answer = self.call(plugin, hook, job=self.job, host=self.host, **arguments)
        update: Update = answer or Update()
        self.job = apply_update(self.job, plugin, update)
        return update

    def log_size(self) -> int:
        return sum(map(size_of, (self.files.stdout, self.files.stderr, self.files.check_output)))

    def is_asked_to_stop(self) -> bool:
        return (
            self.signalled
            or os.path.exists(self.files.stop_request)
            or self.host.store.is_stopping(self.job.pid)
        )

    def reason_to_stop(self, log_size: int = 0) -> Failure | None:
        job = self.job
        if self.is_asked_to_stop():
            return KILLED
        timeout = job.request.timeout
        if timeout and job.started and time.time() > job.started + timeout:
            fix = "Resume its session to go on, or give a larger timeout."
            return Failure("timeout", f"Stopped at its deadline of {timeout:g} s. {fix}")
        if log_size > job.max_log_bytes:
            fix = "Raise maxLogBytes in config.json if that much is expected."
            return Failure("limit", f"Stopped after {job.max_log_bytes} bytes of output. {fix}")
        return None

    def check_not_stopped(self) -> None:
        if failure := self.reason_to_stop():
            raise Stopped(failure)

    def stop_everything(self, child: Orphan | None = None) -> None:
        """End every process of the job, and have the jobs that it started do the same."""
        with suppress(sqlite3.Error):
            leave_stop_requests(self.host, self.job.pid)
        self.stop_processes(child)
        with suppress(sqlite3.Error):  # last, since a busy store would hold it up
            self.host.store.ask_to_stop(self.job.pid)

    def stop_processes(self, child: Orphan | None) -> None:
        self._stop(child, group=None)

    def stop_group(self, child: Orphan) -> None:
        """End what is left of a child's process group. What it detached on purpose stays."""
        if child.identity and not (child.has_ended() and system.group_is_empty(child.identity.pid)):
            self._stop(child, group=child.identity.pid)

    def _stop(self, child: Orphan | None, group: int | None) -> None:
        from aicli_core.system import process_tree

        mark = mark_of(self.host, self.job)
        identity = child.identity if child else None
        survivors = process_tree.stop(
            lambda: [
                process
                for process in process_tree.processes_of(mark, identity)
                if group in (None, process.pid, system.group_of(process.pid))
            ]
        )
        if survivors:
            self.warn(f"These processes could not be ended: {survivors}.")
        elif child and child.exit_code is None and not child.has_ended():
            child.has_ended(1)  # its exit code is on its way
