"""Check a `run` call, store its job and see that it starts. A refusal leaves nothing behind."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from aicli_core.engine import access, holders, leases, names, prompts, queue, routing
from aicli_core.engine.context import Engine
from aicli_core.engine.sessions import can_resume
from aicli_core.model import transitions
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Failure, Refused, debug
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Access, Job, Request, Session
from aicli_core.model.updates import apply_update
from aicli_core.plugin.declarations import JobRef
from aicli_core.storage.config import Config, Snapshot
from aicli_core.storage.job_files import JobFiles
from aicli_core.system.files import write_private
from aicli_core.system.folders import project_of
from aicli_core.system.paths import folder_for


class Arguments(Struct, frozen=True, kw_only=True):
    """The arguments of `run`, as given."""

    folder: str | None
    prompt: str | None
    prompt_file: str | None
    context: str | None
    model: str | None
    effort: str | None
    session_id: str | None
    fork: bool
    system_prompt: str | None
    access: Access | None
    name: str | None
    timeout: float | None
    after: tuple[JobRef, ...]
    options: dict[str, Any]


def submit(engine: Engine, given: Arguments, inside: JobMarker | None) -> Job:
    """`inside` is the job that the call comes from, if any."""
    snapshot = engine.config.read()
    config = snapshot.usable()
    request = _request(engine, snapshot, given, inside)
    files_folder = request.folder if given.folder else "."
    prompt = prompts.whole_prompt(given.prompt, given.prompt_file, files_folder, given.context)
    prompts.check_size("system_prompt", given.system_prompt or "")
    agent = engine.agents[request.target.agent]
    program = routing.check_abilities(agent, request)
    debug(
        f"Routed to {request.target}, with access {request.access} and sandbox {request.sandbox}."
    )
    debug(f"Its program is {' '.join(program) or 'part of its plugin'}.")
    if agent.max_prompt_chars and len(prompt) > agent.max_prompt_chars:
        raise Refused(
            f"The prompt has {len(prompt):,} characters, and {agent.id} takes at most "
            f"{agent.max_prompt_chars:,}. Put the text in a file and ask the agent to read it."
        )
    job = Job(
        0,
        request,
        request.folder,
        time.time(),
        warnings=tuple(_names_from_elsewhere(engine, given, request.folder)),
        depth=_depth(config, inside, request.folder),
        ancestors=_ancestors(engine, inside),
        continues_in_place=_continues_in_place(engine, agent, request),
        max_concurrent=config.max_concurrent,
        max_log_bytes=config.max_log_bytes,
        plugins=engine.plugins.needed_by(agent.id),
    )
    for plugin in engine.plugins.implementing("check_run", agent.id):
        job = apply_update(job, plugin, engine.hooks.check_run(plugin, job))
    job = _store_and_start(engine, config, job, prompt, given.system_prompt, inside)
    debug(f"Job {job.pid} is {job.status}. Its steps go to {engine.files(job.pid).supervisor_log}.")
    return job


def _request(
    engine: Engine, snapshot: Snapshot, given: Arguments, inside: JobMarker | None
) -> Request:
    config = snapshot.config
    session_id = (given.session_id or "").strip() or None
    if session_id:
        routing.check_word("session_id", session_id)
    elif given.fork:
        raise Refused("fork needs a session_id to branch from. Give one, or leave fork out.")
    name = given.name
    if name and (name.strip().isdigit() or len(name) > 80 or not name.isprintable()):
        raise Refused("A name is printable text of up to 80 characters, and not just a number.")
    timeout = config.job_timeout_sec if given.timeout is None else given.timeout
    if not 0 <= timeout < math.inf:
        raise Refused("timeout is a number of seconds, or 0 for no deadline.")
    session = engine.store.session(session_id)
    folder = _existing_folder(given.folder, session, _caller(engine, inside))
    names.check_session(engine, session_id, session)
    target = routing.choose_target(
        engine, config, (given.model or "").strip(), given.effort, session
    )
    level = access.level_of(config, given.access, session, inside)
    chosen = bool(given.access or session or snapshot.settles_access)
    sandbox = access.sandbox_for(
        engine, engine.agents[target.agent], level, chosen=chosen, required=bool(engine.guest)
    )
    return Request(
        folder=folder,
        target=target,
        access=level,
        name=name,
        session_id=session_id,
        fork=given.fork,
        has_system_prompt=bool(given.system_prompt),
        timeout=timeout,
        after=tuple(dict.fromkeys(names.find(engine, ref, folder).pid for ref in given.after)),
        options=given.options,
        sandbox=sandbox,
    )


def _existing_folder(given: str | None, session: Session | None, caller: Job | None) -> str:
    """Unless one is given, a session goes on in its own folder."""
    wanted = given if given is not None else session.folder if session else "."
    with suppress(FileNotFoundError):  # the current folder may have been deleted
        if os.path.isdir(folder := folder_for(caller, os.path.expanduser(wanted))):
            return os.path.realpath(folder)
    whose = "The session's" if session and given is None else "The work"
    raise Refused(
        f"{whose} folder {wanted!r} does not exist or is no folder. "
        "Give the full path of the folder to work in."
    )


def _names_from_elsewhere(engine: Engine, given: Arguments, folder: str) -> Iterator[str]:
    for name in given.after:
        if not names.is_pid(name):
            other = names.find(engine, name, folder)
            if project_of(other.request.folder) != project_of(folder):
                yield (
                    f"No job is named {name!r} in this project, so this one follows job "
                    f"{other.pid} of {other.request.folder}."
                )


def _depth(config: Config, inside: JobMarker | None, folder: str) -> int:
    if inside is None:
        return 0
    if inside.depth + 1 >= config.max_depth:
        raise Refused(
            f"This call comes from job {inside.pid}, which may not start jobs: maxDepth is "
            f"{config.max_depth}. Do the work yourself."
        )
    if inside.access != "full" and not Path(folder).is_relative_to(inside.workdir):
        raise Refused(f"A job with {inside.access} access can only run jobs in {inside.workdir}.")
    return inside.depth + 1


def _continues_in_place(engine: Engine, agent: Agent, request: Request) -> bool:
    session = engine.store.session(request.session_id)
    if not request.session_id or not can_resume(agent, session, request.folder):
        return False
    if request.fork and agent.forks == "never":
        raise Refused(f"{agent.id} cannot fork a session. Leave fork out, or use another agent.")
    return not request.fork and agent.forks != "always"


def _store_and_start(
    engine: Engine,
    config: Config,
    job: Job,
    prompt: str,
    system_prompt: str | None,
    inside: JobMarker | None,
) -> Job:
    with ExitStack() as undo, ExitStack() as held_leases:
        with engine.store.transaction():
            _ancestors(engine, inside)  # again, as the caller may be being stopped by now
            job = queue.place(engine, job, config.max_queued)
            if (veto := _breaker_veto(engine, job, prompt)) is None:
                _make_folder(engine.files(job.pid), prompt, system_prompt, undo)
                start = _add(engine, job, held_leases)
        undo.pop_all()
        if veto is not None:  # raised only now, so that what the breaker recorded is kept
            raise Refused(veto)
        try:
            start()
        except OSError as error:
            failure = Failure("lost", f"It never started, as no process could be made: {error}")
            with engine.store.transaction():
                engine.store.save(transitions.finish(job, failure))
                queue.admit(engine)
            raise Refused(f"Job {job.pid} failed. {failure.message}") from error
    return job


def _add(engine: Engine, job: Job, held_leases: ExitStack) -> Callable[[], None]:
    """Store the job. Gives what starts the process that looks after it, once that is committed."""
    engine.store.add(job)
    if job.request.session_id:
        engine.store.touch_session(job.request.session_id)
    if job.status == "running":
        lease = leases.take(leases.job_lease(engine, job.pid))
        assert lease, "a new pid's lease is free"
        held_leases.enter_context(closing(lease))
        return partial(leases.start_supervisor, engine, job, lease, "first")
    holder, lease = holders.choose_holder(engine, job.pid)
    if lease:
        held_leases.enter_context(closing(lease))
    engine.queue.enqueue(job, holder)
    return partial(leases.start_holder, engine, holder, lease, "first") if lease else lambda: None


def _caller(engine: Engine, inside: JobMarker | None) -> Job | None:
    is_ours = inside and inside.state_dir == str(engine.state_dir)
    return engine.store.job(inside.pid) if inside and is_ours else None


def _ancestors(engine: Engine, inside: JobMarker | None) -> tuple[int, ...]:
    if (parent := _caller(engine, inside)) is None:
        return ()
    if parent.ended is None and engine.store.is_stopping(parent.pid):
        raise Refused(f"Job {parent.pid} is being stopped, so it cannot start another.")
    return (*parent.ancestors, parent.pid)


def _breaker_veto(engine: Engine, job: Job, prompt: str) -> str | None:
    breakers = engine.plugins.implementing("breaker_check", job.target.agent)
    vetoes = [engine.hooks.breaker_check(plugin, job, prompt) for plugin in breakers]
    return " ".join(filter(None, vetoes)) or None


def _make_folder(files: JobFiles, prompt: str, system_prompt: str | None, undo: ExitStack) -> None:
    files.folder.parent.mkdir(mode=0o700, exist_ok=True)
    files.folder.mkdir(mode=0o700)
    undo.callback(files.folder.rmdir)
    for file, text in ((files.prompt, prompt), (files.system_prompt, system_prompt)):
        if text:
            undo.callback(file.unlink, missing_ok=True)
            write_private(file, text.encode())
