"""Publish a job's outcome, and let the next jobs in."""

import os
import sqlite3
from contextlib import suppress

from msgspec.structs import replace

from aicli_core.engine import leases, queue
from aicli_core.model import transitions
from aicli_core.model.errors import Failure, describe
from aicli_core.model.text import one_line
from aicli_core.model.updates import add_warnings
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import Stopped, Stopper

MAX_TAKEOVERS = 20  # more than bad luck could explain: the last successor cannot parse output


def count_takeover(record: JobRecord) -> None:
    """A plugin that crashes every successor must not keep its job from ending."""
    record.job = transitions.take_over(record.job)
    if record.job.takeovers > MAX_TAKEOVERS:
        record.log(f"{MAX_TAKEOVERS} processes have died on this job, so this one loads no plugin.")
        record.job = replace(record.job, plugins={})
    record.save()


def finish(record: JobRecord, stopper: Stopper, error: Failure | None) -> None:
    engine = record.engine
    _report_undelivered(record)
    record.job = transitions.finish(record.job, record.secrets.redact_data(error))
    for plugin in record.plugins_with("finish_job"):
        try:
            with suppress(Stopped):  # the hook hung, but the outcome stands
                update = stopper.call(engine.hooks.finish_job, plugin, record.job)
                record.apply(plugin, update)
        except Exception as trouble:
            record.warn(describe(trouble))
    with suppress(OSError):  # programs that copy folders trip over a socket
        record.files.socket.unlink()
    record.log(f"Failed with {error.kind}: {error.message}" if error else "Completed.")
    ends_batch = _publish(record)
    with suppress(OSError):
        leases.job_lease(engine, record.job.pid).unlink()
    _announce(record, ends_batch)


def _publish(record: JobRecord) -> bool:
    """Says whether that ended its batch. In the transaction, only one job can find this."""
    engine, batch, ends_batch = record.engine, record.job.batch, False

    def also() -> None:
        nonlocal ends_batch
        queue.admit(engine)
        ends_batch = batch is not None and engine.store.last_unfinished(batch.pid) is None

    record.insist_on_saving(also)
    return ends_batch


def _announce(record: JobRecord, ends_batch: bool) -> None:
    """The record is no longer ours alone. What is started from here is no part of the job."""
    engine, store = record.engine, record.engine.store
    os.environ.update(leases.variables_for(leases.marker_of(engine, None)))
    for plugin in record.plugins_with("announce_job"):
        try:
            engine.hooks.announce_job(plugin, record.job, ends_batch)
        except Exception as trouble:
            warning = record.secrets.redact(describe(trouble))
            with suppress(sqlite3.Error), store.transaction():
                if job := store.job(record.job.pid):
                    store.save(replace(job, warnings=add_warnings(job.warnings, [warning])))


def _report_undelivered(record: JobRecord) -> None:
    if left := record.close_inbox():
        texts = (one_line(record.secrets.redact(message.text)) for message in left)
        record.job = replace(record.job, undelivered=tuple(texts))
        record.warn(
            f"The job ended before {len(left)} of your messages reached its agent: see "
            "undelivered. Send them again to follow it up."
        )
