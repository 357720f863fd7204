"""What every tool shares: the folders that confine it, and the form of its result."""

import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Literal

from msgspec import Struct

from aicli_core.api import REDACTED, Access, Secrets, locked, replace_file
from aicli_plugin_direct_api.tools.seen import SeenFiles, from_root

MAX_RESULT_CHARS = 10_000
MAX_FILE_BYTES = 64 * 1024**2


class ToolError(Exception):
    """Goes back to the model, which may try something else."""


class Denied(ToolError):
    """A call that the job may not make. The caller is warned of it too."""


class Result(Struct, frozen=True):
    text: str
    status: Literal["success", "failed"] = "success"
    exit_code: int | None = None
    denied: bool = False


class Workspace:
    """The work folder, `root`, and the job's other `dirs`, all as real paths.

    Jobs that share `lock_file` change files in turn, under `lock`.
    """

    def __init__(
        self,
        root: Path,
        access: Access,
        secrets: Secrets,
        lock_file: Path,
        seen: SeenFiles,
        sandboxed: bool = False,
        dirs: Sequence[Path] = (),
    ) -> None:
        self.root = root
        self.dirs = dirs
        self.access = access
        self.sandboxed = sandboxed
        self.secrets = secrets
        self.cleanups = ExitStack()
        self.seen = seen
        self._lock_file = lock_file
        self._redacted_lines: set[str] = set()

    def lock(self) -> AbstractContextManager[None]:
        return locked(self._lock_file, timeout=60)

    def close(self) -> None:
        self.cleanups.close()

    def locate(self, given: str) -> Path:
        """The real path, which must be inside one of the folders."""
        path = Path(os.path.realpath(self.root / os.path.expanduser(given)))
        if not self.top_of(path):
            raise Denied(f"{given} is outside the work folder.")
        return path

    def top_of(self, path: Path) -> Path | None:
        """The job's folder that a real path is in."""
        return next(filter(path.is_relative_to, (self.root, *self.dirs)), None)

    def read(self, given: str) -> str:
        """A text file's content, such that `write` gives the same bytes back."""
        data = _read_regular(self.locate(given))
        if b"\0" in data[:8192]:
            raise ToolError(f"{given} is binary, or UTF-16 text.")
        return data.decode(errors="surrogateescape")

    def for_model(self, text: str) -> str:
        return self.without_keys(printable(text.removeprefix("\ufeff")))

    def without_keys(self, text: str) -> str:
        """Redact, and remember the changed lines in case the model tries to write them back."""
        redacted = self.secrets.redact_cut(text)
        if redacted != text:
            self._redacted_lines |= _marked_lines(redacted) - _marked_lines(text)
        return redacted

    def check_unchanged(self, given: str) -> None:
        path = self.locate(given)
        if path.is_file() and not self.seen.knows(path, _read_text(path)):
            raise ToolError(
                f"{given} may have changes that you have not seen, and this would undo them. "
                "Use edit_file, or read all of it with read_file and then write it again."
            )

    def check_keeps_keys(self, before: str, after: str) -> None:
        if after.count(REDACTED) <= before.count(REDACTED):
            return
        copied = (_marked_lines(after) - _marked_lines(before)) & self._redacted_lines
        if copied or self.secrets.count(after) < self.secrets.count(before):
            raise Denied(
                f"This would write {REDACTED} in place of a secret key. "
                "Use edit_file on the text around the key."
            )

    def write(self, given: str, text: str) -> None:
        path = self.locate(given)
        if self.access != "full" and _in_git_folder(Path(from_root(path, self.root))):
            raise Denied(f"{given} is git's own: hooks and settings there run commands.")
        exists = path.exists()
        before = _read_text(path) if exists else ""
        was_known = not exists or self.seen.knows(path, before)
        self.check_keeps_keys(before, text)
        data = text.encode(errors="surrogateescape")
        if not exists:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        elif os.access(path, os.W_OK):
            mode = stat.S_IMODE(path.stat().st_mode)
            replace_file(path, data)  # a kill must not leave half a file
            path.chmod(mode)
        else:
            raise ToolError(f"{given} is read-only.")
        if was_known:  # an edit does not show the model what others did to the rest of the file
            self.seen.note_written(path, text)


class Tool(Struct, frozen=True):
    """A subclass's fields are the tool's arguments, and its docstring is shown to the model."""

    @staticmethod
    def is_offered(access: Access, sandboxed: bool) -> bool:
        return True

    def run(self, workspace: Workspace) -> Result:
        raise NotImplementedError


def printable(text: str) -> str:
    """Replace the bytes that were not UTF-8, in a file or in its name."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def count_fitting(lines: list[str]) -> int:
    """How many whole lines fit in a result."""
    size = 0
    for count, line in enumerate(lines):
        size += len(line) + 1
        if size > MAX_RESULT_CHARS:
            return count
    return len(lines)


def fit_lines(lines: list[str], advice: str, first: int = 0) -> str:
    """As many whole lines as fit in a result. `advice` may give the number of the `{next}`."""
    count = count_fitting(lines)
    if count == len(lines):
        return "\n".join(lines)
    shown = "\n".join(lines[:count]) if count else lines[0][:MAX_RESULT_CHARS]
    return f"{shown}\n{advice.format(next=first + max(count, 1))} [truncated]"


def _marked_lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines() if REDACTED in line}


def _read_regular(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
        raise ToolError(f"{path.name} is not a regular file. For a folder, use list_dir.")
    if status.st_size > MAX_FILE_BYTES:
        raise ToolError(f"{path.name} is over 64 MiB, which is too large for the file tools.")
    return path.read_bytes()


def _read_text(path: Path) -> str:
    return _read_regular(path).decode(errors="surrogateescape")


def _in_git_folder(path: Path) -> bool:
    return any(part.lower().rstrip(". ") == ".git" for part in path.parts)
