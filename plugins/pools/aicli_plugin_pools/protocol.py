"""What the two ends say to each other, over a command's stdin and stdout.

The worker prints a greeting line. After that all is frames: a length, and that many bytes. Each
request gets one reply. A stream of bytes is a run of frames that ends with an empty one.
Every request may be repeated, as a cut link hides whether it arrived.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from aicli_core.api import InboxMessage, Preset

VERSION = 1
GREETING = b"ai-cli worker protocol"  # then the version, and ai-cli's own
CHUNK_BYTES = 1024**2
MAX_FRAME_BYTES = 64 * 1024**2
HEARTBEAT_SEC = 4
HEARTBEAT = b"\xff" * 4  # in place of a length

GROWING_FILES = ("events", "answer", "stdout", "stderr", "check_output")  # names in JobFiles
REPLACED_FILES = ("tools", "history")


class Request(Struct, tag=True):
    key: str


class Open(Request):
    project: str


class Opened(Struct):
    has_job: bool
    trees: list[str]  # those of the project that need not be sent again


class Start(Request):
    """A stream with a git pack follows."""

    project: str
    object_format: str
    head: str | None
    files: str  # the tree of the folder as it is
    folder_name: str
    subfolder: str
    origins: list[str]  # the paths by which prompts and commands name the project
    arguments: dict[str, Any]  # of `run`
    presets: dict[str, Preset]  # those of them that a role or a default gave
    variables: dict[str, str]
    history: str  # for a session that the worker does not have


class Poll(Request):
    sizes: dict[str, int]
    version: int  # of the record that the caller has
    messages: list[InboxMessage]
    stop: bool


class Polled(Struct):
    version: int
    record: bytes | None  # a Job as JSON, if the version is another
    added: dict[str, bytes]
    replaced: dict[str, bytes]
    has_more: bool


class ListChanges(Request):
    pass


class Change(Struct, frozen=True, array_like=True):
    """A path that differs from what was sent, or once did. `mode` is git's, and 0 if it is gone."""

    path: bytes
    mode: int
    blob: str


class Fetch(Request):
    """A stream follows the reply for each blob."""

    blobs: list[str]


class Release(Request):
    pass


class Check(Request):
    """The reply lists the agents that are installed."""


class Reply(Struct):
    value: Any = None
    refusal: str | None = None


AnyRequest = Open | Start | Poll | ListChanges | Fetch | Release | Check


class Frames:
    """`read` gives exactly as many bytes as it is asked for, or raises ConnectionError."""

    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], None]) -> None:
        self._read, self._write = read, write

    def send(self, data: bytes) -> None:
        self._write(struct.pack(">I", len(data)) + data)

    def receive(self) -> bytes:
        while (header := self._read(4)) == HEARTBEAT:
            pass
        if (length := struct.unpack(">I", header)[0]) > MAX_FRAME_BYTES:
            raise ConnectionError("it sent something that is not the protocol")
        return self._read(length)

    def send_stream(self, chunks: Iterable[bytes]) -> None:
        for chunk in filter(None, chunks):
            self.send(chunk)
        self.send(b"")

    def receive_stream(self) -> Iterator[bytes]:
        return iter(self.receive, b"")
