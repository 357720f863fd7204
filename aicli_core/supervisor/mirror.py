"""Follow a job that runs on a pool, keeping its record here like the worker's.

The worker makes the attempts, runs the checks and holds the job to its deadline. So a successor
needs no environment, and carries on just as the first supervisor would have.
"""

import sys
from collections.abc import Sequence

from msgspec.structs import replace

from aicli_core.engine import sessions
from aicli_core.engine.quoting import quote
from aicli_core.model import transitions
from aicli_core.model.errors import Failure, Refused
from aicli_core.model.jobs import Attempt, Checkpoint, Job
from aicli_core.model.pools import Progress, RemoteJob
from aicli_core.model.text import one_line
from aicli_core.model.updates import Quote, add_warnings
from aicli_core.model.words import check_word
from aicli_core.plugin import reserved
from aicli_core.storage import joblog
from aicli_core.supervisor.clock import nap, pauses
from aicli_core.supervisor.meter import review_usage
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.stopping import TERMINATED, Stopper


def run_on_pool(record: JobRecord, stopper: Stopper, quotes: Sequence[Quote]) -> Failure | None:
    hooks = record.engine.load_plugins()
    plugin = hooks.pool_runner()
    prompt = quote(quotes, sessions.MAX_QUOTED_CHARS) + joblog.read_prompt(record.files)
    options = hooks.options_for_worker(record.job.request.options)
    remote = stopper.call(hooks.run_on_pool, plugin, record.job, prompt, options)
    try:
        error = _follow(record, stopper, plugin, remote)
    except Exception:
        hooks.release_remote(plugin, remote)
        raise
    hooks.release_remote(plugin, remote)
    return error


def _follow(record: JobRecord, stopper: Stopper, plugin: str, remote: RemoteJob) -> Failure | None:
    poll, pause, stopped = record.engine.hooks.poll_remote, pauses(), None
    while True:
        stopped = stopped or stopper.reason(stopper.log_size())
        if stopped is TERMINATED and record.job.attempts:
            record.log("Leaving at a shutdown. The job goes on, and a later call follows it.")
            sys.exit()
        before, messages = record.job, record.inbox.waiting(record.job)
        progress = stopper.call(poll, plugin, remote, before, messages, bool(stopped))
        _take(record, plugin, progress)
        over = review_usage(record, stopper)
        if not (stopped or progress.ended) and _is_spending(record.job):
            stopped = over
        if record.job != before or progress.ended:
            record.insist_on_saving(lambda: _record_session(record))
            pause = pauses()
        if progress.ended:
            return _outcome(record.job, progress, stopped)
        nap(next(pause))


def _is_spending(job: Job) -> bool:
    """Once its agent has given an outcome, it is left to finish."""
    return not (job.attempts and job.attempts[-1].outcome)


def _take(record: JobRecord, plugin: str, progress: Progress) -> None:
    record.apply(plugin, progress.update)
    if progress.record:
        record.job = _merged(record.job, record.secrets.redact_data(progress.record))
    if progress.activity and record.job.last_activity != one_line(progress.activity):
        record.log(progress.activity)
        record.job = replace(record.job, last_activity=one_line(progress.activity))
    record.job = replace(record.job, may_still_run=progress.may_still_run)


def _merged(job: Job, theirs: Job) -> Job:
    """Only what describes the work is taken, and nothing that names a process or a path here."""
    attempts = [_checked(job, attempt) for attempt in theirs.attempts]
    for number, (attempt, ours) in enumerate(zip(attempts, job.attempts, strict=False)):
        if attempt.usage == replace(ours.usage, estimated_usd=attempt.usage.estimated_usd):
            attempts[number] = replace(attempt, usage=ours.usage)  # as it was priced here
    result = _not_ours(job, theirs.result, reserved.RESULT_KEYS)
    return replace(
        transitions.mirror(job, tuple(attempts)),
        warnings=add_warnings(job.warnings, theirs.warnings),
        passed_check=theirs.passed_check,
        last_activity=one_line(theirs.last_activity),
        events_size=theirs.events_size,
        inbox_closed=theirs.inbox_closed,
        result=job.result | result,
        output=job.output | _not_ours(job, theirs.output, reserved.OUTPUT_KEYS),
    )


def _not_ours(job: Job, values: dict[str, object], cores: frozenset[str]) -> dict[str, object]:
    return {key: it for key, it in values.items() if key not in cores and key not in job.key_owners}


def _checked(job: Job, attempt: Attempt) -> Attempt:
    target, asked = attempt.target, job.request.target
    for word in (target.agent, target.model, target.effort, attempt.session_id):
        if word is not None:  # any of them may end up in the command of a follow-up
            check_word("name from the worker", word)
    if (
        min(attempt.answer_start, attempt.answer_chars, attempt.stdout_start, attempt.stderr_start)
        < 0
    ):
        raise Refused("The worker's record of the job is damaged. Run it again.")
    if (target.agent, target.model) == (asked.agent, asked.model):
        target = replace(target, name=asked.name)
    return replace(attempt, target=target, process=None, relay=None, checkpoint=Checkpoint())


def _record_session(record: JobRecord) -> None:
    """A worker may not overwrite the record of a session that is not its pool's."""
    known = record.engine.store.session(record.job.session_id)
    if record.job.session_id and (known is None or known.pool == record.job.request.pool):
        sessions.record_session(record.engine, record.job)


def _outcome(job: Job, progress: Progress, stopped: Failure | None) -> Failure | None:
    if stopped or progress.error:
        return stopped or progress.error
    if transitions.phase_of(job) is not transitions.Phase.REVIEWING:
        return Failure("lost", "The worker called the job completed, but showed no finished turn.")
    return None
