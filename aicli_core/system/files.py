"""Owner-only files, and the layout of a job's folder."""

import os
import time
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from aicli_core.model.text import plain


def open_private(path: Path, mode: str) -> IO[Any]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private(path: Path, data: bytes) -> None:
    with open_private(path, "wb") as file:
        file.write(data)


def replace_file(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Write an owner-only file so that readers see all of the old one or all of the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open_private(draft, "xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _rename_over(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _rename_over(source: Path, target: Path) -> None:
    for _ in range(50):
        try:
            return os.replace(source, target)
        except PermissionError:  # Windows refuses while a reader has the target open
            time.sleep(0.02)
    return os.replace(source, target)


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def read_tail(path: Path, limit: int, start: int = 0) -> str:
    """The last `limit` bytes after `start`, as plain text."""
    try:
        with path.open("rb") as file:
            file.seek(max(start, size_of(path) - limit))
            return plain(file.read(limit).decode(errors="replace"))
    except OSError:
        return ""


def _file(name: str) -> "cached_property[Path]":
    """Most callers need one path only, and `cleanup` asks for thousands of jobs."""
    return cached_property(lambda files: files.folder / name)


class JobFiles:
    """The logs and the answer file only ever grow; each attempt knows where its part starts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    prompt = _file("prompt.txt")
    system_prompt = _file("system-prompt.txt")
    stdin = _file("stdin.txt")
    stdout = _file("stdout.log")
    stderr = _file("stderr.log")
    check_output = _file("check.log")
    events = _file("events.jsonl")
    answer = _file("answer.txt")
    tools = _file("tools.json")
    history = _file("history.json")
    supervisor_log = _file("supervisor.log")
    stop_request = _file("stop")  # empty, so that it can be made on a full disk
