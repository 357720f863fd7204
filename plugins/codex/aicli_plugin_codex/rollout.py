"""Find and read rollouts: the files in which Codex records each thread."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path

from msgspec import Struct

from aicli_core.api import json_line_reader
from aicli_plugin_codex.state import Counts, Cursor

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class Tokens(Struct, gc=False):
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None

    def counts(self) -> Counts:
        return [self.input_tokens, self.cached_input_tokens, self.output_tokens]


class Totals(Struct):
    total_token_usage: Tokens


class Text(Struct):
    text: str = ""


class Reason(Struct, gc=False):
    message: str = ""


class Delegation(Struct):
    """The fields by which an item names sub-agents. They differ between models."""

    agent_thread_id: str | None = None
    receiver_thread_ids: list[str] = []


class Payload(Struct):
    type: str = ""
    thread_id: str = ""
    role: str = ""
    status: str | None = None
    name: str = ""
    arguments: str = ""
    output: str | list[Text] = ""
    item: Delegation | None = None
    error: Reason | None = None
    usage: Tokens | None = None
    info: Totals | None = None
    base_instructions: Text | None = None
    agent_path: str | None = None


class Entry(Struct):
    type: str
    payload: Payload
    timestamp: str = ""


_read = json_line_reader(Entry)
_UNREADABLE = (OSError, EOFError, zstd.ZstdError)


def find(home: Path, thread: str) -> Path | None:
    """The rollout's plain name, even while it is compressed: Codex unpacks it to continue it."""
    if not re.fullmatch(r"[0-9a-fA-F-]{36}", thread):
        return None
    found = next(home.glob(f"sessions/*/*/*/rollout-*-{thread.lower()}.jsonl*"), None)
    return found and found.with_name(found.name.partition(".jsonl")[0] + ".jsonl")


def base_instructions(path: Path) -> str | None:
    first = next(new_entries({"rollout": str(path)}), None)
    instructions = first.payload.base_instructions if first else None
    return instructions.text if instructions else None


def size_and_totals(path: Path) -> tuple[int, Tokens | None]:
    """Where the next turn's entries will start, and the thread's tokens so far."""
    size, last = 0, b""
    for line in _lines(str(path), 0):
        size += len(line)
        if b'"total_token_usage":' in line:
            last = line
    entry = _read(last.decode(errors="replace"))
    return size, entry.payload.info.total_token_usage if entry and entry.payload.info else None


def new_entries(cursor: Cursor) -> Iterator[Entry]:
    """The entries of the file `cursor["rollout"]` from `cursor["offset"]`, which moves on."""
    if not (path := cursor["rollout"]):
        return
    for line in _lines(path, cursor.setdefault("offset", 0)):
        cursor["offset"] += len(line)
        if entry := _read(line.decode(errors="replace")):
            yield entry


def _lines(path: str, offset: int) -> Iterator[bytes]:
    with suppress(*_UNREADABLE), _open(path) as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):  # Codex is still writing it
                return
            yield line


def _open(path: str) -> BufferedIOBase:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return zstd.ZstdFile(f"{path}.zst")
