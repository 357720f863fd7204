"""Carry the files that git ignores, such as `.env` and `node_modules`, into a worktree.

What points into the user's folder is pointed at the worktree: links, scripts' first lines,
editable installs and build tools' settings.
"""

import ctypes
import os
import re
import shutil
import stat
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from aicli_core.api import Refused, redirect_paths
from aicli_plugin_worktree.copies.left_out import DIFFS_FOLDER
from aicli_plugin_worktree.snapshots.repository import Repository
from aicli_plugin_worktree.snapshots.untrusted import (
    is_real_folder,
    make_real_folder,
    open_in,
    read_in,
)

if sys.platform != "win32":
    import fcntl

MAX_COPIED_GB = 5  # where the file system cannot share the blocks
MAX_FILES = 1_000_000
_FEW_FILES, _FEW_BYTES = 200, 20 << 20
_MAX_TEXT_BYTES = 4 << 20
_FICLONE = 0x40049409
_CLONE_NOFOLLOW = 1
# An installed package's own files know nothing of the project, and are most of what there is.
_IN_PACKAGE = re.compile(r"(^|/)(node_modules/(?!\.)|site-packages/)[^/]+/(?!direct_url\.json$)")
_IN_BIN = re.compile(r"/\.bin/[^/]+$")

Entry = tuple[str, os.stat_result]


class Redirect(NamedTuple):
    """Makes the paths that lead into any of `folders` lead into `copy`."""

    folders: tuple[Path, ...]
    copy: Path

    def text(self, text: str) -> str:
        for folder in self.folders:
            text = redirect_paths(text, str(folder), str(self.copy))
        return text

    def data(self, data: bytes) -> bytes:
        if b"\0" in data or not any(os.fsencode(folder.name) in data for folder in self.folders):
            return data
        return os.fsencode(self.text(os.fsdecode(data)))

    def path(self, path: Path) -> Path | None:
        """Its place in the copy, if it is in one of the folders."""
        if not path.is_relative_to(self.copy):
            for folder in reversed(self.folders):
                if path.is_relative_to(folder):
                    return self.copy / path.relative_to(folder)
        return None

    def link(self, original: Path, copy: Path) -> str:
        """The target for a link's copy."""
        target = os.readlink(original)
        named = Path(os.path.normpath(original.parent / target))
        if not os.path.isabs(target):
            return str(named) if self.path(original) and not self.path(named) else target
        inside = self.path(named) or self.path(Path(os.path.realpath(named)))
        return os.path.relpath(inside, copy.parent) if inside else target


class Carrier:
    """`avoided` are full paths that stay out of the worktree."""

    def __init__(
        self, source: Repository, tree: Path, redirect: Redirect, avoided: Collection[str]
    ) -> None:
        self.source, self.root, self.tree, self.redirect = source, source.root, tree, redirect
        self._avoided = avoided
        self._room = min(MAX_COPIED_GB * 10**9, shutil.disk_usage(tree).free // 2)
        self._can_clone = source.is_trusted and sys.platform in ("linux", "darwin")
        self._incomplete: set[str] = set()
        self.site_packages: list[Path] = []  # of the Python environments that were copied

    def carry(self, paths: Iterable[str]) -> list[str]:
        """Copy files and folders that the worktree lacks. Returns those that are too large."""
        surveys = {path: list(islice(self.survey(path), MAX_FILES + 1)) for path in paths}
        sizes = {path: sum(s.st_size for _, s in found) for path, found in surveys.items() if found}
        too_large = []
        for path in sorted(sizes, key=sizes.__getitem__):
            entries = surveys[path]
            is_real = is_real_folder(self.root, parent := Path(path).parent)
            if not (is_real and make_real_folder(self.tree, parent)):
                continue
            if len(entries) > MAX_FILES or (sizes[path] > self._room and not self._clones(entries)):
                too_large.append(path)
                continue
            is_whole = not any(Path(left).is_relative_to(path) for left in self._incomplete)
            is_there = is_whole and sys.platform == "darwin" and self._clone(path)
            for entry in entries:
                with suppress(FileNotFoundError, PermissionError):  # as in the folder, then
                    self._copy(*entry, is_there)
        return too_large

    def is_large_folder(self, path: str) -> bool:
        """A small one is better copied than mounted, since a mount cannot be removed."""
        entries = list(islice(self.survey(path), _FEW_FILES + 1))
        size = sum(status.st_size for _, status in entries)
        return len(entries) > _FEW_FILES or (len(entries) > 1 and size > _FEW_BYTES)

    def survey(self, path: str) -> Iterator[Entry]:
        """What is to be copied of a file or folder, each folder before its contents."""
        full = f"{self.root}{os.sep}{path.replace('/', os.sep)}"
        with suppress(OSError):
            status = os.lstat(full)
            is_folder = stat.S_ISDIR(status.st_mode)
            names = os.listdir(full) if is_folder else []
            is_ordinary = is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if full in self._avoided or not is_ordinary:
                self._incomplete.add(path)
                return
            yield path, status
            for name in names:
                yield from self.survey(f"{path}/{name}")

    def _copy(self, path: str, status: os.stat_result, is_there: bool) -> None:
        """With `is_there` the file has been cloned, and only its paths are left to do."""
        copy, mode = f"{self.tree}/{path}", stat.S_IMODE(status.st_mode) & 0o777
        if stat.S_ISDIR(status.st_mode):
            if not is_there:
                os.mkdir(copy, mode | stat.S_IRWXU)
            if path.endswith("/site-packages"):
                self.site_packages.append(Path(copy))
            return
        if stat.S_ISLNK(status.st_mode):
            target = self.redirect.link(place := self.root / path, Path(copy))
            if is_there:
                os.unlink(copy)
            os.symlink(target, copy, os.name == "nt" and place.is_dir())
            return
        text = self._redirected(path, status)
        if is_there and text is None:
            return
        if is_there:
            os.unlink(copy)
        if text is not None:
            Path(copy).write_bytes(text)
        elif not self._clone(path):
            self._room -= status.st_size
            with self._open(path) as original, open(copy, "wb") as new:
                shutil.copyfileobj(original, new, 1 << 20)
        os.chmod(copy, mode)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _open(self, path: str) -> BinaryIO:
        if self.source.is_trusted:
            return open(f"{self.root}/{path}", "rb")
        return open_in(self.root, path)

    def _redirected(self, path: str, status: os.stat_result) -> bytes | None:
        """The file's new contents, if it names the user's folder."""
        if path.endswith("/.git"):  # of a linked worktree, where git would act on the user's own
            pointer = read_in(self.root, path).removeprefix(b"gitdir: ")
            return b"gitdir: not-in-the-copy\n" if os.path.isabs(pointer) else None
        is_packaged = _IN_PACKAGE.search(path) and not _IN_BIN.search(path)
        if is_packaged or status.st_size > _MAX_TEXT_BYTES or not self.redirect.folders:
            return None
        with self._open(path) as file:
            data = file.read()
        return new if (new := self.redirect.data(data)) != data else None

    def _clones(self, entries: list[Entry]) -> bool:
        """Whether these can be copied without taking space."""
        path = next((path for path, status in entries if stat.S_ISREG(status.st_mode)), None)
        probe = self.tree.with_name(".clone")
        try:
            return path is None or self._clone(path, probe)
        finally:
            probe.unlink(missing_ok=True)

    def _clone(self, path: str, copy: Path | None = None) -> bool:
        """Copy on write. On macOS that works for a whole folder. One failure ends the attempts."""
        if not self._can_clone:
            return False
        original, copy = self.root / path, copy or self.tree / path
        if sys.platform == "darwin":
            names = os.fsencode(original), os.fsencode(copy)
            self._can_clone = not ctypes.CDLL(None).clonefile(*names, _CLONE_NOFOLLOW)
        elif sys.platform == "linux":
            with original.open("rb") as old, copy.open("wb") as new:
                try:
                    fcntl.ioctl(new, _FICLONE, old.fileno())
                except OSError:
                    self._can_clone = False
        return self._can_clone


def ignored_in(
    repository: Repository, inner: Mapping[str, Repository], scope: str | None
) -> list[str]:
    """The ignored files and folders, with those of the repositories `inner`."""
    paths = set(repository.git.ignored(scope) if scope else ())
    for folder, its in inner.items():
        paths.update(folder + path for path in its.git.ignored())
    # Git also lists a folder that is not ignored itself, if all that is in it is.
    parents = {path.rstrip("/").rpartition("/")[0] + "/" for path in paths}
    outermost: list[str] = []
    for path in sorted(paths):
        is_inside = outermost and outermost[-1].endswith("/") and path.startswith(outermost[-1])
        if not is_inside and (path not in parents or f"{path}.gitignore" in paths):
            outermost.append(path)
    # Compiled Python is tied to its source's mtime, which is another in the worktree.
    names = (path.rstrip("/") for path in outermost)
    return [name for name in names if Path(name).name not in ("__pycache__", DIFFS_FOLDER)]


def inner_repositories(repository: Repository, paths: Iterable[str]) -> dict[str, Repository]:
    """Those of `paths` that are still there."""
    found = {}
    for path in paths:
        with suppress(Refused):
            (inner := repository.inner(path)).git.text("rev-parse", "--git-dir")
            found[path] = inner
    return found
