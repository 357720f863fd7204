"""Check a `run` call and make its job."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aicli_core.engine import access, names, prompts, routing
from aicli_core.engine.context import Engine
from aicli_core.engine.sessions import MAX_QUOTED_JOBS, can_resume
from aicli_core.engine.storing import Draft, ancestors_of, caller_of, store_and_start
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Refused, debug
from aicli_core.model.job_marker import JobMarker
from aicli_core.model.jobs import Access, Job, Request, Session, Step, Target
from aicli_core.model.messages import Attachment
from aicli_core.model.updates import Quote, apply_update
from aicli_core.model.words import check_word
from aicli_core.plugin.declarations import JobRef, Preset
from aicli_core.storage.config import Config, Snapshot
from aicli_core.system.folders import project_of
from aicli_core.system.paths import dirs_for, folder_for


class Arguments(Struct, frozen=True, kw_only=True):
    """The arguments of `run`, as given."""

    folder: str | None
    prompt: str | None
    prompt_file: str | None
    context: Sequence[Quote]
    attachments: tuple[Attachment, ...]
    dirs: Sequence[str]
    agent_args: Sequence[str]
    pool: str | None
    model: str | None
    effort: str | None
    session_id: str | None
    fork: bool
    system_prompt: str | None
    access: Access | None
    name: str | None
    timeout: float | None
    item: str | None
    step: Step | None
    after: tuple[JobRef, ...]
    options: dict[str, Any]
    presets: dict[str, Preset] = {}


def submit(engine: Engine, given: Arguments, inside: JobMarker | None) -> Job:
    """`inside` is the job that the call comes from, if any."""
    snapshot = engine.config.read()
    config = snapshot.usable()
    job = requested_job(engine, snapshot, given, inside)
    prompt = prompts.with_context(prompt_of(given, job), given.context)
    check_length(engine, job, prompt)
    if previous := _namesake_in_session(engine, job.request):
        job = following(previous, job)
    draft = Draft(checked_by_plugins(engine, job), prompt, given.system_prompt)
    return store_and_start(engine, config, draft, inside)


def requested_job(
    engine: Engine, snapshot: Snapshot, given: Arguments, inside: JobMarker | None
) -> Job:
    request = _request(engine, snapshot, given, inside)
    prompts.check_size("system_prompt", given.system_prompt or "")
    job = new_job(engine, snapshot.config, request, inside)
    warnings = tuple(_warnings_about_after(engine, given, request.folder))
    return replace(job, warnings=warnings, item=given.item, step=given.step)


def prompt_of(given: Arguments, job: Job) -> str:
    folder = job.request.folder if given.folder else "."
    return prompts.given_prompt(given.prompt, given.prompt_file, folder)


def new_job(engine: Engine, config: Config, request: Request, inside: JobMarker | None) -> Job:
    """A job with no pid yet, if its agent can serve the request."""
    agent = engine.agents[request.target.agent]
    program = routing.check_abilities(agent, request)
    plugins = engine.plugins.needed_by(agent.id)
    if request.pool:
        engine.hooks.pool_runner()
        here = engine.plugins.local | engine.plugins.at_both_ends
        plugins = {name: plugins[name] for name in plugins if name in here}
    debug(
        f"Routed to {request.target}, with access {request.access} and sandbox {request.sandbox}."
    )
    debug(f"Its program is {' '.join(program) or 'part of its plugin'}.")
    return Job(
        0,
        request,
        request.folder,
        time.time(),
        depth=_depth(config, inside, request.folder),
        ancestors=ancestors_of(engine, inside),
        continues_in_place=_continues_in_place(engine, agent, request),
        max_concurrent=config.max_concurrent,
        max_log_bytes=config.max_log_bytes,
        plugins=plugins,
    )


def following(previous: Job, job: Job) -> Job:
    """The new job as the next in another's line, which takes its place in a batch."""
    first = previous.first or previous.pid
    return replace(
        job, previous=previous.pid, first=first, batch=previous.batch, item=previous.item
    )


def check_length(engine: Engine, job: Job, prompt: str) -> None:
    agent = engine.agents[job.target.agent]
    if agent.max_prompt_chars and len(prompt) > agent.max_prompt_chars:
        raise Refused(
            f"The prompt has {len(prompt):,} characters, and {agent.id} takes at most "
            f"{agent.max_prompt_chars:,}. Put the text in a file and ask the agent to read it."
        )


def checked_by_plugins(engine: Engine, job: Job) -> Job:
    for plugin in engine.plugins.implementing("check_run", job.target.agent):
        job = apply_update(job, plugin, engine.hooks.check_run(plugin, job))
    return job


def _namesake_in_session(engine: Engine, request: Request) -> Job | None:
    """The job that a `run` on its session, and under its name, is a follow-up of."""
    session = None if request.fork else engine.store.session(request.session_id)
    last = engine.store.job(session.pid) if session and request.name else None
    if last and (last.request.name, last.request.folder) == (request.name, request.folder):
        return last
    return None


def _request(
    engine: Engine, snapshot: Snapshot, given: Arguments, inside: JobMarker | None
) -> Request:
    config = snapshot.config
    session_id = (given.session_id or "").strip() or None
    if session_id:
        check_word("session_id", session_id)
    elif given.fork:
        raise Refused("fork needs a session_id to branch from. Give one, or leave fork out.")
    name = given.name
    if name and (name.strip().isdigit() or len(name) > 80 or not name.isprintable()):
        raise Refused("A name is printable text of up to 80 characters, and not just a number.")
    timeout = config.job_timeout_sec if given.timeout is None else given.timeout
    if not 0 <= timeout < math.inf:
        raise Refused("timeout is a number of seconds, or 0 for no deadline.")
    session = engine.store.session(session_id)
    folder = existing_folder(given.folder, session, caller_of(engine, inside))
    names.check_session(engine, session_id, session)
    target = _target(engine, config, given, session)
    level = access.level_of(config, given.access, session, inside)
    chosen = bool(given.access or session or snapshot.settles_access)
    sandbox = (
        None
        if given.pool
        else access.sandbox_for(
            engine, engine.agents[target.agent], level, chosen=chosen, required=bool(engine.guest)
        )
    )
    after = {it.pid: it.is_batch for it in _followed(engine, given, folder)}
    return Request(
        folder=folder,
        target=target,
        access=level,
        name=name,
        session_id=session_id,
        fork=given.fork,
        has_system_prompt=bool(given.system_prompt),
        timeout=timeout,
        after=tuple(pid for pid in after if not after[pid]),
        after_batches=tuple(pid for pid in after if after[pid]),
        options=given.options,
        sandbox=sandbox,
        presets=tuple(given.presets),
        defaults=tuple(name for name, preset in given.presets.items() if preset.is_default),
        attachments=given.attachments,
        dirs=_dirs(given.dirs, folder, level, inside, caller_of(engine, inside)),
        agent_args=tuple(given.agent_args),
        pool=given.pool,
    )


def _target(engine: Engine, config: Config, given: Arguments, session: Session | None) -> Target:
    """A preset effort is dropped for an agent that lacks it, so that a preset spans agents."""
    model, effort = (given.model or "").strip(), given.effort
    if effort and "reasoning_effort" in given.presets:
        target, effort = routing.choose_target(engine, config, model, None, session), effort.lower()
        is_known = any(effort in agent.efforts for agent in engine.agents.values())
        if is_known and effort not in routing.efforts_of(engine, target):
            return target
    return routing.choose_target(engine, config, model, effort, session)


def _dirs(
    given: Sequence[str], folder: str, level: Access, inside: JobMarker | None, caller: Job | None
) -> tuple[str, ...]:
    """Those within the job's own folder are left out."""
    if given and level == "read-only":
        raise Refused("dirs are folders to write in. Leave them out, or give access 'workspace'.")
    dirs = []
    for path in dict.fromkeys(os.path.realpath(folder_for(caller, each)) for each in given):
        if not os.path.isdir(path):
            raise Refused(f"{path}, in dirs, does not exist or is no folder. Make it first.")
        if Path(path).is_relative_to(folder):
            continue
        # Not even their subfolders, which the calling job could swap for links.
        allowed = (caller.workdir, *dirs_for(caller)) if caller else ()
        if inside and inside.access != "full" and path not in allowed:
            raise Refused(f"A job with {inside.access} access can pass on only its own dirs.")
        dirs.append(path)
    return tuple(dirs)


def existing_folder(given: str | None, session: Session | None, caller: Job | None) -> str:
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


class _Followed(Struct, frozen=True):
    """One entry of `after`. For a batch, `job` is any of its jobs."""

    ref: JobRef
    pid: int
    job: Job

    @property
    def is_batch(self) -> bool:
        return self.pid != self.job.pid


def _followed(engine: Engine, given: Arguments, folder: str) -> Iterator[_Followed]:
    for ref in given.after:
        pid = names.pid_of(engine, ref, folder)
        if (job := engine.store.job(pid) or engine.store.job_in(pid)) is None:
            raise names.not_found(pid)
        yield _Followed(ref, pid, job)


def _warnings_about_after(engine: Engine, given: Arguments, folder: str) -> Iterator[str]:
    for other in _followed(engine, given, folder):
        theirs, batch = other.job.request.folder, other.job.batch
        if not names.is_pid(other.ref) and project_of(theirs) != project_of(folder):
            yield (
                f"No job is named {other.ref!r} in this project, so this one follows job "
                f"{other.pid} of {theirs}."
            )
        if other.is_batch and batch and batch.size > MAX_QUOTED_JOBS:
            yield (
                f"A prompt has room for {MAX_QUOTED_JOBS} of the {batch.size:,} jobs of batch "
                f"{other.pid}. The agent is told how to read the rest."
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
