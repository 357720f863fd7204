"""The life of a job: queue, preparation, attempts under review, outcome."""

import os
import signal
import sqlite3
import sys
import time
from contextlib import suppress

from aicli_core import conversation, scheduling, supervision, system
from aicli_core.conversation import Turn
from aicli_core.discovery import Installed
from aicli_core.errors import Failure, Refused, describe
from aicli_core.host import Host
from aicli_core.plugins import Plugins
from aicli_core.supervisor.attempt import start_attempt, watch_attempt
from aicli_core.supervisor.child import Orphan
from aicli_core.supervisor.custody import Custody, Stopped, pauses
from aicli_core.supervisor.verdict import LOST
from aicli_core.updates import Check, Quote, Retry

MAX_ATTEMPTS = 32
RECOVERY_INTERVAL_SEC = 1


def supervise(pid: int, *, successor: bool) -> None:
    host = Host()
    job = host.job(pid)
    if job is None or job.ended is not None:
        return
    custody = Custody(host, job)
    signal.signal(signal.SIGTERM, lambda *_: setattr(custody, "signalled", True))
    host.plugins = Plugins(Installed(name, module) for name, module in job.plugins.items())
    try:
        error = _take_over(custody) if successor else _conduct(custody)
    except Stopped as stopped:
        error = stopped.failure
    except Exception as trouble:
        error = _abandon(custody, trouble)
    _finish(custody, error)


def _conduct(custody: Custody) -> Failure | None:
    _wait_in_queue(custody)
    if broken := custody.host.plugins.errors:
        raise Refused(f"Plugins that this job needs failed to load: {broken}.")
    system.adopt_orphans()
    quotes = _prepare(custody)
    turn = _plan(custody, Retry(custody.job.request.target), quotes)
    for _ in range(MAX_ATTEMPTS):
        custody.check_not_stopped()
        watch_attempt(custody, start_attempt(custody, turn))
        verdict = _review(custody)
        if not isinstance(verdict, Retry):
            return _run_checks(custody, verdict) if isinstance(verdict, list) else verdict
        turn = _plan(custody, verdict, quotes)
    return Failure("limit", f"Plugins asked for more than {MAX_ATTEMPTS} attempts.")


def _take_over(custody: Custody) -> Failure | None:
    """A successor has not the job's environment, so it starts nothing."""
    attempts = custody.job.attempts
    if attempts and attempts[-1].ended is None:
        watch_attempt(custody, Orphan(attempts[-1].process))
    attempt = custody.job.attempts[-1] if attempts else None
    if attempt and attempt.error and attempt.process:
        return attempt.error
    if attempt and not attempt.error:
        verdict = _review(custody)
        if isinstance(verdict, Failure):
            return verdict
        if not verdict:
            return None
    custody.stop_everything()  # an agent or a check that nobody is watching
    return LOST


def _wait_in_queue(custody: Custody) -> None:
    host, pid = custody.host, custody.job.pid
    pause, recovered_at = pauses(), 0.0
    while custody.job.status == "queued":
        custody.check_not_stopped()
        if failed := scheduling.failed_dependencies(host.store, custody.job):
            reason = f"Not started, because job {failed[0]} failed. See its result."
            raise Stopped(Failure("dependency", reason))
        if time.monotonic() - recovered_at > RECOVERY_INTERVAL_SEC:
            in_the_way = {*host.store.unfinished_pids("running"), *custody.job.waits_for}
            supervision.recover(host, in_the_way.intersection(host.store.unfinished_pids()) - {pid})
            recovered_at = time.monotonic()
        time.sleep(next(pause))
        if host.store.statuses([pid]).get(pid) != "queued":
            custody.job = host.job(pid) or custody.job


def _prepare(custody: Custody) -> list[Quote]:
    custody.check_not_stopped()
    quotes = conversation.answers_of(custody.host, custody.job.request.after)
    movers = []
    for plugin in custody.plugins_with("prepare_job"):
        update = custody.ask(plugin, "prepare_job")
        quotes += update.quotes
        if update.hold or update.workdir:
            custody.save()
            movers += [plugin] * bool(update.workdir)
    if len(movers) > 1:
        raise Refused(f"Plugins {' and '.join(movers)} both move the job. Use only one of them.")
    return quotes


def _plan(custody: Custody, retry: Retry, quotes: list[Quote]) -> Turn:
    host = custody.host
    if retry.target and retry.target.agent not in host.agents:
        host.load_every_plugin()
    if retry.target:
        custody.change(plugins=custody.job.plugins | host.plugins.needed_by(retry.target.agent))
    turn = conversation.plan_turn(host, custody.job, retry, quotes)
    if turn.warning:
        custody.warn(turn.warning)
    return turn


def _review(custody: Custody) -> Failure | Retry | list[Check]:
    """Whatever the plugins' order, a failure wins over a retry, and a retry over checks."""
    attempt = custody.job.attempts[-1]
    verdicts = [
        custody.ask(plugin, "review_attempt", attempt=attempt).verdict
        for plugin in custody.plugins_with("review_attempt")
    ]
    for kind in (Failure, Retry):
        for verdict in verdicts:
            if isinstance(verdict, Failure | Retry) and isinstance(verdict, kind):
                return verdict
    return attempt.error or [verdict for verdict in verdicts if isinstance(verdict, Check)]


def _run_checks(custody: Custody, checks: list[Check]) -> Failure | None:
    for check in checks:
        from aicli_core.supervisor.check import run_check

        if failure := run_check(custody, check):
            return failure
    return None


def _abandon(custody: Custody, trouble: Exception) -> Failure:
    """Something of ours failed. Leave nothing running that nobody watches."""
    attempts = custody.job.attempts
    if attempts:
        custody.stop_everything(Orphan(attempts[-1].process))
    if isinstance(trouble, Refused):
        return Failure("agent", str(trouble))
    with suppress(OSError):
        sys.excepthook(type(trouble), trouble, trouble.__traceback__)
    return Failure(
        "lost",
        f"The job could not be recorded, and was stopped: {describe(trouble)}. "
        f"Check the free space and the permissions in {custody.host.state_dir}.",
    )


def _finish(custody: Custody, error: Failure | None) -> None:
    host = custody.host
    custody.change(status="failed" if error else "completed", error=error, ended=time.time())
    for plugin in custody.plugins_with("finish_job"):
        try:
            custody.ask(plugin, "finish_job")
        except Exception as trouble:
            custody.warn(describe(trouble))
    while not _publish(custody):
        time.sleep(1)
    with suppress(OSError):
        os.unlink(supervision.lease_path(host, custody.job.pid))


def _publish(custody: Custody) -> bool:
    """Only this process knows the outcome, so it waits out a full disk or a busy store."""
    store = custody.host.store
    try:
        with store.transaction():
            store.save(custody.job)
            scheduling.admit(store)
    except sqlite3.OperationalError:
        return not store.path.exists()
    return True
