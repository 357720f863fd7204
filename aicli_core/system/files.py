"""Write owner-only files, and read the ends of logs."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from aicli_core.model.text import plain


def open_private(path: Path, mode: str) -> IO[Any]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private(path: Path, data: bytes) -> None:
    """Write a file that, if it is new, only its owner can read."""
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


def remove_new_folder(folder: Path) -> None:
    """Take back a folder that holds only our own files. Importing `shutil` would slow `run`."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                remove_new_folder(path)
            else:
                path.unlink()
        folder.rmdir()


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
