"""The caller's end of one connection to a worker."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from aicli_core.api import Refused, kill_tree, one_line
from aicli_plugin_pools import protocol

T = TypeVar("T")

SILENCE_SEC = 5 * protocol.HEARTBEAT_SEC
_PIECE_BYTES = 64 * 1024
_MAX_BANNER_BYTES = 64 * 1024  # a shell's start-up files may print
_NOT_FOUND, _BAD_USAGE = 127, 2


class Link:
    """Raises ConnectionError if the worker cannot be reached, or falls silent."""

    def __init__(self, argv: list[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise Refused(f"Cannot run {argv[0]}: {error.strerror}. Install it.") from None
        self._waiting_since: float | None = None
        self._closed = threading.Event()
        self._frames = protocol.Frames(self._read, self._write)
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self._await_greeting()
        except BaseException:
            self.close()
            raise

    def ask(
        self, request: protocol.Request, kind: type[T], stream: Iterable[bytes] | None = None
    ) -> T:
        self._frames.send(msgspec.msgpack.encode(request))
        if stream is not None:
            self._frames.send_stream(stream)
        try:
            reply = msgspec.msgpack.decode(self._frames.receive(), type=protocol.Reply)
            if reply.refusal is not None:
                raise Refused(f"The worker refused: {one_line(reply.refusal, 1000)}")
            return msgspec.convert(reply.value, kind)
        except msgspec.DecodeError as error:
            raise Refused(f"The worker's reply makes no sense: {error}.") from None

    def stream(self) -> Iterator[bytes]:
        return self._frames.receive_stream()

    def close(self) -> None:
        self._closed.set()
        with self._errors, self._process:
            kill_tree(self._process)

    def _await_greeting(self) -> None:
        banner = bytearray()
        while not (banner.endswith(b"\n") and protocol.GREETING in banner):
            if len(banner) > _MAX_BANNER_BYTES:
                raise Refused("The pool's command prints much, and is not `ai-cli worker`.")
            try:
                banner += self._read(1)
            except ConnectionError as error:
                if self._process.returncode not in (_NOT_FOUND, _BAD_USAGE):
                    raise
                fix = "Install this version of ai-cli there, or name it in the pool's `program`."
                raise Refused(f"`ai-cli worker` does not run there: {error}. {fix}") from None
        version, *release = banner.partition(protocol.GREETING)[2].decode(errors="replace").split()
        if version != str(protocol.VERSION):
            raise Refused(
                f"The worker has ai-cli {one_line(' '.join(release))}, with protocol "
                f"{one_line(version)}, and this one speaks {protocol.VERSION}. "
                "Install the same version on both."
            )

    def _read(self, count: int) -> bytes:
        assert self._process.stdout
        data = bytearray()
        while len(data) < count:
            self._waiting_since = time.monotonic()
            if not (piece := self._process.stdout.read(count - len(data))):
                raise self._cut()
            data += piece
        self._waiting_since = None
        return bytes(data)

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        rest = memoryview(data)
        while rest:
            self._waiting_since = time.monotonic()
            try:
                rest = rest[self._process.stdin.write(rest[:_PIECE_BYTES]) :]
            except OSError:
                raise self._cut() from None
        self._waiting_since = None

    def _watch(self) -> None:
        """A connection to a dead machine can hang for many minutes, so it is ended here."""
        while not self._closed.wait(1):
            if (since := self._waiting_since) and time.monotonic() - since > SILENCE_SEC:
                self._closed.set()
                kill_tree(self._process)

    def _cut(self) -> ConnectionError:
        if self._closed.is_set():
            return ConnectionError(f"it was silent for {SILENCE_SEC} s")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._errors.seek(max(os.fstat(self._errors.fileno()).st_size - 500, 0))
        said = one_line(self._errors.read().decode(errors="replace"), 500).rstrip(".")
        return ConnectionError(said or "the connection was closed")
