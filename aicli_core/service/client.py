"""The operations: the Python API, from which the MCP tools and CLI commands are derived.

An operation imports what only it needs, so that one command does not pay for the others.
"""

from __future__ import annotations  # a command evaluates only those of its own operation

import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from aicli_core.engine import leases, names
from aicli_core.engine.host import LocalHost, engine_of
from aicli_core.model.errors import Refused
from aicli_core.model.job_marker import VARIABLE, JobMarker
from aicli_core.model.jobs import Access, Batch, Job, Status, Step
from aicli_core.model.replies import Cleaned, Killed, Peek, Result, Retried, Row
from aicli_core.model.text import iso_time
from aicli_core.plugin.declarations import (
    Arg,
    JobRef,
    Operation,
    Option,
    Preset,
    as_list,
    convert_arguments,
    operation,
    operation_of,
)
from aicli_core.service import paging, results, waiting
from aicli_core.service.waiting import Caller

if TYPE_CHECKING:
    from aicli_core.engine.submit import Arguments
    from aicli_core.model.messages import Attachment, InboxMessage
    from aicli_core.model.reports import Doctor, Models, PluginRow
    from aicli_core.model.updates import Quote
    from aicli_core.plugin.controls import JobControl

MAX_WAITED_JOBS = 300
KILL_TIMEOUT_SEC = 45
_UNRECORDED_KILL_SEC = 4  # a little over the time between TERM and KILL

_Pid = Annotated[JobRef, Arg(positional=True)]
_Pids = Annotated[Sequence[JobRef], Arg(positional=True)]
_Verbose = Annotated[bool, Arg("Add the prompt, tool calls and log folder.")]


class Client:
    """Hands work to agents, and reads what became of it. Threads may share one.

    Every client with the same `host` folders sees the same jobs. A call that is not carried out
    raises Refused. A job that fails raises nothing: its result has an `error`.
    """

    def __init__(self, host: LocalHost | None = None, caller: Caller | None = None) -> None:
        self.host = host or LocalHost()
        self.caller = caller or Caller()
        self._engine = engine_of(self.host)

    @operation("run", destructive=True, open_world=True, for_sandboxed=True)
    def run(
        self,
        prompt: Annotated[
            str | None, Arg("The task. Give this or prompt_file.", cli_help="The same as PROMPT.")
        ] = None,
        *,
        work_folder: Annotated[
            str | os.PathLike[str] | None,
            Arg(
                "Full path of the folder to work in.",
                "workFolder",
                ("--cwd",),
                mcp_required=True,
                cli_help="Folder to work in. Default: the session's, else this one.",
            ),
        ] = None,
        prompt_file: Annotated[str | None, Arg("UTF-8 file, absolute or in that folder.")] = None,
        model: Annotated[
            str | None, Arg("A name or alias from `models`, or AGENT:MODEL.", names_a_model=True)
        ] = None,
        reasoning_effort: Annotated[str | None, Arg("Such as low or high; see `models`.")] = None,
        session_id: Annotated[
            str | None, Arg("Continue a session. Another agent's model gets it handed off.")
        ] = None,
        fork: Annotated[
            bool,
            Arg(
                "Branch from session_id, leaving it as it is.",
                cli_help="Branch from --session-id, leaving it as it is.",
            ),
        ] = False,
        system_prompt: Annotated[str | None, Arg("Added to the agent's own.")] = None,
        access: Annotated[
            Access | None,
            Arg(
                "Default workspace: a sandboxed shell that writes only in the folder, not in .git. "
                "Use full, unconfined, only to commit there or push."
            ),
        ] = None,
        name: Annotated[
            str | None, Arg("A label for lists.", cli_help="A label, usable in place of the pid.")
        ] = None,
        timeout: Annotated[float | None, Arg("Seconds until the job is stopped; 0: never.")] = None,
        after: Annotated[
            Sequence[JobRef], Arg("Jobs that must complete first; their answers join the prompt.")
        ] = (),
        attach: Annotated[
            Sequence[str],
            Arg("Images, PDFs or text files to send.", cli_help="An image, a PDF or a text file."),
        ] = (),
        dirs: Annotated[
            Sequence[str],
            Arg(
                "More folders it may write.",
                cli_help="Another folder that it may write.",
                preset="user",
            ),
        ] = (),
        on: Annotated[
            str | None, Arg("Run on this pool from the config, in a worktree.", preset="user")
        ] = None,
        agent_args: Annotated[
            Sequence[str],
            Arg("One argument for the agent's own CLI.", over_mcp=False, preset="user"),
        ] = (),
        each: Annotated[
            Sequence[str] | None,
            Arg("A batch: a job for each, replacing {item} in prompt. Its pid means them all."),
        ] = None,
        models: Annotated[Sequence[str], Arg("A batch: a job for each model.")] = (),
        wait: Annotated[float, Arg("Seconds to wait for the result.")] = 0,
        context: str | None = None,
        item: str | None = None,
        step: Step | None = None,
        were_preset: dict[str, Preset] | None = None,
        **options: Any,
    ) -> Result:
        """Start an agent as a background job and return its pid. The job outlives this client.

        `context` is text to quote before the prompt, such as a diff. A plugin that starts jobs
        may give one the `item` of another, and make each a `step` of one piece of work.
        One that passes on another job's arguments names those that `were_preset`.
        Other keyword arguments are those that plugins add.
        """
        from aicli_core.engine import presets, prompts
        from aicli_core.engine.submit import Arguments, submit

        wait = math.inf if wait is True else wait  # or it would count as one second
        _check_seconds("wait", wait)
        folder = None if work_folder is None else self._folder(os.fspath(work_folder))
        here = self.caller.folder or os.path.expanduser(folder or ".")
        quotes, attachments = self._attached(as_list(attach), here)
        arguments = Arguments(
            folder=folder,
            prompt=prompt,
            prompt_file=prompt_file,
            context=[*prompts.sent_along(context), *quotes],
            attachments=attachments,
            dirs=[os.path.join(here, os.path.expanduser(path)) for path in as_list(dirs)],
            agent_args=as_list(agent_args),
            pool=on or None,
            model=model,
            effort=reasoning_effort,
            session_id=session_id,
            fork=fork,
            system_prompt=system_prompt,
            access=access,
            name=name,
            timeout=timeout,
            item=item,
            step=step,
            presets=were_preset or {},
            after=(after,) if isinstance(after, int | str) else tuple(after),
            options=convert_arguments(self._engine.hooks.run_options(), options),
        )
        if each == [] and prompt and "{item}" not in prompt:  # some models fill in every argument
            each = None
        cores = operation_of(Client.run).options
        arguments = presets.with_presets(self._engine, arguments, cores, models, self.inside)
        with presets.naming_sources(arguments.presets):
            if arguments.agent_args:
                self.require_full_access("give agent_args")
            if arguments.pool:
                self.require_full_access("run a job on a pool")
            if each is not None or models:
                return self._run_batch(arguments, each, models, wait)
            job = submit(self._engine, arguments, self.inside)
        if wait:
            return self.wait([job.pid], timeout=min(wait, self.caller.longest_run_wait))[0]
        agent = job.target.agent
        reply: Result = {"pid": job.pid, "status": "started", "agent": agent}
        reply["message"] = f"{agent} job {'is queued' if job.status == 'queued' else 'started'}"
        if job.warnings:
            reply["warnings"] = list(job.warnings)
        return reply

    @operation("send", destructive=True, open_world=True, for_sandboxed=True)
    def send(
        self,
        pid: _Pid,
        message: Annotated[str, Arg(positional=True)],
        *,
        interrupt: Annotated[bool, Arg("Stop its current step first.")] = False,
        wait: Annotated[float, Arg("Seconds to wait for the result.")] = 0,
    ) -> Result:
        """Say more to a job: steer it while it runs, or follow it up (new pid) once it ends."""
        from aicli_core.service.sending import send

        wait = math.inf if wait is True else wait
        _check_seconds("wait", wait)
        job = self.find(pid)
        job = self.find(self._engine.store.line(job.first or job.pid)[-1])
        if not self._is_own(job):
            self.require_full_access("talk to a job that it did not start")
        job, delivery = send(self._engine, job, message, interrupt, self.inside)
        if wait:
            [reply] = self.wait([job.pid], timeout=min(wait, self.caller.longest_run_wait))
            return {**reply, "delivery": delivery}
        reply = {"pid": job.pid, "status": job.status, "delivery": delivery}
        if delivery == "follow_up" and job.warnings:
            reply["warnings"] = list(job.warnings)
        return reply

    @operation("wait", read_only=True)
    def wait(
        self,
        pids: _Pids,
        *,
        timeout: Annotated[
            float | None, Arg("Seconds; 0: no deadline. Jobs go on after it.")
        ] = None,
        mode: Annotated[Literal["all", "any"], Arg("any: return once one has ended.")] = "all",
        verbose: _Verbose = False,
    ) -> list[Result]:
        """Wait for jobs and return their results. Those with timedOut are still working."""
        timeout = self.caller.default_wait if timeout is None else timeout
        _check_seconds("timeout", timeout)
        if mode not in ("all", "any"):
            raise Refused("mode must be 'all' or 'any'.")
        waited = self._pids(pids, MAX_WAITED_JOBS)
        seconds, any_one = timeout or math.inf, mode == "any"
        if any(map(self._engine.store.job_in, waited)):
            from aicli_core.service import batches

            return batches.wait(self._engine, waited, seconds, any_one, verbose, self.caller)
        ended = self.await_jobs(waited, seconds, any_one=any_one)
        limit = self.caller.reply_bytes
        return results.results(self._engine, waited, limit, verbose=verbose, timed_out=not ended)

    @operation("get_result", read_only=True)
    def get_result(
        self,
        pid: _Pid,
        *,
        verbose: _Verbose = False,
        offset: Annotated[int, Arg("A result's nextOffset, to read on.")] = 0,
        mark_read: bool = True,
    ) -> Result:
        """Return a job's status and its answer so far, without waiting.

        Without `mark_read`, a plain `cleanup` goes on keeping it as unread.
        """
        if offset < 0:
            raise Refused("offset cannot be negative. Use a result's nextOffset.")
        found, limit = self._pid(pid), self.caller.reply_bytes
        how: dict[str, Any] = {"verbose": verbose, "offset": offset, "mark_read": mark_read}
        if self._engine.store.job_in(found):
            from aicli_core.service import batches

            return batches.result(self._engine, found, limit, **how)
        return results.results(self._engine, [self.find(found).pid], limit, **how)[0]

    @operation("peek", read_only=True)
    def peek(
        self,
        pids: _Pids,
        *,
        peek_time_sec: Annotated[int, Arg("1 to 60; default 10.", flags=("--time",))] = 10,
        include_tool_calls: Annotated[bool, Arg("Show tool calls too.")] = False,
        since: Annotated[str | None, Arg("An earlier cursor, or 'start'. Default: now.")] = None,
    ) -> Peek:
        """Watch jobs for some seconds and return their new messages, with a cursor."""
        from aicli_core.service import peek

        if not 1 <= peek_time_sec <= 60:
            raise Refused(
                "peek_time_sec must be from 1 to 60. To follow a job, use `ai-cli logs -f`."
            )
        began = time.time()
        watched = peek.jobs_to_watch(self._engine, self._pids(dict.fromkeys(pids), peek.MAX_JOBS))
        offsets = {job.pid: job.events_size for job in self.host.jobs(watched)}
        offsets = peek.parse_cursor(since) if since else offsets
        page = (self._engine, watched, offsets, include_tool_calls, self.caller.reply_bytes)
        processes, following = peek.pages(*page)
        if not any(process["truncated"] for process in processes):  # else a page is ready now
            self.await_jobs(watched, peek_time_sec)
            processes, following = peek.pages(*page)
        return {
            "peek_started_at": iso_time(began),
            "observed_duration_sec": round(time.time() - began, 2),
            "processes": processes,
            "cursor": peek.format_cursor(following),
        }

    @operation("list_processes", read_only=True)
    def list_processes(
        self,
        *,
        status: Annotated[Status | None, Arg(cli_help="Only jobs in this state.")] = None,
        work_folder: Annotated[
            str | None, Arg("Only this folder's jobs.", "workFolder", ("--cwd",))
        ] = None,
        limit: Annotated[int, Arg("Default 50.")] = 50,
        fold: bool = True,
    ) -> list[Row]:
        """List the jobs of every client: running, then queued, then the newest.

        A batch is one row, unless `status` is given or `fold` is false.
        """
        if limit < 1:
            raise Refused("limit must be 1 or more.")
        leases.recover(self._engine)
        folder = work_folder and os.path.realpath(os.path.expanduser(self._folder(work_folder)))
        store, fold = self._engine.store, fold and status is None
        jobs = store.listing(status, folder or None, min(limit, 1 << 31), lone=fold)
        rows = [results.row(job) for job in jobs if names.is_visible(self._engine, job.pid)]
        if fold and (listed := store.batches()):
            from aicli_core.service.batch_rows import with_batches

            return with_batches(self._engine, rows, listed, folder or None, limit)
        return rows

    @operation("kill_process", destructive=True, for_sandboxed=True)
    def kill_process(self, pid: _Pid) -> Killed:
        """Stop a job, its processes and the jobs that it started. Its session can be resumed."""
        found = self._pid(pid, exact=True)
        member = self._engine.store.job_in(found)
        job = member or self.find(found)
        if not self._is_own(job):
            self.require_full_access("kill a job that it did not start")
        if member:
            return self._kill_batch(found)
        if message := self._stop(job.pid):
            return {"pid": job.pid, "status": "running", "message": message}
        final = self.host.job(job.pid) or job
        if job.ended is None and final.error and final.error.kind == "killed":
            message = " ".join(["Process terminated.", *final.warnings[len(job.warnings) :]])
            return {"pid": job.pid, "status": "terminated", "message": message}
        return {"pid": job.pid, "status": final.status, "message": "The job had already ended."}

    @operation("retry", destructive=True, open_world=True, for_sandboxed=True)
    def retry(
        self,
        pids: _Pids = (),
        *,
        model: Annotated[
            str | None, Arg(cli_help="Hand them to this model.", names_a_model=True)
        ] = None,
        lost: Annotated[
            bool,
            Arg(
                "All that a reboot lost in workFolder.",
                cli_help="All of this repository's lost jobs, as after a reboot.",
            ),
        ] = False,
        work_folder: Annotated[
            str | None, Arg("", "workFolder", ("--cwd",), cli_help="Default: this one.")
        ] = None,
        force: Annotated[bool, Arg(cli_help="Even if its worker may still be running it.")] = False,
        **options: Any,
    ) -> Retried:
        """Start failed jobs again, in their sessions, with their dependents.

        Other keyword arguments are those that plugins add, such as a new cap.
        """
        from aicli_core.service.retry import Changes, Retrying

        refs = [pids] if isinstance(pids, int | str) else list(pids)
        folder = self._folder(os.fspath(work_folder)) if work_folder else self.caller.folder
        retrying = Retrying(self._engine, self.inside, self.caller, self._is_own, force=force)
        changes = Changes(model, convert_arguments(self.added_options("retry"), options))
        return retrying.retry(refs, folder and os.path.expanduser(folder), changes, lost=lost)

    @operation("cleanup_processes", destructive=True)
    def cleanup_processes(
        self,
        pids: Annotated[Sequence[JobRef], Arg("Default: all.", positional=True)] = (),
        *,
        older_than_sec: Annotated[float | None, Arg("Only those that ended this long ago.")] = None,
    ) -> Cleaned:
        """Remove finished jobs and their logs. Unread results and unapplied changes are kept."""
        from aicli_core.service.cleanup import clean_up

        self.require_full_access("clean up")
        _check_seconds("older_than_sec", older_than_sec or 0)
        with self._engine.store.even_on_full_disk():
            meant = (names.all_meant_by(self._engine, ref, self.caller.folder) for ref in pids)
            chosen = [pid for some in meant for pid in some]
            return clean_up(self._engine, chosen or None, older_than_sec)

    @operation("models", read_only=True)
    def models(
        self,
        *,
        refresh: Annotated[bool, Arg("Ask the installed CLIs first.")] = False,
        work_folder: Annotated[
            str | None,
            Arg("", "workFolder", ("--cwd",), cli_help="The project whose roles to list."),
        ] = None,
    ) -> Models:
        """List model names, aliases, efforts, roles and the config in effect."""
        from aicli_core.service import catalog

        if refresh:
            from aicli_core.service.refresh import refresh_models

            refresh_models(self._engine)
        reply = catalog.describe(self._engine, self._engine.config.read())
        folder = self._folder(os.fspath(work_folder)) if work_folder else self.caller.folder
        try:
            if roles := self._roles(folder):
                reply["roles"] = roles
        except Refused as error:
            reply["rolesError"] = str(error)
        return reply

    @operation("doctor", read_only=True)
    def doctor(self) -> Doctor:
        """Check each agent's binary, login and billing, the config and the plugins."""
        from aicli_core.service.doctor import doctor

        reply = doctor(self._engine)
        try:
            self._roles(self.caller.folder)
        except Refused as error:
            reply["config"].setdefault("problems", []).append(str(error))
        return reply

    @operation("set_config", destructive=True)
    def set_config(
        self,
        *,
        alias_model: Annotated[dict[str, str] | None, Arg("{alias: model}")] = None,
        alias_reasoning_effort: Annotated[dict[str, str] | None, Arg("{alias: effort}")] = None,
        default_reasoning_effort: Annotated[str | None, Arg()] = None,
        unset: Annotated[list[str] | None, Arg("Aliases, or defaultReasoningEffort.")] = None,
    ) -> Models:
        """Save model aliases and default efforts for every client."""
        from aicli_core.service.config_edit import set_config

        self.require_full_access("change the config")
        changes = (alias_model, alias_reasoning_effort, default_reasoning_effort, unset)
        return set_config(self._engine, *changes)

    @operation(read_only=True)
    def plugins(self) -> list[PluginRow]:
        """List the installed plugins, with their hooks and any load error."""
        from aicli_core.service.plugin_list import list_plugins

        return list_plugins(self._engine)

    # What follows serves the adapters and plugins' operations.

    @contextmanager
    def operating(self) -> Iterator[None]:
        """Surrounds every operation. Trouble with the state folder comes out as Refused."""
        store = self._engine.store
        if store.was_removed():  # a server or a program can outlive its state folder
            store.close()
        try:
            yield
        except UnicodeEncodeError as error:
            raise Refused("An argument is not valid Unicode text. Pass it as UTF-8.") from error
        except (sqlite3.Error, OSError) as error:
            raise store.explain(error) from error

    @property
    def run_options(self) -> list[Option]:
        """The arguments that plugins add to `run`."""
        return [option for option in self._engine.hooks.run_options() if not option.arg.internal]

    def added_options(self, tool: str) -> list[Option]:
        """The arguments that plugins add to one of the core's tools."""
        if tool == "retry":
            return [option for option in self.run_options if option.arg.for_retry]
        return self.run_options if tool == "run" else []

    def tools(self) -> dict[str, Operation]:
        """Every MCP tool by name."""
        self._engine.hooks.run_options()  # a plugin that is refused there has no tools either
        own = [
            operation_of(member) for member in vars(Client).values() if hasattr(member, "operation")
        ]
        return {
            tool.tool: tool for tool in [*own, *self._engine.hooks.register_tools()] if tool.tool
        }

    def tool(self, name: str) -> Callable[..., Any] | None:
        """A tool, by its name over MCP, as a function. None if it is not installed."""
        declared = self.tools().get(name)
        return declared.function.__get__(self) if declared else None

    def job_controls(self) -> list[JobControl]:
        """The views of a job, and the actions on it, that plugins offer to interactive programs."""
        return self._engine.hooks.job_controls()

    @cached_property
    def inside(self) -> JobMarker | None:
        """The job that this call comes from, if any."""
        from aicli_core.system.inspection import enclosing_job

        return enclosing_job()

    @property
    def is_sandboxed(self) -> bool:
        """Whether a sandbox hides the store from this process, so that operations are forwarded."""
        inside = JobMarker.parse(os.environ.get(VARIABLE))
        return bool(inside and inside.socket and inside.state_dir == str(self._engine.state_dir))

    def forward(self, tool: Operation, args: tuple[Any, ...], given: dict[str, Any]) -> Any:
        """Have an operation carried out outside the sandbox."""
        from aicli_core.service.forwarding import forward

        assert self.inside and self.inside.socket
        if folder := given.get("work_folder"):
            self._folder(os.fspath(folder))
        return forward(self.inside.socket, self.caller, tool, args, given)

    def require_full_access(self, action: str) -> None:
        """Refuse `action`, such as "clean up", to a job that has less than full access."""
        if self.inside and self.inside.access != "full":
            raise Refused(
                f"This call comes from job {self.inside.pid}, whose {self.inside.access} access "
                f"does not let it {action}. Leave that to whoever started it."
            )

    def find(self, ref: JobRef, *, exact: bool = False) -> Job:
        """A job by pid or name. Raises Refused if there is none, or if that is a batch.

        A name means its newest job in the caller's project. `exact` refuses a shared name.
        """
        self._require_store()
        job = names.find(self._engine, ref, self.caller.folder, exact=exact)
        if job.ended is None:
            leases.recover(self._engine, [job.pid])
        return job

    def find_batch(self, ref: JobRef, *, exact: bool = False) -> Batch | None:
        """Like `find`, for a batch. None if that is a job's pid or name."""
        self._require_store()
        member = self._engine.store.job_in(self._pid(ref, exact=exact))
        return member.batch if member else None

    def pass_on(self, job: Job, message: InboxMessage) -> None:
        """Give a job a message that was accepted elsewhere, unless it has it or is ending."""
        from aicli_core.service.sending import pass_on

        pass_on(self._engine, job, message)

    def page(self, text: str, offset: int = 0, reserve: int = 4000) -> tuple[str, int | None]:
        """As much from `offset` as fits a reply beside `reserve` bytes, and the next offset."""
        if self.caller.reply_bytes is None:
            return text[offset:], None
        room = self.caller.reply_bytes - reserve
        part = paging.largest(
            lambda chars: text[offset : offset + chars],
            room,
            lambda part: paging.size(part) <= room,
        )
        end = offset + len(part)
        return part, end if end < len(text) else None

    def await_jobs(self, pids: Sequence[int], timeout: float, *, any_one: bool = False) -> bool:
        """Block until all the jobs, or any one, have ended. False if time ran out first."""
        return waiting.await_jobs(self._engine, pids, timeout, any_one, self.caller.on_wait)

    def _attached(
        self, sources: list[str], folder: str
    ) -> tuple[list[Quote], tuple[Attachment, ...]]:
        if not sources:
            return [], ()
        from aicli_core.engine import attachments

        files = attachments.read(sources, None if self._engine.guest else folder)
        return attachments.quotes_of(files), attachments.save(self._engine, files)

    def _run_batch(
        self, given: Arguments, each: Sequence[str] | None, models: Sequence[str], wait: float
    ) -> Result:
        from aicli_core.service import batches

        reply = batches.start(self._engine, given, each, models, self.inside, self.caller)
        seconds = min(wait, self.caller.longest_run_wait)
        return batches.awaited(self._engine, reply, seconds, self.caller) if wait else reply

    def _roles(self, folder: str | None) -> dict[str, dict[str, Any]]:
        """A server is given no folder, but most clients start it in the project."""
        from aicli_core.engine import presets
        from aicli_core.engine.submit import existing_folder

        options = presets.all_options(self._engine, operation_of(Client.run).options)
        return self._engine.hooks.list_roles(existing_folder(folder, None, None), options)

    def _require_store(self) -> None:
        if self.is_sandboxed:
            raise Refused("This cannot be done from a sandboxed job. Use result or peek.")

    def _is_own(self, job: Job) -> bool:
        """Whether the job that this call comes from started it."""
        caller = self.inside and self.host.job(self.inside.pid)
        return bool(caller and names.is_started_by(self._engine, job, caller))

    def _kill_batch(self, batch: int) -> Killed:
        store = self._engine.store
        pids = store.batch_pids(batch, superseded=True)
        unfinished = store.unfinished_among(pids)
        if message := self._stop(*pids):
            return {"pid": batch, "status": "running", "message": message}
        if unfinished:
            message = f"Terminated {len(unfinished):,} unfinished job(s)."
            return {"pid": batch, "status": "terminated", "message": message}
        status = results.status_of_batch(store.batch_counts(batch))
        return {"pid": batch, "status": status, "message": "The batch had already ended."}

    def _stop(self, *pids: int) -> str | None:
        """Stop jobs and the jobs that they started, or say why they have not ended yet."""
        store = self._engine.store
        # The newest first, so that none that is queued takes the slot of one that has stopped.
        family = sorted(store.unfinished_among(pids), reverse=True)
        family += store.unfinished_descendants(*pids)
        reached_all = leases.leave_stop_requests(self._engine, family)
        leases.wake(store.jobs(family))
        try:
            with store.transaction():  # this also catches any that are being started
                family = [*pids, *store.unfinished_descendants(*pids)]
                store.ask_to_stop(family)
        except sqlite3.OperationalError as error:
            if not reached_all:
                raise
            if self.await_jobs(family, _UNRECORDED_KILL_SEC):
                return None
            trouble = store.explain(error)
            return f"The job is being stopped, but that cannot be recorded yet. {trouble}"
        if self.await_jobs(family, KILL_TIMEOUT_SEC):
            return None
        return "The job has not stopped yet, and will as soon as it can. Use wait."

    def _folder(self, given: str) -> str:
        if self.caller.folder is None and not os.path.isabs(os.path.expanduser(given)):
            raise Refused(
                f"workFolder {given!r} is relative, and the server cannot know your folder. "
                "Give its full path."
            )
        return given

    def _pids(self, refs: Iterable[JobRef], most: int) -> list[int]:
        refs = [refs] if isinstance(refs, int | str) else list(refs)
        if not 1 <= len(refs) <= most:
            raise Refused(f"Give from 1 to {most} pids, not {len(refs)}.")
        return [self._pid(ref) for ref in refs]

    def _pid(self, ref: JobRef, *, exact: bool = False) -> int:
        return names.pid_of(self._engine, ref, self.caller.folder, exact=exact)


def _check_seconds(name: str, seconds: float) -> None:
    if not seconds >= 0:
        raise Refused(f"{name} is a number of seconds, and cannot be {seconds}.")
