"""The process that ends a holder's jobs which will never start, with their `finish_job` hooks.

One does for thousands of jobs. Several can work side by side, as each takes a job's lease first.
"""

from contextlib import closing, suppress

from aicli_core.engine import leases
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Failure
from aicli_core.model.jobs import DamagedJob, Job
from aicli_core.supervisor.clock import AwakeClock
from aicli_core.supervisor.finishing import count_takeover, finish
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import KILLED, Stopper, StoreRemoved
from aicli_core.supervisor.verdict import DAMAGED, NEVER_RESUMED, NEVER_STARTED

_BATCH = 100


def sweep(engine: Engine, holder: int) -> None:
    clock = AwakeClock()
    with suppress(StoreRemoved):
        while not engine.store.was_removed():
            batch = engine.queue.never_starting(holder, _BATCH)
            if not [job_id for job_id in batch if _end(engine, holder, job_id, clock)]:
                return


def _end(engine: Engine, holder: int, job_id: int, clock: AwakeClock) -> bool:
    """False if another process has the job."""
    if (lease := leases.take(leases.job_lease(engine, job_id))) is None:
        return False
    with closing(lease):
        job = engine.store.job(job_id)
        if job is None or engine.queue.holder_of(job_id) != holder:
            return False
        record, failure = JobRecord(engine, job), _reason(engine, job)
        if failure in (NEVER_STARTED, NEVER_RESUMED):
            record.log("Taken over, as the process that held the job in the queue died.")
        count_takeover(record)
        engine.load_plugins(record.job.plugins)
        # A job that has to stop gives a hook only a grace period.
        finish(record, Stopper(record, clock, imposed=failure), failure)
    return True


def _reason(engine: Engine, job: Job) -> Failure:
    if isinstance(job, DamagedJob):
        return DAMAGED
    if engine.store.is_stopping(job.pid):
        return KILLED
    if failed := engine.queue.failed_dependency(job.pid):
        return Failure("dependency", f"Not started, because job {failed} failed. See its result.")
    return NEVER_RESUMED if job.attempts else NEVER_STARTED
