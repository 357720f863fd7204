"""The worker's end: carry out a caller's requests with this machine's own ai-cli."""

import os
import sys
import threading
import time
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.api import Client, Job, Refused, locked, redirect_paths
from aicli_plugin_pools import SHIPPED, protocol
from aicli_plugin_pools.checkout import Checkout, abandoned_keys, store_of, top

_IDLE_SEC = 120  # a caller polls several times a second, so by then the link is dead
_POLL_BYTES = 4 * protocol.CHUNK_BYTES


def serve() -> None:
    wire = _Wire()
    worker = Worker(wire.frames)
    with suppress(ConnectionError):
        while True:
            worker.answer(msgspec.msgpack.decode(wire.frames.receive(), type=protocol.AnyRequest))


class _Wire:
    """Frames on stdin and stdout, with heartbeats between them."""

    def __init__(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # so that nothing else can print there
        self._lock = threading.Lock()
        self._waiting_since: float | None = None
        self.frames = protocol.Frames(self._read, self._write)
        release = version("aicli-core").encode()
        self._write(b"%s %d %s\n" % (protocol.GREETING, protocol.VERSION, release))
        threading.Thread(target=self._beat, daemon=True).start()

    def _read(self, count: int) -> bytes:
        self._waiting_since = time.monotonic()
        if len(data := sys.stdin.buffer.read(count)) < count:
            raise ConnectionError
        self._waiting_since = None
        return data

    def _write(self, data: bytes) -> None:
        with self._lock:
            self._output.write(data)
            self._output.flush()

    def _beat(self) -> None:
        with suppress(OSError):
            while not ((since := self._waiting_since) and time.monotonic() - since > _IDLE_SEC):
                time.sleep(protocol.HEARTBEAT_SEC)
                self._write(protocol.HEARTBEAT)
        os._exit(1)


class Worker:
    def __init__(self, frames: protocol.Frames) -> None:
        self._frames = frames
        # The caller's machine has made the copy, and sees to budgets and notification.
        local = [plugin.name for plugin in Client().host.plugins if plugin.stays_local]
        disabled = [*local, os.environ.get("AI_CLI_DISABLE_PLUGINS", "")]
        os.environ["AI_CLI_DISABLE_PLUGINS"] = ",".join(disabled)
        self._client = Client()
        self._host = self._client.host
        self._pids: dict[str, int] = {}
        top(self._host).mkdir(mode=0o700, parents=True, exist_ok=True)

    def answer(self, request: protocol.AnyRequest) -> None:
        try:
            reply = protocol.Reply(self._carry_out(request))
        except ConnectionError:
            raise
        except (Refused, OSError) as error:
            reply = protocol.Reply(refusal=str(error))
        self._frames.send(msgspec.msgpack.encode(reply))
        if isinstance(request, protocol.Fetch) and reply.refusal is None:
            for blob in Checkout(self._host, request.key).store.blobs(request.blobs):
                self._frames.send_stream(blob)

    def _carry_out(self, request: protocol.AnyRequest) -> object:
        checkout = Checkout(self._host, request.key)
        for folder in (top(self._host), checkout.folder):
            with suppress(FileNotFoundError):
                os.utime(folder)
        match request:
            case protocol.Open():
                with locked(_start_lock(checkout)):  # an earlier link may still be starting it
                    has_job = self._job(request.key) is not None
                return protocol.Opened(has_job, store_of(self._host, request.project).kept_trees())
            case protocol.Start():
                with locked(_start_lock(checkout)):
                    self._start(request, checkout)
            case protocol.Poll():
                return self._poll(request, checkout)
            case protocol.ListChanges():
                return checkout.changes()
            case protocol.Release():
                for key in (request.key, *abandoned_keys(self._host)):
                    self._release(key)
            case protocol.Check():
                report = self._client.doctor()
                return [name for name in self._host.agents if _is_available(report, name)]
        return None

    def _job(self, key: str) -> Job | None:
        with suppress(Refused):
            job = self._client.find(self._pids.get(key, key))
            self._pids[key] = job.pid
            return job
        return None

    def _start(self, start: protocol.Start, checkout: Checkout) -> None:
        pack = self._frames.receive_stream()
        try:
            tree = None if self._job(start.key) else checkout.create(start, pack)
        finally:
            for _ in pack:  # whatever happened, the next frame has to be a request
                pass
        if tree is None:
            return
        (folder := tree / start.subfolder).mkdir(parents=True, exist_ok=True)
        arguments = {name: _redirected(it, checkout) for name, it in start.arguments.items()}
        if "session_id" in arguments and self._host.session(arguments["session_id"]) is None:
            del arguments["session_id"], arguments["fork"]
        if "session_id" not in arguments:
            arguments["context"] = start.history
        os.environ.update(start.variables)  # the job inherits them, and no file has them
        arguments |= {"work_folder": folder, "name": start.key, SHIPPED: start.key}
        self._client.run(**arguments, were_preset=start.presets)

    def _poll(self, poll: protocol.Poll, checkout: Checkout) -> protocol.Polled:
        if (job := self._job(poll.key)) is None:
            raise Refused("It no longer has the job, as its files were removed.")
        for message in poll.messages:
            text = _redirected(message.text, checkout)
            self._client.pass_on(job, replace(message, text=text))
        if poll.stop and job.ended is None:
            self._client.kill_process(job.pid)
            job = self._client.find(job.pid)
        if job.status == "queued":
            job = replace(job, last_activity="waiting for a free slot on the worker")
        files, record = self._host.files(job.pid), msgspec.json.encode(job)
        added = {
            name: _part(getattr(files, name), poll.sizes.get(name, 0), _POLL_BYTES)
            for name in protocol.GROWING_FILES
        }
        has_more = any(len(part) == _POLL_BYTES for part in added.values())
        # Only whole events, and those that the record counts: the rest may yet be written again.
        events = added["events"][: max(job.events_size - poll.sizes.get("events", 0), 0)]
        added["events"] = events[: events.rfind(b"\n") + 1]
        if (version := zlib.crc32(record)) == poll.version:
            return protocol.Polled(version, None, added, {}, has_more)
        replaced = {name: _part(getattr(files, name), 0, -1) for name in protocol.REPLACED_FILES}
        return protocol.Polled(version, record, added, replaced, has_more)

    def _release(self, key: str) -> None:
        if job := self._job(key):
            self._client.kill_process(job.pid)
            self._client.cleanup_processes([job.pid])
        (checkout := Checkout(self._host, key)).remove()
        _start_lock(checkout).unlink(missing_ok=True)


def _start_lock(checkout: Checkout) -> Path:
    return checkout.folder.parent.with_name(f"{checkout.folder.name}.lock")


def _redirected(value: Any, checkout: Checkout) -> Any:
    """A text that names the project by its full path means the checkout here."""
    for origin in checkout.record.origins if isinstance(value, str) else ():
        value = redirect_paths(value, origin, checkout.record.tree)
    return value


def _part(path: Path, offset: int, limit: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(limit)
    return b""


def _is_available(report: Any, agent: str) -> bool:
    return bool(report.get(agent, {}).get("available", True))
