"""Which files changed in a folder between two moments.

This runs outside the sandbox, on a folder that the job controls. So it follows no link, even one
that appears while it looks, and reads only regular files. Listings are sorted and kept on disk, so
that memory does not grow with the folder.
"""

import hashlib
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from heapq import merge
from itertools import groupby, takewhile
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Protocol

from aicli_core.api import Mount

_MAX_DEPTH = 100
_HAS_DESCRIPTORS = os.scandir in os.supports_fd  # Windows has not
_JUNCTION = 0xA0000003  # Windows's other kind of link to a folder
_SAFELY = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))

# What tools keep for themselves, and change as a matter of course.
CACHES = frozenset(
    """
    .git .hg .jj .svn .DS_Store node_modules .venv site-packages .tox .nox __pycache__ .coverage
    .pytest_cache .mypy_cache .ruff_cache .hypothesis .cache .gradle .next .turbo
    """.split()  # noqa: SIM905
)


# With each goes the open folder that it is in. Without one, the name is a full path.
Place = tuple[str, int | None]
Child = tuple[os.DirEntry[str], int | None]


class Scope(Protocol):
    """Which files count. A path is relative, with `/` between its parts and after a folder."""

    @property
    def names(self) -> frozenset[str]:
        """Names that count although they are those of caches."""

    def enters(self, folder: str) -> bool: ...

    def includes(self, path: str) -> bool: ...

    def reads(self, status: os.stat_result) -> bool:
        """Whether this file is compared by its content, rather than by its times."""


class Entry(NamedTuple):
    parts: list[str]
    state: str


class Listing:
    """The files of `folder` at one moment, as stored in `file`.

    `folder` is a path with no link in it. If it comes to have one, it counts as empty. `overlays`
    are folders that the job sees through some of its own, which out here have only what it wrote.
    """

    def __init__(
        self, file: Path, folder: str, scope: Scope, overlays: Iterable[Mount] = ()
    ) -> None:
        self._file = file
        self._folder = folder
        self._scope = scope
        self._beneath: dict[str, list[Place]] = {}
        for mount in overlays:
            if os.path.isdir(mount.source) and os.path.realpath(mount.source) == mount.source:
                prefix = f"{os.path.relpath(mount.path, folder)}/"
                self._beneath.setdefault(prefix, []).append((mount.source, None))

    def record(self, disputed: Path | None = None) -> None:
        """`disputed` is a file from `save_changes`. Those that still stand remain changes."""
        with self._file.open("w", encoding="ascii") as lines:
            for parts, stored, state in self._beside(disputed):
                if stored and stored[1] == state and self._scope.includes("/".join(parts)):
                    state = stored[0]
                if state is not None:
                    lines.write(json.dumps([parts, state]) + "\n")

    def changes(self) -> Iterator[tuple[str, str]]:
        """Each path that differs now, and whether it was `added`, `changed` or `deleted`."""
        for parts, old, new in self._differences():
            path = os.fsencode("/".join(parts)).decode(errors="backslashreplace")
            yield path, "added" if old is None else "deleted" if new is None else "changed"

    def save_changes(self, file: Path) -> None:
        with file.open("w", encoding="ascii") as lines:
            lines.writelines(json.dumps(difference) + "\n" for difference in self._differences())

    def _differences(self) -> Iterator[tuple[list[str], str | None, str | None]]:
        for parts, stored, state in self._beside(self._file):
            if (old := stored[0] if stored else None) != state:
                yield parts, old, state

    def _beside(self, file: Path | None) -> Iterator[tuple[list[str], list[str], str | None]]:
        """Each path in `file` or in the folder, with its states in the file and its state now."""
        with open(file or os.devnull, encoding="ascii") as lines:
            rows = merge(map(json.loads, lines), self._entries(), key=itemgetter(0))
            for parts, found in groupby(rows, itemgetter(0)):
                stored, state = [], None
                for row in found:
                    if isinstance(row, Entry):
                        state = row.state
                    else:
                        stored = row[1:]
                yield parts, stored, state

    def _entries(self) -> Iterator[Entry]:
        if os.path.realpath(self._folder) == self._folder:
            yield from self._walk([(self._folder, None)], [])

    def _walk(self, layers: list[Place], parts: list[str]) -> Iterator[Entry]:
        """A folder has one layer, unless it is in an overlay."""
        prefix = "".join(f"{part}/" for part in parts)
        try:
            if len(parts) > _MAX_DEPTH:
                raise OSError("too deep")
            with _children([*layers, *self._beneath.get(prefix, ())]) as children:
                for name, found in sorted(children.items()):
                    child, folder = found[0]
                    if self._is_cache(child, folder):
                        continue
                    if not _is_folder(child):
                        if self._scope.includes(prefix + name):
                            yield Entry([*parts, name], self._state(child, folder))
                    elif self._scope.enters(f"{prefix}{name}/"):
                        folders = takewhile(lambda it: _is_folder(it[0]), found)
                        yield from self._walk([(it.path, at) for it, at in folders], [*parts, name])
        except OSError:
            if parts and self._scope.includes(prefix):  # it could hide anything
                yield Entry([*parts, ""], "unreadable")

    def _is_cache(self, child: os.DirEntry[str], parent: int | None) -> bool:
        if child.name in self._scope.names:
            return False
        # Cargo's folder has too common a name to go by that alone.
        if child.name == "target":
            with suppress(OSError):
                return bool(os.lstat(os.path.join(child.path, "CACHEDIR.TAG"), dir_fd=parent))
        return child.name in CACHES

    def _state(self, child: os.DirEntry[str], parent: int | None) -> str:
        try:
            status = child.stat(follow_symlinks=False)
            if _is_link(status):
                return f"link to {os.readlink(child.path, dir_fd=parent)}"
            if not stat.S_ISREG(status.st_mode):
                return "special"
            if not self._scope.reads(status):
                return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            digest = hashlib.sha256()
            for block in read_blocks(child.path, parent):
                digest.update(block)
            return f"{status.st_mode & stat.S_IXUSR} {digest.hexdigest()}"
        except OSError:
            return "unreadable"


def read_blocks(name: str, parent: int | None = None) -> Iterator[bytes]:
    """Raises OSError unless it is a regular file."""
    descriptor = os.open(name, os.O_RDONLY | _SAFELY, dir_fd=parent)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{name} is not a regular file")
        while block := os.read(descriptor, 1 << 16):
            yield block
    finally:
        os.close(descriptor)


@contextmanager
def _children(layers: list[Place]) -> Iterator[dict[str, list[Child]]]:
    """By name, what each layer has, the top one first. Linux's rules for overlays apply."""
    children: dict[str, list[Child]] = {}
    with ExitStack() as opened:
        for number, (name, parent) in enumerate(layers, 1):
            folder = opened.enter_context(_open_folder(name, parent))
            with os.scandir(name if folder is None else folder) as found:
                for child in found:
                    children.setdefault(child.name, []).append((child, folder))
            if number < len(layers) and _hides_lower_layers(folder):
                break
        if len(layers) > 1:
            children = {name: it for name, it in children.items() if not _marks_deletion(it[0][0])}
        yield children


def _hides_lower_layers(folder: int | None) -> bool:
    """It does if it was removed and made again."""
    if sys.platform == "linux" and folder is not None:
        with suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False


def _marks_deletion(child: os.DirEntry[str]) -> bool:
    if child.is_file(follow_symlinks=False):  # which needs no system call
        return False
    return stat.S_ISCHR(child.stat(follow_symlinks=False).st_mode)


@contextmanager
def _open_folder(name: str, parent: int | None) -> Iterator[int | None]:
    if not _HAS_DESCRIPTORS:
        yield None
        return
    descriptor = os.open(name, os.O_RDONLY | _SAFELY, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_folder(child: os.DirEntry[str]) -> bool:
    return child.is_dir(follow_symlinks=False) and not _is_link(child.stat(follow_symlinks=False))


def _is_link(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION
