"""Store a new job and see that it starts. A refusal leaves nothing behind."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial

from msgspec import Struct

from aicli_core.engine import holders, leases, queue
from aicli_core.engine.context import Engine
from aicli_core.model import transitions
from aicli_core.model.errors import Failure, Refused, debug
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Job
from aicli_core.storage.config import Config
from aicli_core.storage.job_files import JobFiles
from aicli_core.system.files import remove_new_folder, write_private


class Draft(Struct, frozen=True):
    """A job that has passed every check, and has no pid yet."""

    job: Job
    prompt: str
    system_prompt: str | None


def store_and_start(
    engine: Engine,
    config: Config,
    draft: Draft,
    inside: JobMarker | None,
    check: Callable[[], None] = lambda: None,
) -> Job:
    """`check` runs in the transaction that stores the job, and may raise to keep it out."""
    counted = not (draft.job.step and draft.job.step.first)  # all the steps are one start
    with ExitStack() as undo, ExitStack() as held_leases:
        with engine.store.transaction():
            check()
            ancestors_of(engine, inside)  # again, as the caller may be being stopped by now
            job = queue.place(engine, draft.job, config.max_queued)
            if (veto := breaker_veto(engine, job, draft.prompt) if counted else None) is None:
                engine.jobs_dir.mkdir(mode=0o700, exist_ok=True)
                make_folder(engine.files(job.pid), draft, undo)
                start = _add(engine, job, held_leases)
        undo.pop_all()
        if veto is not None:  # raised only now, so that what the breaker recorded is kept
            raise Refused(veto)
        start_or_fail(engine, start, [job])
    debug(f"Job {job.pid} is {job.status}. Its steps go to {engine.files(job.pid).supervisor_log}.")
    return job


def start_or_fail(engine: Engine, start: Callable[[], None], jobs: Iterable[Job]) -> None:
    try:
        start()
    except OSError as error:
        failure = Failure("lost", f"It never started, as no process could be made: {error}")
        with engine.store.transaction():
            for job in jobs:
                engine.store.save(transitions.finish(job, failure))
            queue.admit(engine)
        raise Refused(f"Job {job.pid} failed. {failure.message}") from error


def _add(engine: Engine, job: Job, held_leases: ExitStack) -> Callable[[], None]:
    """Store the job. Gives what starts the process that looks after it, once that is committed."""
    if job.request.session_id:
        engine.store.touch_session(job.request.session_id)
    if job.status == "running":
        engine.store.add(job)
        lease = leases.take(leases.job_lease(engine, job.pid))
        assert lease, "a new pid's lease is free"
        held_leases.enter_context(closing(lease))
        return partial(leases.start_supervisor, engine, job, lease, "first")
    holder, start = holder_for(engine, job.pid, held_leases)
    engine.queue.enqueue(job, holder)
    if job.request.after_batches:
        queue.admit(engine)
    return start


def holder_for(engine: Engine, pid: int, held_leases: ExitStack) -> tuple[int, Callable[[], None]]:
    """The holder for this caller's jobs, and what starts it if it is new."""
    holder, lease = holders.choose_holder(engine, pid)
    if lease is None:
        return holder, lambda: None
    held_leases.enter_context(closing(lease))
    return holder, partial(leases.start_holder, engine, holder, lease, "first")


def caller_of(engine: Engine, inside: JobMarker | None) -> Job | None:
    is_ours = inside and inside.state_dir == str(engine.state_dir)
    return engine.store.job(inside.pid) if inside and is_ours else None


def ancestors_of(engine: Engine, inside: JobMarker | None) -> tuple[int, ...]:
    if (parent := caller_of(engine, inside)) is None:
        return ()
    if parent.ended is None and engine.store.is_stopping(parent.pid):
        raise Refused(f"Job {parent.pid} is being stopped, so it cannot start another.")
    return (*parent.ancestors, parent.pid)


def breaker_veto(engine: Engine, job: Job, prompt: str) -> str | None:
    breakers = engine.plugins.implementing("breaker_check", job.target.agent)
    vetoes = [engine.hooks.breaker_check(plugin, job, prompt) for plugin in breakers]
    return " ".join(filter(None, vetoes)) or None


def make_folder(files: JobFiles, draft: Draft, undo: ExitStack) -> None:
    os.mkdir(files.folder, 0o700)
    undo.callback(remove_new_folder, files.folder)
    write_private(files.prompt, draft.prompt.encode())
    if draft.system_prompt:
        write_private(files.system_prompt, draft.system_prompt.encode())
