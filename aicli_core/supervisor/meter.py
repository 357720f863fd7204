"""Show plugins what a job has used, so that they can price it or stop it."""

from msgspec.structs import replace

from aicli_core.model import transitions
from aicli_core.model.errors import Failure
from aicli_core.model.events import Usage
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.recorder import Recorder
from aicli_core.supervisor.stopping import Stopper

INTERVAL_SEC = 2  # with no news too, as other jobs may have spent what this one shares


def review_usage(record: JobRecord, stopper: Stopper) -> Failure | None:
    failure = None
    for plugin in record.plugins_with("review_usage"):
        update = stopper.call(record.engine.hooks.review_usage, plugin, record.job)
        record.apply(plugin, update)
        if update.estimated_usd is not None and record.job.attempts:
            record.job = transitions.estimate_cost(record.job, update.estimated_usd)
        if isinstance(update.verdict, Failure):
            failure = failure or update.verdict
    return failure


class Meter:
    """Reviews the usage of a running attempt."""

    def __init__(self, record: JobRecord, stopper: Stopper, recorder: Recorder) -> None:
        self._record = record
        self._stopper = stopper
        self._recorder = recorder
        self._reviewed = Usage()
        self._due = stopper.clock.now() + INTERVAL_SEC

    def read_if_due(self, now: float) -> Failure | None:
        if self._recorder.attempt.usage == self._reviewed and now < self._due:
            return None
        self._due = now + INTERVAL_SEC
        return self.read()

    def read(self) -> Failure | None:
        record, recorder = self._record, self._recorder
        usage, model = recorder.attempt.usage, recorder.attempt.model_used
        attempt = replace(record.job.attempts[-1], usage=usage, model_used=model)
        record.job = transitions.record_progress(record.job, attempt)
        failure = review_usage(record, self._stopper)
        self._reviewed = record.job.attempts[-1].usage
        recorder.attempt = replace(recorder.attempt, usage=self._reviewed)
        return failure
