"""The process that holds queued jobs. Its own environment is theirs, and is never on disk.

It starts a supervisor for each job that is admitted, and leaves when it has no jobs. It runs no
plugin's code, which could crash it or change that environment: jobs that will never start are
ended by sweepers. A successor has lost the environment, so all of its jobs go to sweepers.
"""

import sqlite3
import sys
import time
from contextlib import closing, suppress

from aicli_core.engine import leases, queue
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Failure
from aicli_core.supervisor.clock import AwakeClock, pauses
from aicli_core.supervisor.finishing import finish
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import Stopper

RECOVERY_INTERVAL_SEC = 1
RESTART_INTERVAL_SEC = 2
MAX_STARTS = 150  # five minutes' worth, for an upgrade to finish
MAX_SWEEPERS = 8
_SWEEPER_INTERVAL_SEC = 0.5  # more are added only if the first is slow
_LONGEST_PAUSE_SEC = 0.05

_CANNOT_START = Failure(
    "lost",
    "It never started, as ai-cli itself would not start. See supervisor.log in the job's folder, "
    "reinstall ai-cli, and run it again.",
)


def hold(engine: Engine, holder: int, *, successor: bool) -> None:
    engine.load_plugins({})
    Holder(engine, holder, has_environment=not successor).run()


class Holder:
    def __init__(self, engine: Engine, holder: int, *, has_environment: bool) -> None:
        self._engine = engine
        self._id = holder
        self._has_environment = has_environment
        self._starts: dict[int, list[float]] = {}  # when each admitted job was given a supervisor
        self._swept_at = self._recovered_at = 0.0

    def run(self) -> None:
        pause, last_trouble = pauses(_LONGEST_PAUSE_SEC), ""
        while not self._engine.store.was_removed():
            try:
                if self._leave_if_empty():
                    return
                if self._has_environment and self._start_admitted_jobs():
                    pause = pauses(_LONGEST_PAUSE_SEC)
                self._sweep()
                self._recover_others()
            except (sqlite3.OperationalError, OSError) as trouble:  # such as a full disk
                if str(trouble) != last_trouble:
                    with suppress(OSError):
                        print(f"Holder {self._id} keeps trying: {trouble}", file=sys.stderr)
                last_trouble = str(trouble)
            time.sleep(next(pause))

    def _start_admitted_jobs(self) -> bool:
        queue.admit_due(self._engine, self._id)
        admitted = self._engine.queue.admitted(self._id)
        self._starts = {job_id: self._starts.get(job_id, []) for job_id in admitted}
        started = [job_id for job_id in admitted if self._start(job_id)]
        return bool(started)

    def _start(self, job_id: int) -> bool:
        """The job stays ours until its supervisor takes it, so one that dies early is replaced."""
        engine, starts = self._engine, self._starts[job_id]
        if starts and time.monotonic() - starts[-1] < RESTART_INTERVAL_SEC:
            return False
        if (lease := leases.take(leases.job_lease(engine, job_id))) is None:
            return False
        with closing(lease):
            job = engine.store.job(job_id)
            if job is None or engine.queue.holder_of(job_id) != self._id:
                return False
            if len(starts) == MAX_STARTS:
                record = JobRecord(engine, job)
                finish(record, Stopper(record, AwakeClock()), _CANNOT_START)
                return False
            starts.append(time.monotonic())
            leases.start_supervisor(engine, job, lease, "first")
        return True

    def _sweep(self) -> None:
        if time.monotonic() - self._swept_at < _SWEEPER_INTERVAL_SEC:
            return
        if self._engine.queue.never_starting(self._id, limit=1):
            self._swept_at = time.monotonic()
            paths = (leases.sweeper_lease(self._engine, self._id, n) for n in range(MAX_SWEEPERS))
            if lease := next(filter(None, map(leases.take, paths)), None):
                with closing(lease):
                    leases.start_sweeper(self._engine, self._id, lease)

    def _recover_others(self) -> None:
        """With no client calling, a job whose supervisor is dead would hold up the queue."""
        if time.monotonic() - self._recovered_at > RECOVERY_INTERVAL_SEC:
            self._recovered_at = time.monotonic()
            leases.recover(self._engine)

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
            for number in range(MAX_SWEEPERS):
                leases.sweeper_lease(engine, self._id, number).unlink(missing_ok=True)
        return True
