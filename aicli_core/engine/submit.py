"""Check a `run` call, store its job and start its supervisor. A refusal leaves nothing behind."""

import math
import os
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aicli_core.engine import leases, queue, routing
from aicli_core.engine.host import Host
from aicli_core.engine.sessions import can_resume
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Failure, Refused
from aicli_core.model.jobs import ACCESS_LEVELS, Access, Job, Request, Session
from aicli_core.model.updates import apply_update
from aicli_core.storage.config import Config
from aicli_core.system.files import write_private
from aicli_core.system.job_marker import Mark

MAX_PROMPT_BYTES = 8 * 1024**2


class Order(Struct, frozen=True):
    """The arguments of `run`, as given."""

    folder: str
    prompt: str | None
    prompt_file: str | None
    model: str | None
    effort: str | None
    session_id: str | None
    fork: bool
    system_prompt: str | None
    access: Access | None
    name: str | None
    timeout: float | None
    after: tuple[int, ...]
    options: dict[str, Any]


def submit(host: Host, order: Order, inside: Mark | None) -> Job:
    config = host.config.read().usable()
    folder = existing_folder(order.folder)
    prompt = _prompt(order, folder)
    request = _request(host, config, order, folder, inside)
    agent = host.agents[request.target.agent]
    routing.check_abilities(agent, request)
    if agent.max_prompt_chars and len(prompt) > agent.max_prompt_chars:
        raise Refused(
            f"The prompt has {len(prompt):,} characters, and {agent.id} takes at most "
            f"{agent.max_prompt_chars:,}. Put the text in a file and ask the agent to read it."
        )
    job = Job(
        0,
        request,
        folder,
        time.time(),
        depth=_depth(config, inside, folder),
        continues_in_place=_continues_in_place(host, agent, request),
        max_concurrent=config.max_concurrent,
        max_log_bytes=config.max_log_bytes,
        plugins=host.plugins.needed_by(agent.id),
    )
    for plugin in host.plugins.implementing("check_run", agent.id):
        if update := host.plugins.call(plugin, "check_run", job=job, host=host):
            job = apply_update(job, plugin, update)
    return _start(host, config, job, prompt, order.system_prompt, inside)


def existing_folder(given: str) -> str:
    folder = os.path.expanduser(given)
    with suppress(FileNotFoundError):  # the current folder may have been deleted
        if os.path.isdir(folder):
            return os.path.realpath(folder)
    raise Refused(f"The work folder {given!r} does not exist or is no folder. Give its full path.")


def _prompt(order: Order, folder: str) -> str:
    given = [text for text in (order.prompt, order.prompt_file) if text and not text.isspace()]
    if len(given) != 1:
        cause = "Both prompt and prompt_file were given" if given else "There is no prompt"
        raise Refused(f"{cause}. Give exactly one of prompt and prompt_file.")
    [prompt] = given
    if prompt is not order.prompt:
        prompt = _read_prompt_file(Path(folder, os.path.expanduser(prompt)))
    _check_size("prompt", prompt)
    _check_size("system_prompt", order.system_prompt or "")
    return prompt


def _read_prompt_file(path: Path) -> str:
    if not os.path.isfile(path):
        raise Refused(f"The prompt file {path} does not exist. Give a path from the work folder.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            prompt = file.read(MAX_PROMPT_BYTES + 1)
    except UnicodeDecodeError:
        raise Refused(f"The prompt file {path} is not UTF-8 text. Save it as UTF-8.") from None
    if not prompt.strip():
        raise Refused(f"The prompt file {path} is empty. Write the task in it.")
    return prompt


def _check_size(what: str, text: str) -> None:
    if len(text) > MAX_PROMPT_BYTES or len(text.encode()) > MAX_PROMPT_BYTES:
        raise Refused(f"The {what} is over 8 MiB. Put it in a file and ask the agent to read it.")


def _request(host: Host, config: Config, order: Order, folder: str, inside: Mark | None) -> Request:
    session_id = (order.session_id or "").strip() or None
    if session_id:
        routing.check_word("session_id", session_id)
    elif order.fork:
        raise Refused("fork needs a session_id to branch from. Give one, or leave fork out.")
    name = order.name
    if name and (name.strip().isdigit() or len(name) > 80 or not name.isprintable()):
        raise Refused("A name is printable text of up to 80 characters, and not just a number.")
    timeout = config.job_timeout_sec if order.timeout is None else order.timeout
    if not 0 <= timeout < math.inf:
        raise Refused("timeout is a number of seconds, or 0 for no deadline.")
    session = host.session(session_id)
    return Request(
        folder,
        routing.choose_target(host, config, (order.model or "").strip(), order.effort, session),
        _access(config, order.access, session, inside),
        name,
        session_id,
        order.fork,
        bool(order.system_prompt),
        timeout,
        order.after,
        order.options,
    )


def _access(
    config: Config, wanted: Access | None, session: Session | None, inside: Mark | None
) -> Access:
    rank = ACCESS_LEVELS.index
    ceiling = min(config.max_access, inside.access if inside else "full", key=rank)
    if wanted is None:
        return min(ceiling, session.access if session else "full", key=rank)
    if wanted not in ACCESS_LEVELS:
        raise Refused(f"Unknown access {wanted!r}. Use one of: {', '.join(ACCESS_LEVELS)}.")
    if rank(wanted) > rank(ceiling):
        source = "maxAccess in config.json" if ceiling == config.max_access else "the calling job"
        raise Refused(f"Access {wanted!r} is more than {source} allows. Ask for {ceiling!r}.")
    return wanted


def _depth(config: Config, inside: Mark | None, folder: str) -> int:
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


def _continues_in_place(host: Host, agent: Agent, request: Request) -> bool:
    if not request.session_id or not can_resume(
        agent, host.session(request.session_id), request.folder
    ):
        return False
    if request.fork and agent.forks == "never":
        raise Refused(f"{agent.id} cannot fork a session. Leave fork out, or use another agent.")
    return not request.fork and agent.forks != "always"


def _start(
    host: Host,
    config: Config,
    job: Job,
    prompt: str,
    system_prompt: str | None,
    inside: Mark | None,
) -> Job:
    with ExitStack() as undo, ExitStack() as stack:
        with host.transaction():
            job = _placed(host, config, job, inside)
            veto = _breaker_veto(host, job, prompt)
            if veto is None:
                _make_folder(host, job, prompt, system_prompt, undo)
                lease = leases.take_lease(host, job.pid)
                assert lease, "a new pid's lease is free"
                stack.enter_context(closing(lease))
                host.store.add(job)
                if job.request.session_id:
                    host.store.touch_session(job.request.session_id)
        undo.pop_all()
        if veto is not None:  # raised only now, so that what the breaker recorded is kept
            raise Refused(veto)
        assert lease
        try:
            leases.start_supervisor(host, job, lease, successor=False)
        except OSError as error:
            failure = Failure("lost", f"Its supervisor could not be started: {error}")
            with host.transaction():
                host.store.save(replace(job, status="failed", error=failure, ended=time.time()))
                queue.admit(host.store)
            raise Refused(f"Job {job.pid} failed. {failure.message}") from error
    return job


def _placed(host: Host, config: Config, job: Job, inside: Mark | None) -> Job:
    """The job with its pid, its ancestors and its place in the queue."""
    store, request = host.store, job.request
    ancestors: tuple[int, ...] = ()
    if inside and inside.state_dir == str(host.state_dir) and (parent := host.job(inside.pid)):
        if parent.ended is None and store.is_stopping(parent.pid):
            raise Refused(f"Job {parent.pid} is being stopped, so it cannot start another.")
        ancestors = (*parent.ancestors, parent.pid)
    if gone := set(request.after) - store.statuses(request.after).keys():
        raise Refused(f"Job {min(gone)} has just been cleaned up. Leave it out of `after`.")
    others = store.unfinished()
    writers = queue.writers_of(request.session_id, others) if request.session_id else []
    if not job.continues_in_place:
        writers = [pid for pid in writers if pid not in ancestors]
    waits_for = tuple(dict.fromkeys([*request.after, *writers]))
    if held_up := queue.held_up_by(ancestors, others).intersection(waits_for):
        raise Refused(
            f"This job would wait for job {min(held_up)}, which is or waits for a job that this "
            "call comes from. Leave that job out of `after`, or fork the session."
        )
    pid = store.next_pid()
    while host.files(pid).folder.exists():  # left by a crash, or by a store that was deleted
        pid += 1
    job = replace(job, pid=pid, ancestors=ancestors, waits_for=waits_for)
    if job in queue.startable(store, [*others, job]):
        return replace(job, status="running", started=time.time())
    if sum(other.status == "queued" for other in others) >= config.max_queued:
        raise Refused(
            f"The queue is full: maxQueued is {config.max_queued}. Wait for jobs, or kill some."
        )
    return job


def _breaker_veto(host: Host, job: Job, prompt: str) -> str | None:
    plugins = host.plugins
    vetoes = [
        plugins.call(plugin, "breaker_check", job=job, prompt=prompt, host=host)
        for plugin in plugins.implementing("breaker_check", job.target.agent)
    ]
    return " ".join(filter(None, vetoes)) or None


def _remove_folder(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def _make_folder(
    host: Host, job: Job, prompt: str, system_prompt: str | None, undo: ExitStack
) -> None:
    files = host.files(job.pid)
    files.folder.parent.mkdir(mode=0o700, exist_ok=True)
    files.folder.mkdir(mode=0o700)
    undo.callback(_remove_folder, files.folder)
    write_private(files.prompt, prompt.encode())
    if system_prompt:
        write_private(files.system_prompt, system_prompt.encode())
