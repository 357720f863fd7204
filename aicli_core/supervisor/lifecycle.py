"""The life of a job: queue, preparation, attempts under review, outcome."""

import math
import os
import signal
import sys
import time
from contextlib import suppress

from aicli_core import system
from aicli_core.engine import leases, queue, sessions
from aicli_core.engine.host import Host
from aicli_core.engine.sessions import Turn
from aicli_core.model.errors import Failure, Refused, describe
from aicli_core.model.jobs import Job
from aicli_core.model.updates import Check, Quote, Retry
from aicli_core.plugin.discovery import Installed
from aicli_core.plugin.manager import Plugins
from aicli_core.supervisor.attempt import start_attempt, watch_attempt
from aicli_core.supervisor.child import Orphan
from aicli_core.supervisor.custody import Custody, Stopped, pauses
from aicli_core.supervisor.verdict import LOST
from aicli_core.system.files import open_private

MAX_ATTEMPTS = 32
MAX_TAKEOVERS = 5
RECOVERY_INTERVAL_SEC = 1
FAR_BACK = 32  # with this many queued ahead of it, a job seldom looks whether it may start


def supervise(pid: int, *, successor: bool) -> None:
    host = Host()
    job = host.job(pid)
    if job is None or job.ended is not None:
        return
    custody = Custody(host, job)
    signal.signal(signal.SIGTERM, lambda *_: setattr(custody, "signalled", True))
    if successor:
        _count_takeover(custody)
    host.plugins = Plugins(Installed(*plugin) for plugin in custody.job.plugins.items())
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
    retry = Retry(custody.job.request.target)
    for _ in range(MAX_ATTEMPTS):
        turn = _plan(custody, retry, quotes)
        custody.check_not_stopped()
        watch_attempt(custody, start_attempt(custody, turn))
        verdict = _review(custody)
        if not isinstance(verdict, Retry):
            return _run_checks(custody, verdict) if isinstance(verdict, list) else verdict
        if verdict.prompt is None and retry.prompt is not None:  # a follow-up turn was cut short
            verdict = Retry(verdict.target, retry.prompt, retry.quotes + verdict.quotes)
        retry = verdict
    return Failure("limit", f"Plugins asked for more than {MAX_ATTEMPTS} attempts.")


def _count_takeover(custody: Custody) -> None:
    """A plugin that crashes every supervisor must not keep its job from ending."""
    custody.change(takeovers=custody.job.takeovers + 1)
    custody.save()
    if custody.job.takeovers > MAX_TAKEOVERS:
        custody.change(plugins={})


def _take_over(custody: Custody) -> Failure | None:
    """A successor has not the job's environment, so it starts nothing."""
    attempts, plugins = custody.job.attempts, custody.host.plugins
    if attempts and attempts[-1].ended is None and custody.job.target.agent in plugins.agents:
        if attempts[-1].process is None:  # the agent was being started, and cannot be watched
            custody.stop_everything()
            open_private(custody.files.stdout, "ab").close()
        watch_attempt(custody, Orphan(attempts[-1].process))
    attempt = custody.job.attempts[-1] if attempts else None
    if attempt and attempt.error:
        if custody.is_asked_to_stop():  # a kill may be half done
            custody.stop_everything()
        return attempt.error
    if attempt and attempt.ended and plugins.agents and not plugins.errors:  # none may be skipped
        verdict = _review(custody)
        if isinstance(verdict, Failure):
            return verdict
        if not verdict:
            return None
    custody.stop_everything(Orphan(attempt.process if attempt else None))  # nobody is watching
    return LOST


def _wait_in_queue(custody: Custody) -> None:
    host, pid = custody.host, _intact(custody.job).pid
    pause, recovered_at = pauses(), -math.inf
    while custody.job.status == "queued":
        custody.check_not_stopped()
        if failed := queue.failed_dependencies(host.store, custody.job):
            reason = f"Not started, because job {failed[0]} failed. See its result."
            raise Stopped(Failure("dependency", reason))
        if time.monotonic() - recovered_at > RECOVERY_INTERVAL_SEC:
            # Each looks after the one in front of it, and the first after all that are running.
            ahead = host.store.queued_before(pid, FAR_BACK)
            in_the_way = ahead[:1] or host.store.unfinished_pids("running")
            leases.recover(host, set(in_the_way) - {pid})
            recovered_at = time.monotonic()
        time.sleep(RECOVERY_INTERVAL_SEC if len(ahead) == FAR_BACK else next(pause))
        custody.job = _intact(host.job(pid))


def _intact(job: Job | None) -> Job:
    if job is None or not job.workdir:  # the store's stand-in for a damaged record has none
        raise Stopped(Failure("lost", "Not started: its record was damaged. Run it again."))
    return job


def _prepare(custody: Custody) -> list[Quote]:
    custody.check_not_stopped()
    quotes = sessions.answers_of(custody.host, custody.job.request.after)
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
    turn = sessions.plan_turn(host, custody.job, retry, quotes)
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
            with suppress(Stopped):  # the hook hung, but the outcome stands
                custody.ask(plugin, "finish_job")
        except Exception as trouble:
            custody.warn(describe(trouble))
    custody.insist_on_saving(lambda: queue.admit(host.store))
    with suppress(OSError):
        os.unlink(leases.lease_path(host, custody.job.pid))
