"""Run git, unaffected by whichever repository the caller's environment points at."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from concurrent.futures.thread import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import BinaryIO, TypeVar

from aicli_core.api import Refused, clip, find_program, plain

# Git sets these for its hooks and aliases, which may well be what runs ai-cli.
REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)
_INHERITED = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_CEILING_", "GIT_DISCOVERY_")
_ENVIRONMENT = {
    "GIT_AUTHOR_NAME": "ai-cli",
    "GIT_AUTHOR_EMAIL": "ai-cli@localhost",
    "GIT_COMMITTER_NAME": "ai-cli",
    "GIT_COMMITTER_EMAIL": "ai-cli@localhost",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_SETTINGS = (
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.longpaths=true",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "index.sparse=false",
)
_MAX_PATHSPEC_CHARS = 8000
NO_WINDOW = 0x08000000 if sys.platform == "win32" else 0

# One state of a file: git's mode and the id of its contents, as "MODE ID", or ABSENT.
Version = str
ABSENT: Version = ""

T = TypeVar("T")


class Git:
    """Runs in `folder`. `own_config` shuts out the user's and the system's settings."""

    def __init__(
        self, folder: Path, env: Mapping[str, str] | None = None, *, own_config: bool = False
    ) -> None:
        kept = ("GIT_EXEC_PATH",) if own_config else _INHERITED
        self.folder = folder
        self._env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(kept)
        }
        if own_config:
            self._env |= {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
        self._env |= {**_ENVIRONMENT, **(env or {})}

    def with_env(self, **variables: object) -> "Git":
        git = copy(self)
        git._env = self._env | {name: str(value) for name, value in variables.items()}
        return git

    def run(
        self, *args: str, stdin: str | bytes = "", ok: Container[int] = (0,), umask: int = -1
    ) -> bytes:
        if not self.folder.is_dir():
            raise Refused(f"The folder {self.folder} is gone. Put it back, and try again.")
        try:
            done = subprocess.run(
                [program(), *(word for setting in _SETTINGS for word in ("-c", setting)), *args],
                cwd=self.folder,
                env=self._env,
                input=os.fsencode(stdin),
                capture_output=True,
                creationflags=NO_WINDOW,
                umask=umask,
            )
        except FileNotFoundError:
            raise Refused("worktree needs git, which is not on PATH. Install git.") from None
        if done.returncode not in ok:
            reason = clip(plain(done.stderr.decode(errors="replace")).strip(), 600)
            raise Refused(f"git failed in {self.folder}: {reason}")
        return done.stdout

    def text(self, *args: str, stdin: str = "", ok: Container[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok)).removesuffix("\n")

    def fields(self, command: str, *args: str, ok: Container[int] = (0,)) -> list[str]:
        return os.fsdecode(self.run(command, "-z", *args, ok=ok)).split("\0")[:-1]

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        parents = ("-p", parent) if parent else ()
        return self.text("commit-tree", "--no-gpg-sign", *parents, "-m", message, tree)

    def commit_id(self, name: str | None) -> str | None:
        """The id of a commit, if it exists."""
        options = ("--verify", "--quiet", f"{name}^{{commit}}")
        return (name and self.text("rev-parse", *options, ok=(0, 1))) or None

    def changed(self, old: str, new: str) -> dict[str, str]:
        """By path: A for added, D for deleted, another letter for modified."""
        fields = self.fields("diff-tree", "-r", "--name-status", old, new) if old != new else []
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def versions(self, old: str, new: str) -> dict[str, tuple[Version, Version]]:
        """The old and the new version of each file that differs."""
        fields = self.fields("diff-tree", "-r", old, new) if old != new else []
        versions = {}
        for details, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, status = details[1:].split()
            versions[path] = (
                ABSENT if status == "A" else f"{old_mode} {old_id}",
                ABSENT if status == "D" else f"{new_mode} {new_id}",
            )
        return versions

    def moves(self, old: str, new: str) -> dict[str, str]:
        """The new path of each file that was renamed, by its old path."""
        fields = self.fields("diff-tree", "-r", "-M", "--name-status", "--diff-filter=R", old, new)
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def tree_versions(self, tree: str) -> dict[str, Version]:
        entries = (entry.split("\t", 1) for entry in self.fields("ls-tree", "-r", tree))
        return {path: details.replace(" blob ", " ") for details, path in entries}

    def with_mode(self, mode: str) -> list[str]:
        """The paths in the index that are of one kind, such as links."""
        entries = b"\0" + self.run("ls-files", "-z", "--stage")
        return list(
            map(os.fsdecode, re.findall(rb"\x00%b [^\t]+\t([^\0]+)" % mode.encode(), entries))
        )

    def ignored(self, *within: str) -> list[str]:
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        return self.fields("ls-files", *options, "--", *within)


def program() -> str:
    """Its full path: given a bare name, Windows would first try a git.exe in the work folder."""
    if path := find_program("git"):
        return path
    raise FileNotFoundError


def borrow_objects(git_dir: Path, source: Path) -> Path:
    """Let one repository read another's objects, for as long as the returned file exists."""
    alternates = git_dir / "objects/info/alternates"
    alternates.write_bytes(os.fsencode((source / "objects").as_posix()) + b"\n")
    return alternates


def copy_dated(original: BinaryIO, target: Path) -> None:
    """Copy an index with its time, by which git knows the entries that are too new to trust."""
    written = os.fstat(original.fileno()).st_mtime_ns
    with target.open("wb") as new:
        shutil.copyfileobj(original, new)
    os.utime(target, ns=(written, written))


def object_stores(*folders: Path) -> str:
    """A value for GIT_ALTERNATE_OBJECT_DIRECTORIES."""
    escaped = (path.as_posix().replace("\\", "\\\\").replace('"', '\\"') for path in folders)
    return os.pathsep.join(f'"{path}"' for path in escaped)


def meanwhile(call: Callable[[], T]) -> Callable[[], T]:
    """Start a call in a thread, so that git scans a large folder while we do. Gives its waiter."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call)
    pool.shutdown(wait=False)
    return future.result


def narrowing(paths: Collection[str]) -> tuple[str, ...]:
    """Arguments that limit a listing to these paths, or none if they would be too long."""
    return ("--", *paths) if sum(len(path) + 3 for path in paths) < _MAX_PATHSPEC_CHARS else ()


def listing(paths: Iterable[str]) -> str:
    """Input for `-z --stdin`."""
    return "".join(f"{path}\0" for path in paths)


def readable(path: str) -> str:
    """A file's name need not be valid UTF-8, but a result must be."""
    return os.fsencode(path).decode(errors="backslashreplace")
