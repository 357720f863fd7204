"""What every tool shares: the folder that confines it, and the form of its result."""

import os
import stat
import time
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from typing import ClassVar, Literal

from filelock import FileLock
from msgspec import Struct

from aicli_core.api import Access, replace_file
from aicli_plugin_direct_api.redaction import MARKER, Secrets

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
    """Jobs that share `lock_file` change files one at a time, under `lock`.

    `seen` has, by path, a digest of each file as the model last knew it.
    """

    def __init__(
        self, folder: str, access: Access, secrets: Secrets, lock_file: Path, seen: dict[str, str]
    ) -> None:
        self.root = Path(folder).resolve()
        self.access = access
        self.secrets = secrets
        self.cleanups = ExitStack()
        self.lock = FileLock(lock_file, timeout=60, poll_interval=0.005)
        self._seen = seen
        self._began = time.time()

    def close(self) -> None:
        self.cleanups.close()

    def locate(self, given: str) -> Path:
        """The real path, which must be inside the folder."""
        path = Path(os.path.realpath(self.root / os.path.expanduser(given)))
        if not path.is_relative_to(self.root):
            raise Denied(f"{given} is outside the work folder.")
        return path

    def read(self, given: str) -> str:
        """A text file's content, such that `write` gives the same bytes back."""
        data = _read_regular(self.locate(given))
        if b"\0" in data[:8192]:
            raise ToolError(f"{given} is binary, or UTF-16 text.")
        return data.decode(errors="surrogateescape")

    def read_for_model(self, given: str) -> str:
        text = self.read(given)
        self._seen[self._name_of(self.locate(given))] = _digest(text)
        return self.secrets.redact_for_model(printable(text.removeprefix("\ufeff")))

    def check_unchanged(self, given: str) -> None:
        path = self.locate(given)
        if path.is_file() and self._has_changed(path, _read_text(path)):
            raise ToolError(
                f"{given} has changed, and this would undo that change. Read it, then try again."
            )

    def check_keeps_keys(self, before: str, after: str) -> None:
        if self.secrets.would_lose_key(before, after):
            raise Denied(
                f"This would write {MARKER} in place of a secret key. "
                "Use edit_file on the text around the key."
            )

    def write(self, given: str, text: str) -> None:
        path = self.locate(given)
        if self.access != "full" and _in_git_folder(path.relative_to(self.root)):
            raise Denied(f"{given} is git's own: hooks and settings there run commands.")
        exists = path.exists()
        before = _read_text(path) if exists else ""
        was_known = not (exists and self._has_changed(path, before))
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
            self._seen[self._name_of(path)] = _digest(text)

    def _has_changed(self, path: Path, text: str) -> bool:
        """Since the model saw it or, if it never did, since the job began."""
        if digest := self._seen.get(self._name_of(path)):
            return digest != _digest(text)
        return path.stat().st_mtime > self._began

    def _name_of(self, path: Path) -> str:
        return printable(path.relative_to(self.root).as_posix())


class Tool(Struct, frozen=True):
    """A subclass's fields are the tool's arguments, and its docstring is shown to the model."""

    levels: ClassVar[tuple[Access, ...]] = ("read-only", "workspace", "full")

    def run(self, workspace: Workspace) -> Result:
        raise NotImplementedError


def printable(text: str) -> str:
    """Replace the bytes that were not UTF-8, in a file or in its name."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def fit_lines(lines: list[str], advice: str, first: int = 0) -> str:
    """As many whole lines as fit in a result. `advice` may give the number of the `{next}`."""
    size = 0
    for count, line in enumerate(lines):
        size += len(line) + 1
        if size > MAX_RESULT_CHARS:
            shown = "\n".join(lines[:count]) if count else line[:MAX_RESULT_CHARS]
            return f"{shown}\n{advice.format(next=first + max(count, 1))} [truncated]"
    return "\n".join(lines)


def _read_regular(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
        raise ToolError(f"{path.name} is not a regular file. For a folder, use list_dir.")
    if status.st_size > MAX_FILE_BYTES:
        raise ToolError(f"{path.name} is over 64 MiB, which is too large for the file tools.")
    return path.read_bytes()


def _read_text(path: Path) -> str:
    return _read_regular(path).decode(errors="surrogateescape")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def _in_git_folder(relative: Path) -> bool:
    return any(part.lower().rstrip(". ") == ".git" for part in relative.parts)
