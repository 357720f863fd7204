"""The process that holds queued jobs. Its own environment is theirs, and is never on disk.

It starts a supervisor for each job that is admitted, ends those that will never start, and leaves
when it has none. A successor has lost the environment, so it ends them all.
"""

import sqlite3
import time
from contextlib import closing, suppress

from aicli_core import system
from aicli_core.engine import leases
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Failure
from aicli_core.model.jobs import DamagedJob, Job
from aicli_core.supervisor.clock import AwakeClock, pauses
from aicli_core.supervisor.finishing import count_takeover, finish
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import KILLED, Stopper, StoreRemoved
from aicli_core.supervisor.verdict import DAMAGED, NEVER_STARTED

RECOVERY_INTERVAL_SEC = 1
RESTART_INTERVAL_SEC = 2
MAX_STARTS = 150  # five minutes' worth, for an upgrade to finish
_LONGEST_PAUSE_SEC = 0.05
_MOST_ENDED_AT_ONCE = 50  # so that jobs which are admitted meanwhile need not wait

_CANNOT_START = Failure(
    "lost",
    "It never started, as ai-cli itself would not start. See supervisor.log in the job's folder, "
    "reinstall ai-cli, and run it again.",
)


def hold(engine: Engine, holder: int, *, successor: bool) -> None:
    engine.load_plugins({})
    with suppress(StoreRemoved):
        Holder(engine, holder, has_environment=not successor).run()


class Holder:
    def __init__(self, engine: Engine, holder: int, *, has_environment: bool) -> None:
        self._engine = engine
        self._id = holder
        self._has_environment = has_environment
        self._clock = AwakeClock()
        self._starts: dict[int, list[float]] = {}  # when each admitted job was given a supervisor

    def run(self) -> None:
        pause, recovered_at = pauses(_LONGEST_PAUSE_SEC), 0.0
        while not self._engine.store.was_removed():
            with suppress(sqlite3.OperationalError, OSError):  # a full disk or a busy store passes
                if self._serve_due_jobs():
                    pause = pauses(_LONGEST_PAUSE_SEC)
                if self._leave_if_empty():
                    return
                if time.monotonic() - recovered_at > RECOVERY_INTERVAL_SEC:
                    leases.recover(self._engine)  # or a dead job would hold up the queue
                    recovered_at = time.monotonic()
            time.sleep(next(pause))

    def _serve_due_jobs(self) -> bool:
        queue = self._engine.queue
        due = queue.due(self._id) if self._has_environment else queue.held_by(self._id, 1000)
        self._starts = {pid: times for pid, times in self._starts.items() if pid in due}
        statuses = self._engine.store.statuses(due)
        never_starting = [pid for pid in due if statuses.get(pid) != "running"]
        admitted = [pid for pid in due if statuses.get(pid) == "running"]
        served = [self._serve(pid) for pid in (*admitted, *never_starting[:_MOST_ENDED_AT_ONCE])]
        return any(served)

    def _serve(self, job_id: int) -> bool:
        """False if there is nothing to do yet."""
        engine = self._engine
        if (lease := leases.take(leases.job_lease(engine, job_id))) is None:
            return False  # its supervisor is starting
        with closing(lease):
            job = engine.store.job(job_id)
            if job is None or engine.queue.holder_of(job_id) != self._id:
                return False
            if failure := self._reason_not_to_start(job):
                self._end(job, failure)
                return True
            return self._start(job, lease)

    def _reason_not_to_start(self, job: Job) -> Failure | None:
        if isinstance(job, DamagedJob):
            return DAMAGED
        if self._engine.store.is_stopping(job.pid):
            return KILLED
        if failed := self._engine.queue.failed_dependency(job.pid):
            return Failure(
                "dependency", f"Not started, because job {failed} failed. See its result."
            )
        if len(self._starts.get(job.pid, ())) >= MAX_STARTS:
            return _CANNOT_START
        return None if self._has_environment else NEVER_STARTED

    def _start(self, job: Job, lease: system.Lease) -> bool:
        """The job stays ours until its supervisor takes it, so one that dies early is replaced."""
        starts = self._starts.setdefault(job.pid, [])
        if starts and time.monotonic() - starts[-1] < RESTART_INTERVAL_SEC:
            return False
        starts.append(time.monotonic())
        leases.start_supervisor(self._engine, job, lease, "first")
        return True

    def _end(self, job: Job, failure: Failure) -> None:
        record = JobRecord(self._engine, job)
        if not self._has_environment:
            count_takeover(record)
        self._engine.load_plugins(record.job.plugins)
        stopper = Stopper(record, self._clock)
        stopper.imposed = failure  # so that a hook which hangs is interrupted
        finish(record, stopper, failure)

    def _leave_if_empty(self) -> bool:
        engine = self._engine
        if engine.queue.held_by(self._id, 1):
            return False
        with engine.store.transaction():  # `run` adds a job to a holder in one too
            if engine.queue.held_by(self._id, 1):
                return False
            engine.queue.remove_holder(self._id)
        with suppress(OSError):
            leases.holder_lease(engine, self._id).unlink()
        return True
