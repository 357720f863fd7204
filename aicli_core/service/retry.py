"""`retry`: choose the failed jobs, and start a new one in the place of each."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.engine import follow_ups, leases, names, routing, submit
from aicli_core.engine.bulk import store_and_start_all
from aicli_core.engine.context import Engine
from aicli_core.engine.storing import Draft, caller_of
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Job, Target
from aicli_core.model.replies import Kept, Retried
from aicli_core.model.text import name_some
from aicli_core.plugin.declarations import JobRef
from aicli_core.service import waiting
from aicli_core.service.waiting import Caller
from aicli_core.storage import joblog
from aicli_core.storage.inbox import Inbox
from aicli_core.system import process_tree
from aicli_core.system.folders import project_of

_PATIENCE_SEC = 30  # for the next job that has lost its processes to be ended
_MOST_LISTED = 500  # in a reply whose size is limited


class Changes(msgspec.Struct, frozen=True):
    """What the caller wants otherwise this time. Dependents stay as they were."""

    model: str | None = None
    options: dict[str, Any] = {}


class Retrying:
    """One call. `is_own` says whether the job that it comes from started another."""

    def __init__(
        self,
        engine: Engine,
        inside: JobMarker | None,
        caller: Caller,
        is_own: Callable[[Job], bool],
        *,
        force: bool,
    ) -> None:
        self._engine, self._store = engine, engine.store
        self._config = engine.config.read().usable()
        self._inside, self._caller, self._force = inside, caller, force
        self._may_retry = is_own if inside and inside.access != "full" else lambda _: True
        self._drafts: dict[int, Draft] = {}  # by the pid of the job that each replaces
        self._replaced: set[int] = set()  # their lines, by the first job, and their batches
        self._skipped: list[Kept] = []
        self._checked: dict[bytes, Job] = {}

    def retry(
        self, refs: Sequence[JobRef], folder: str | None, changes: Changes, *, lost: bool
    ) -> Retried:
        if bool(refs) == lost:
            raise Refused("Give the jobs to retry, or lost for all the lost ones, but not both.")
        if lost and not folder:
            raise Refused("lost needs workFolder, the full path of the repository.")
        if changes.model:
            routing.route(self._engine, self._config, changes.model)  # refuses an unknown one
        pids = [names.pid_of(self._engine, ref, folder) for ref in refs]
        _await_abandoned(self._engine, self._caller)
        named = {job.pid: job for job in map(self._named, pids) if job}
        others = list(self._lost_in(folder) if lost and folder else self._failures_of(pids))
        chosen = named | {job.pid: job for job in others if self._is_wanted(job)}
        dependents = {job.pid: job for job in self._dependents() if self._is_wanted(job)}
        # A job waits only for older ones, so in this order it comes after those that it follows.
        for job in sorted((dependents | chosen).values(), key=_line_of):
            if job.pid in chosen or self._follows_replaced(job):
                self._add(
                    job, changes if job.pid in chosen else Changes(), is_named=job.pid in named
                )
        reply = self._start()
        if lost and not reply["count"]:
            reply["message"] += self._about_other_projects()
        elif not lost:
            reply["message"] += _about_killed([it for it in others if it.pid not in chosen])
        return reply

    def _named(self, pid: int) -> Job | None:
        """None for a batch."""
        member = self._store.job_in(pid)
        job = member or names.find(self._engine, pid, None)
        if not self._may_retry(job):
            raise Refused(f"This job may retry only the jobs that it started, and not {pid}.")
        if member:
            return None
        if self._store.is_superseded(pid):
            newest = self._store.line(_line_of(job))[-1]
            fix = f"See job {newest}." if newest > pid else "To do it once more, use `run`."
            raise Refused(f"Job {pid} has already been retried or followed up. {fix}")
        if job.error is None:
            raise Refused(f"Job {pid} is {job.status}. Only a job that has failed can be retried.")
        return job

    def _failures_of(self, batches: Sequence[int]) -> Iterator[Job]:
        for batch in batches:
            jobs = self._store.each_job(self._store.batch_pids(batch))
            yield from (job for job in jobs if job.error)

    def _lost_in(self, folder: str) -> Iterator[Job]:
        project = cache(project_of)
        caller = caller_of(self._engine, self._inside)
        here = project(submit.existing_folder(folder, None, caller))
        return (job for job in self._lost() if project(job.request.folder) == here)

    def _lost(self) -> Iterator[Job]:
        kinds = ("lost", "killed")  # the latter at a shutdown
        return (job for job in self._store.failures() if job.error and job.error.kind in kinds)

    def _about_other_projects(self) -> str:
        folders = {job.request.folder for job in self._lost() if self._is_wanted(job)}
        projects = sorted({str(project_of(folder)) for folder in folders})
        return f" Lost jobs are in {name_some(projects)}: retry them there." if projects else ""

    def _dependents(self) -> Iterator[Job]:
        return (it for it in self._store.failures() if it.error and it.error.kind == "dependency")

    def _is_wanted(self, job: Job) -> bool:
        """For a job that was not named itself."""
        if job.error is None or job.settled or not self._may_retry(job):
            return False
        return job.error.kind != "killed" or not self._was_asked_to_stop(job)

    def _was_asked_to_stop(self, job: Job) -> bool:
        return self._store.is_stopping(job.pid) or self._engine.files(job.pid).stop_request.exists()

    def _follows_replaced(self, job: Job) -> bool:
        lines = map(_line_of, self._store.jobs(job.request.after))
        return not self._replaced.isdisjoint([*lines, *job.request.after_batches])

    def _add(self, job: Job, changes: Changes, *, is_named: bool) -> None:
        try:
            if not is_named and (starters := self._drafts.keys() & set(job.ancestors)):
                raise Refused(f"It is left to the retry of job {max(starters)}, which started it.")
            self._drafts[job.pid] = self._draft(job, changes)
        except Refused as error:
            if is_named:
                raise Refused(f"Job {job.pid} cannot be retried. {error}") from None
            self._skipped.append({"pid": job.pid, "reason": str(error)})
        else:
            self._replaced |= {_line_of(job), job.batch.pid} if job.batch else {_line_of(job)}

    def _draft(self, previous: Job, changes: Changes) -> Draft:
        if not (prompt := joblog.read_prompt(self._engine.files(previous.pid))):
            raise Refused("Its prompt is gone. Use `run`.")
        taken = Inbox(self._engine.files(previous.pid)).taken(previous)
        prompt = "\n\n".join([prompt, *(message.text for message in taken)])
        if previous.may_still_run and not self._force:
            raise Refused("Its worker may still be running it. Make sure it is not, and add force.")
        previous = self._with_current_after(previous)
        # The jobs of a batch that never left the queue are alike, and there may be thousands.
        if previous.started or previous.previous:
            job = self._next_job(previous, changes)
        else:
            key = msgspec.json.encode(
                [previous.request, previous.batch, previous.ancestors, changes]
            )
            job = self._checked[key] = self._checked.get(key) or self._next_job(previous, changes)
        submit.check_length(self._engine, job, prompt)
        system_prompt = follow_ups.system_prompt_of(self._engine, previous)
        return Draft(submit.following(previous, job), prompt, system_prompt)

    def _next_job(self, previous: Job, changes: Changes) -> Job:
        target = self._target(previous, changes.model)
        options = previous.request.options | changes.options
        request = replace(previous.request, target=target, options=options)
        job = follow_ups.next_job(self._engine, self._config, previous, request, self._inside)
        job = replace(job, is_retry=True, step=previous.step)
        return submit.checked_by_plugins(self._engine, job)

    def _target(self, job: Job, model: str | None) -> Target:
        """One that ran out of models to fall back on begins with the first again."""
        if model:
            return routing.route_substitute(self._engine, model, job.request)
        is_out = job.error and job.error.kind in ("rate_limit", "auth")
        return job.request.target if is_out else job.target

    def _with_current_after(self, job: Job) -> Job:
        """A job that it follows may have been retried, or cleaned up."""
        request, after = job.request, []
        if not (request.after or request.after_batches):
            return job
        batches = tuple(filter(self._store.job_in, request.after_batches))
        found = self._store.jobs(request.after)
        if not job.attempts and (len(found), batches) != (
            len(request.after),
            request.after_batches,
        ):
            raise Refused("A job that it follows has been cleaned up. Use `run`.")
        for other in found:
            if other.batch and other.batch.pid in batches:
                continue
            if other.error:
                other = self._store.job(self._store.line(_line_of(other))[-1]) or other
            if other.error and other.pid not in self._drafts:
                raise Refused(f"It follows job {other.pid}, which failed. Retry that one.")
            after.append(other.pid)
        return replace(job, request=replace(request, after=tuple(after), after_batches=batches))

    def _start(self) -> Retried:
        drafts, skipped = list(self._drafts.values()), self._skipped
        if skipped and not drafts:
            raise Refused(f"Job {skipped[0]['pid']} cannot be retried. {skipped[0]['reason']}")
        jobs = (
            store_and_start_all(self._engine, self._config, drafts, self._inside) if drafts else []
        )
        message = f"Started {len(jobs):,} job(s) again" if jobs else "There is nothing to retry"
        most = _MOST_LISTED if self._caller.reply_bytes else None
        return {
            "count": len(jobs),
            "pids": [job.pid for job in jobs][:most],
            "message": message + (f"; skipped {len(skipped):,}." if skipped else "."),
            "skipped": skipped,
        }


def _about_killed(left_out: list[Job]) -> str:
    if not (pids := [str(job.pid) for job in left_out if not job.settled]):
        return ""
    return f" Jobs that you killed are retried only by their pids: {name_some(pids)}."


def _line_of(job: Job) -> int:
    return job.first or job.pid


def _await_abandoned(engine: Engine, caller: Caller) -> None:
    """After a reboot, jobs count as unfinished until their successors have ended them."""
    while True:
        leases.recover(engine)
        ending = [job.pid for job in engine.store.unfinished(0) if _is_abandoned(engine, job)]
        for holder in engine.queue.holders():
            ending += engine.queue.never_starting(holder, -1)
        if not ending:
            return
        waiting.await_jobs(engine, ending, _PATIENCE_SEC, False, caller.on_wait)
        if engine.store.unfinished_among(ending) == set(ending):
            return


def _is_abandoned(engine: Engine, job: Job) -> bool:
    agent = job.attempts[-1].process if job.attempts else None
    is_at_work = job.request.pool or (agent and process_tree.is_alive(agent))
    return os.path.exists(engine.files(job.pid).taken_over) and not is_at_work
