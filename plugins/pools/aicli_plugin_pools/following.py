"""The caller's end of a job: get a worker, start the job there once, and mirror it to its end."""

import math
import os
import random
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from aicli_core.api import (
    Failure,
    Host,
    InboxMessage,
    Job,
    Preset,
    Progress,
    Refused,
    RemoteJob,
    Update,
    project_of,
    replace_file,
)
from aicli_plugin_pools import protocol
from aicli_plugin_pools.link import Link
from aicli_plugin_pools.settings import open_pool
from aicli_plugin_pools.shipping import Receiver, Shipment, digest

FIRST_CONTACT_SEC = 20  # a worker that has never answered is not waited for long
NEW_WORKER_SEC = 180  # unless it has only just started, perhaps among many
STOPPING_SEC = 5
_COLLECT_SEC = 5
_LONGEST_PAUSE_SEC = 5


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    started: bool = False
    ended: bool = False
    error: Failure | None = None
    may_still_run: bool = False


def run_on_pool(job: Job, prompt: str, options: dict[str, Any], host: Host) -> RemoteJob:
    return Following(job, prompt, options, host)


class Following(RemoteJob):
    def __init__(self, job: Job, prompt: str, options: dict[str, Any], host: Host) -> None:
        assert job.request.pool
        self._job, self._prompt, self._options, self._host = job, prompt, options, host
        self._settings, self._pool = open_pool(job.request.pool, host)
        self._note = msgspec.convert(job.notes.get("pools", {}), Note)
        self._key = f"aicli-{job.pid}-{digest(str(host.state_dir), job.created)}"
        self._project = digest(socket.gethostname(), str(project_of(job.request.folder)))
        self._receiver = Receiver(job)
        self._changed_paths = b""
        self._link: Link | None = None
        self._name = job.result.get("worker", "")
        self._is_asked_for = self._is_acquired = self._may_have_started = bool(job.takeovers)
        self._is_pending = self._is_ready = False
        self._passed_on: set[str] = set()
        self._version, self._their_takeovers = 0, -1
        self._theirs: Job | None = None
        self._collect_at = time.monotonic() + _COLLECT_SEC
        self._pause, self._retry_at = 0.1, 0.0
        self._trouble_since = self._stopping_since = math.inf

    def poll(self, job: Job, messages: list[InboxMessage], stop: bool) -> Progress:
        now = time.monotonic()
        if stop and self._stopping_since == math.inf:
            self._stopping_since, self._retry_at = now, now
        if self._note.ended or (stop and not self._may_have_started):
            return self._end(self._note.error, may_still_run=self._note.may_still_run)
        if now < self._retry_at:
            return Progress()
        try:
            return self._mirror(self._link, messages, stop) if self._link else self._connect()
        except ConnectionError as error:
            self._disconnect()
            return self._out_of_reach(str(error), now)

    def release(self) -> None:
        with suppress(ConnectionError, Refused):  # a worker also clears up after itself, in time
            if self._link and self._pool.is_permanent:
                self._link.ask(protocol.Release(self._key), type(None))
        self._disconnect()
        with suppress(ConnectionError, Refused):
            if self._is_asked_for:
                self._pool.release(self._key)

    def _connect(self) -> Progress:
        if not self._is_acquired:
            if self._job.workdir == self._job.request.folder:
                raise Refused("A job on a pool needs a copy, which the worktree plugin makes.")
            self._is_asked_for = True  # even if the reply never comes
            self._pool.acquire(self._key, self._job.request.timeout)
            self._is_acquired = True
        state = self._pool.state(self._key)
        if state.status == "dead":
            return self._lose(f"Its worker is gone: {state.detail}")
        was_pending, self._is_pending = self._is_pending, state.status == "pending"
        if was_pending or self._is_pending:
            self._trouble_since = math.inf
        if self._is_pending:
            if self._job.takeovers and not self._note.started:
                return self._lose("Its supervisor died while it waited for a worker")
            return self._later(f"waiting for a worker: {state.detail}")
        self._name, self._is_ready = state.name or self._name, True
        self._link = link = Link(self._pool.command(self._key))
        opened = link.ask(protocol.Open(self._key, self._project), protocol.Opened)
        if not opened.has_job:
            self._may_have_started = False
            if self._note.started:
                return self._lose("Its worker no longer has it")
            if self._job.takeovers or self._stopping_since < math.inf:
                return self._lose("Its supervisor died before the worker had it")
            self._start(link, opened.trees)
        self._note, self._version = replace(self._note, started=True), 0
        self._trouble_since, self._pause = math.inf, 0.1
        return Progress(update=Update(note=self._note, result={"worker": self._name}))

    def _start(self, link: Link, known_trees: list[str]) -> None:
        job, session = self._job, self._host.session(self._job.request.session_id)
        shipment = Shipment(job, self._host, self._project)
        names = self._settings.variables
        # The worker cannot tell that a retry begins with changes that were never checked.
        defaults = () if job.is_retry else job.request.defaults
        start = protocol.Start(
            self._key,
            self._project,
            shipment.object_format,
            shipment.head,
            shipment.files,
            shipment.copy.name,
            Path(job.workdir).relative_to(shipment.copy).as_posix(),
            [str(shipment.copy), str(shipment.original)],
            self._arguments(),
            {
                name: Preset(None, "a role or a default", name in defaults)
                for name in job.request.presets
            },
            {name: os.environ[name] for name in names if name in os.environ},
            "The conversation so far, which you now continue:\n\n" + "\n\n".join(session.history)
            if session
            else "",
        )
        pack = shipment.pack(known_trees)
        self._may_have_started = True
        link.ask(start, type(None), pack)

    def _arguments(self) -> dict[str, Any]:
        request, target = self._job.request, self._job.request.target
        is_confined = self._pool.is_sandbox and request.access == "workspace"
        arguments = self._options | {
            "prompt": self._prompt,
            "model": f"{target.agent}:{target.model}" if target.model else target.agent,
            "reasoning_effort": target.effort,
            "access": "full" if is_confined else request.access,
            "timeout": request.timeout,
            "item": self._job.item,
            "agent_args": request.agent_args,
            "attach": [
                f"data:;name={quote(file.name)};base64,{file.base64()}"
                for file in request.attachments
            ],
        }
        if request.has_system_prompt:
            system_prompt = self._host.files(self._job.pid).system_prompt
            arguments["system_prompt"] = system_prompt.read_bytes().decode()
        if request.session_id:
            if self._host.session(request.session_id) is None:
                raise Refused(f"Session {request.session_id} is not one of ai-cli's. Run it here.")
            arguments |= {"session_id": request.session_id, "fork": request.fork}
        return arguments

    def _mirror(self, link: Link, messages: list[InboxMessage], stop: bool) -> Progress:
        paths = self._host.files(self._job.pid)
        sizes = {name: _size(getattr(paths, name)) for name in protocol.GROWING_FILES}
        if sum(sizes.values()) > 4 * self._job.max_log_bytes:
            raise Refused("The worker sent far more output than maxLogBytes allows.")
        unsent = [message for message in messages if message.id not in self._passed_on]
        request = protocol.Poll(self._key, sizes, self._version, unsent, stop)
        polled = link.ask(request, protocol.Polled)
        self._passed_on.update(message.id for message in unsent)
        for name in protocol.GROWING_FILES:
            _append(getattr(paths, name), polled.added.get(name, b""))
        for name in polled.replaced.keys() & protocol.REPLACED_FILES:
            replace_file(getattr(paths, name), polled.replaced[name])
        if polled.record:
            self._version, self._theirs = polled.version, _decoded(polled.record)
        if (theirs := self._theirs) is None:
            raise Refused("The worker did not send its record of the job.")
        if theirs.takeovers != self._their_takeovers:  # a successor there rewrites the answer's end
            self._their_takeovers = theirs.takeovers
            if theirs.takeovers:
                paths.answer.unlink(missing_ok=True)
                return Progress()
        record = replace(theirs, events_size=min(theirs.events_size, _size(paths.events)))
        if theirs.ended and not polled.has_more:
            self._collect(link)
            return replace(self._end(theirs.error), record=record)
        if time.monotonic() > self._collect_at:
            self._collect(link)
        return Progress(record=record if polled.record or polled.added.get("events") else None)

    def _collect(self, link: Link) -> None:
        """Bring the copy up to date, so that `diff` works and a dead worker costs little."""
        began = time.monotonic()
        if self._job.request.access != "read-only" and self._theirs and self._theirs.attempts:
            changes = link.ask(protocol.ListChanges(self._key), list[protocol.Change])
            if (paths := b"".join(it.path + b"\0" for it in changes)) != self._changed_paths:
                replace_file(self._host.files(self._job.pid).fetched, paths)
                self._changed_paths = paths
            if wanted := self._receiver.remove_and_choose(changes):
                link.ask(protocol.Fetch(self._key, [it.blob for it in wanted]), type(None))
                for change in wanted:
                    self._receiver.write(change, link.stream())
        now = time.monotonic()
        self._collect_at = now + max(_COLLECT_SEC, 10 * (now - began))

    def _out_of_reach(self, why: str, since: float) -> Progress:
        self._trouble_since, now = min(self._trouble_since, since), time.monotonic()
        if (patience := self._settings.unreachable_sec) is None:
            patience = self._pool.unreachable_sec
        if not (self._may_have_started or self._is_pending):
            is_new = self._is_ready and not self._pool.is_permanent
            patience = min(patience, NEW_WORKER_SEC if is_new else FIRST_CONTACT_SEC)
        if now - self._trouble_since < patience and now - self._stopping_since < STOPPING_SEC:
            return self._later(f"out of reach of its worker: {why}")
        why = f"Its worker could not be reached: {why}"
        return self._lose(why, may_still_run=self._may_have_started)

    def _later(self, activity: str) -> Progress:
        """At random, so that many jobs do not all knock at once."""
        self._retry_at = time.monotonic() + self._pause * random.uniform(0.5, 1)
        self._pause = min(self._pause * 1.3, _LONGEST_PAUSE_SEC)
        return Progress(activity=activity)

    def _lose(self, why: str, *, may_still_run: bool = False) -> Progress:
        if self._note.started or may_still_run:
            advice = "The output and changes that had been fetched are kept."
        else:
            advice = "It never started. See `ai-cli doctor`, and run it again."
        return self._end(Failure("lost", f"{why}. {advice}"), may_still_run=may_still_run)

    def _end(self, error: Failure | None, *, may_still_run: bool = False) -> Progress:
        self._note = replace(self._note, ended=True, error=error, may_still_run=may_still_run)
        warnings = ("Its agent may still be at work on the worker.",) if may_still_run else ()
        update = Update(note=self._note, warnings=warnings)
        return Progress(update=update, ended=True, error=error, may_still_run=may_still_run)

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
        self._link = None


def _decoded(record: bytes) -> Job:
    try:
        return msgspec.json.decode(record, type=Job)
    except msgspec.DecodeError as error:
        raise Refused(f"The worker's record of the job cannot be read: {error}.") from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _append(path: Path, data: bytes) -> None:
    if data:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
