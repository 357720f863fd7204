"""The operations: the Python API, from which the MCP tools and CLI commands are derived."""

import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Struct

from aicli_core.engine import leases
from aicli_core.engine.host import Host
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import Access, Job, Status
from aicli_core.model.replies import Cleaned, Killed, Peek, Result, Row
from aicli_core.model.text import iso_time
from aicli_core.plugin.declarations import (
    Arg,
    JobRef,
    Operation,
    Option,
    convert_arguments,
    explain,
    operation,
    operation_of,
)
from aicli_core.service import paging, results
from aicli_core.system.job_marker import Mark, enclosing_job

MAX_WAITED_JOBS = 300
KILL_TIMEOUT_SEC = 45
_UNRECORDED_KILL_SEC = 4  # a little over the time between TERM and KILL
_POLL_SEC = 0.004
_RECOVERY_INTERVAL_SEC = 0.5

_Pid = Annotated[JobRef, Arg(positional=True)]
_Pids = Annotated[Sequence[JobRef], Arg(positional=True)]
_Verbose = Annotated[bool, Arg("Add the prompt, tool calls and log folder.")]


class Caller(Struct, frozen=True):
    """What differs between those who call. `on_wait` may raise, to cancel a wait."""

    reply_bytes: int | None = None
    default_wait: float = 180
    longest_run_wait: float = math.inf
    on_wait: Callable[[Sequence[int], set[int]], None] | None = None  # all pids, unfinished pids


class Client:
    """Hands work to agents. Every client on a machine sees the same jobs."""

    def __init__(self, host: Host | None = None, caller: Caller | None = None) -> None:
        self.host = host or Host()
        self.caller = caller or Caller()

    @operation("run", destructive=True, open_world=True)
    def run(
        self,
        prompt: Annotated[
            str | None, Arg("The task. Give this or prompt_file.", cli_help="The same as PROMPT.")
        ] = None,
        *,
        work_folder: Annotated[
            str | os.PathLike[str],
            Arg(
                "Folder to work in.",
                "workFolder",
                ("--cwd",),
                mcp_required=True,
                cli_help="Folder to work in. Default: this one.",
            ),
        ] = ".",
        prompt_file: Annotated[str | None, Arg("UTF-8 file, absolute or in that folder.")] = None,
        model: Annotated[
            str | None, Arg("A name or alias from `models`, or AGENT:MODEL.", names_a_model=True)
        ] = None,
        reasoning_effort: Annotated[str | None, Arg("low, medium, high, xhigh or max.")] = None,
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
            Access | None, Arg("Default: full, unattended. workspace writes only in the folder.")
        ] = None,
        name: Annotated[
            str | None, Arg("A label for lists.", cli_help="A label, usable in place of the pid.")
        ] = None,
        timeout: Annotated[float | None, Arg("Seconds until the job is stopped; 0: never.")] = None,
        after: Annotated[
            Sequence[JobRef], Arg("Jobs that must complete first; their answers join the prompt.")
        ] = (),
        wait: Annotated[float, Arg("Seconds to wait for the result before replying.")] = 0,
        **options: Any,
    ) -> Result:
        """Start an agent as a background job and return its pid. The job outlives this client.

        Other keyword arguments are the plugins' options, such as `worktree` and `verify`.
        """
        from aicli_core.engine.submit import Order, submit

        wait = math.inf if wait is True else wait  # or it would count as one second
        _check_seconds("wait", wait)
        order = Order(
            os.fspath(work_folder),
            prompt,
            prompt_file,
            model,
            reasoning_effort,
            session_id,
            fork,
            system_prompt,
            access,
            name,
            timeout,
            tuple(dict.fromkeys(self.find(ref).pid for ref in after)),
            convert_arguments(self.run_options, options),
        )
        job = submit(self.host, order, self.inside)
        if wait:
            return self.wait([job.pid], timeout=min(wait, self.caller.longest_run_wait))[0]
        agent = job.target.agent
        reply: Result = {"pid": job.pid, "status": "started", "agent": agent}
        reply["message"] = f"{agent} job {'is queued' if job.status == 'queued' else 'started'}"
        if job.warnings:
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
        ended = self.await_jobs(waited, timeout or math.inf, any_one=mode == "any")
        limit = self.caller.reply_bytes
        return results.results(self.host, waited, limit, verbose=verbose, timed_out=not ended)

    @operation("get_result", read_only=True)
    def get_result(
        self,
        pid: _Pid,
        *,
        verbose: _Verbose = False,
        offset: Annotated[int, Arg("A result's nextOffset, to read on in a cut answer.")] = 0,
    ) -> Result:
        """Return a job's status and its answer so far, without waiting."""
        if offset < 0:
            raise Refused("offset cannot be negative. Use a result's nextOffset.")
        job = self.find(pid)
        limit = self.caller.reply_bytes
        return results.results(self.host, [job.pid], limit, verbose=verbose, offset=offset)[0]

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
        host, began = self.host, time.time()
        watched = list(dict.fromkeys(self._pids(list(dict.fromkeys(pids)), peek.MAX_JOBS)))
        offsets = {job.pid: job.events_size for job in host.store.jobs(watched)}
        offsets = peek.parse_cursor(since) if since else offsets
        page = (host, watched, offsets, include_tool_calls, self.caller.reply_bytes)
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
    ) -> list[Row]:
        """List the jobs of every client: unfinished ones first, then the newest."""
        if limit < 1:
            raise Refused("limit must be 1 or more.")
        leases.recover(self.host, self.host.store.unfinished_pids())
        folder = os.path.realpath(os.path.expanduser(work_folder)) if work_folder else None
        jobs = self.host.store.listing(status, folder, min(limit, 1 << 31))
        return [results.row(job) for job in jobs]

    @operation("kill_process", destructive=True)
    def kill_process(self, pid: _Pid) -> Killed:
        """Stop a job, its processes and the jobs that it started. Its session can be resumed."""
        job = self.find(pid, exact=True)
        if self.inside and self.inside.pid not in job.ancestors:
            self.require_full_access("kill a job that it did not start")
        if message := self._stop(job.pid):
            return {"pid": job.pid, "status": "running", "message": message}
        final = self.host.job(job.pid) or job
        if job.ended is None and final.error and final.error.kind == "killed":
            message = " ".join(["Process terminated.", *final.warnings[len(job.warnings) :]])
            return {"pid": job.pid, "status": "terminated", "message": message}
        return {"pid": job.pid, "status": final.status, "message": "The job had already ended."}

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
        with self.host.store.even_without_room():
            chosen = [self._pid(ref, exact=True) for ref in pids]
            return clean_up(self.host, chosen or None, older_than_sec)

    @operation("models", read_only=True)
    def models(
        self, *, refresh: Annotated[bool, Arg("Ask the installed CLIs first.")] = False
    ) -> dict[str, Any]:
        """List model names, aliases and efforts, and the config in effect."""
        from aicli_core.service.catalog import models

        return models(self.host, refresh)

    @operation("doctor", read_only=True)
    def doctor(self) -> dict[str, Any]:
        """Check each agent's binary, login and billing, the config and the plugins."""
        from aicli_core.service.doctor import doctor

        return doctor(self.host)

    @operation("set_config", destructive=True)
    def set_config(
        self,
        *,
        alias_model: Annotated[dict[str, str] | None, Arg("{alias: model}")] = None,
        alias_reasoning_effort: Annotated[dict[str, str] | None, Arg("{alias: effort}")] = None,
        default_reasoning_effort: Annotated[str | None, Arg()] = None,
        unset: Annotated[list[str] | None, Arg("Aliases, or defaultReasoningEffort.")] = None,
    ) -> dict[str, Any]:
        """Save model aliases and default efforts for every client."""
        from aicli_core.service.config_edit import set_config

        self.require_full_access("change the config")
        changes = (alias_model, alias_reasoning_effort, default_reasoning_effort, unset)
        return set_config(self.host, *changes)

    @operation(read_only=True)
    def plugins(self) -> list[dict[str, Any]]:
        """List the installed plugins, with their hooks and any load error."""
        from aicli_core.plugin.discovery import discover
        from aicli_core.plugin.manager import describe_plugins

        return describe_plugins(self.host.plugins, discover(self.host.state_dir))

    # What follows serves the adapters and plugins' operations.

    @property
    def run_options(self) -> list[Option]:
        return self.host.plugins.declared("run_options")

    def tools(self) -> dict[str, Operation]:
        """Every MCP tool by name. A plugin cannot replace one of the core's."""
        own = [
            operation_of(member) for member in vars(Client).values() if hasattr(member, "operation")
        ]
        tools: dict[str, Operation] = {}
        for declared in [*own, *self.host.plugins.declared("register_tools")]:
            if declared.tool:
                tools.setdefault(declared.tool, declared)
        return tools

    def tool(self, name: str) -> Callable[..., Any] | None:
        """A tool as a function, such as a plugin's `changes`. None if it is not installed."""
        declared = self.tools().get(name)
        return declared.function.__get__(self) if declared else None

    @cached_property
    def inside(self) -> Mark | None:
        return enclosing_job()

    def require_full_access(self, action: str) -> None:
        if self.inside and self.inside.access != "full":
            raise Refused(
                f"This call comes from job {self.inside.pid}, whose {self.inside.access} access "
                f"does not let it {action}. Leave that to whoever started it."
            )

    def find(self, ref: JobRef, *, exact: bool = False) -> Job:
        """A job by pid or name. A name means its newest job; `exact` refuses a shared name."""
        pid = self._pid(ref, exact=exact)
        job = self.host.job(pid)
        if job is None:
            raise Refused(f"Process with PID {pid} not found. `ai-cli ps` lists the jobs.")
        if job.ended is None:
            leases.recover(self.host, [pid])
        return job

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
        deadline, recovered_at = time.monotonic() + timeout, -math.inf
        waited = set(pids)
        while unfinished := waited.intersection(self.host.store.unfinished_pids()):
            if any_one and unfinished != waited:
                break
            now = time.monotonic()
            if now - recovered_at > _RECOVERY_INTERVAL_SEC:
                leases.recover(self.host, unfinished)
                recovered_at = now
            if now >= deadline:
                return False
            if self.caller.on_wait:
                self.caller.on_wait(pids, unfinished)
            time.sleep(_POLL_SEC)
        return True

    def _stop(self, pid: int) -> str | None:
        """Stop a job and the jobs that it started, or say why they have not ended yet."""
        store = self.host.store
        reached_all = leases.leave_stop_requests(self.host, pid)
        try:
            family = store.ask_to_stop(pid)  # this also catches any that are being started
        except sqlite3.OperationalError as error:
            if not reached_all:
                raise
            if self.await_jobs(store.unfinished_family(pid), _UNRECORDED_KILL_SEC):
                return None
            trouble = explain(error, store.path)
            return f"The job is being stopped, but that cannot be recorded yet. {trouble}"
        if self.await_jobs(family, KILL_TIMEOUT_SEC):
            return None
        return "The job has not stopped yet, and will as soon as it can. Use wait."

    def _pids(self, refs: Iterable[JobRef], most: int) -> list[int]:
        refs = [refs] if isinstance(refs, int | str) else list(refs)
        if not 1 <= len(refs) <= most:
            raise Refused(f"Give from 1 to {most} pids, not {len(refs)}.")
        return [self._pid(ref) for ref in refs]

    def _pid(self, ref: JobRef, *, exact: bool = False) -> int:
        if isinstance(ref, int) or ref.strip().isdecimal():
            if len(str(ref)) > 18 or int(ref) < 1:
                raise Refused(f"{str(ref)[:40]} is not a pid. `ai-cli ps` lists the jobs.")
            return int(ref)
        pids = self.host.store.pids_named(ref)
        if not pids:
            raise Refused(f"No job is named {ref[:100]!r}. `ai-cli ps` lists the jobs.")
        if exact and len(pids) > 1:
            raise Refused(f"Several jobs are named {ref!r}. Give one's pid: {pids[:10]}.")
        return pids[0]


def _check_seconds(name: str, seconds: float) -> None:
    if not seconds >= 0:
        raise Refused(f"{name} is a number of seconds, and cannot be {seconds}.")
