"""What a folder held when a job began, at the price of a `git status`.

Git already has every file that matches its index. So only the others are copied: those that are
edited or untracked, and those that git does not check or stores in another form.
"""

import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from aicli_core.api import Refused, replace_file
from aicli_plugin_worktree.copies.left_out import cache_finder
from aicli_plugin_worktree.in_place.checkout import Checkout
from aicli_plugin_worktree.snapshots.git import ABSENT, Version
from aicli_plugin_worktree.snapshots.modes import Modes
from aicli_plugin_worktree.snapshots.repository import MAX_UNTRACKED_FILE_MB, MAX_UNTRACKED_MB
from aicli_plugin_worktree.snapshots.store import Snapshots, View

Stamp = tuple[int, int]  # a file's size and time


class Difference(NamedTuple):
    before: dict[str, Version]
    after: dict[str, Version]
    modes: dict[str, int]  # as they are now
    left_out: list[str]  # what changed too, and is in no snapshot


class Record(msgspec.Struct):
    checkouts: list[Checkout]
    scope: str | None
    ignored: list[str]
    copied: dict[str, Version] = {}
    modes: Modes = Modes()
    taken: int = 0  # when the files were copied, by the file system's clock
    skipped: dict[str, Stamp] = {}  # too large or unreadable


class Baseline:
    def __init__(self, folder: Path, record: Record | None = None) -> None:
        self.folder = folder
        self.record = record or msgspec.convert(json.loads(self._file.read_bytes()), Record)
        self.checkout = self.record.checkouts[0]
        self.root = Path(self.checkout.root)
        self._store = Snapshots(folder / "copies.git")
        users = (Path(checkout.common_dir, "objects") for checkout in self.record.checkouts)
        self.snapshots = self._store.reading(*users)

    @property
    def _file(self) -> Path:
        return self.folder / "baseline.json"

    @staticmethod
    def take(
        folder: Path, root: Path, scope: str | None, ours: list[str], umask: int, *, is_shared: bool
    ) -> "Baseline":
        """`scope` is where untracked files count, and `ours` are folders that never do.

        `is_shared` if another job is writing there, which may swap a file for a link as we read it.
        """
        record, prefixes = Record([], scope, list(ours)), [""]
        tracked, optional = set[str](), set[str]()
        for number, prefix in enumerate(prefixes):
            checkout = Checkout.freeze(root, prefix, folder / str(number))
            status, (flagged, submodules, converted) = checkout.survey("." if prefix else scope)
            prefixes += [path for path in submodules if _is_checked_out(root / path)]
            record.checkouts.append(checkout)
            record.ignored += status.ignored + [p for p in status.untracked if p.endswith("/")]
            tracked.update(set(status.modified).difference(converted), flagged)
            optional.update(_worth_keeping(root, status.untracked, record.ignored))
            optional.update(converted)
        baseline = Baseline(folder, record)
        baseline._store.create(baseline.checkout.object_format)
        fitting, record.skipped = _within_limits(root, optional - tracked)
        record.taken, view = folder.stat().st_mtime_ns, baseline._view(folder / "index")
        record.copied, modes = _capture(view, tracked.union(fitting), 0 if is_shared else None)
        record.modes = Modes.of(modes, umask)
        replace_file(baseline._file, json.dumps(msgspec.to_builtins(record)).encode())
        return baseline

    def ignores(self, path: str) -> bool:
        return _is_within(path, set(self.record.ignored))

    def difference(self, also: Collection[str] = ()) -> Difference:
        """The files that may have changed, and `also`, as they were and as they are.

        What was ignored then does not count as new, whatever has become of the rules.
        """
        record, touched, untracked = self.record, {*self.record.copied, *also}, []
        for checkout in record.checkouts:
            modified, others = checkout.changed("." if checkout.prefix else record.scope)
            touched.update(modified)
            untracked += _worth_keeping(self.root, others, record.ignored)
        fitting, too_large = _within_limits(self.root, set(untracked) - touched - {*record.skipped})
        touched = touched.union(fitting).difference(record.skipped)
        after, modes = _capture(self._view(self.folder / "index"), touched, record.taken)
        before = {path: record.copied.get(path, ABSENT) for path in touched}
        for checkout in record.checkouts:
            before |= self._from_index(checkout, touched.difference(record.copied), after)
        edited = (path for path, old in record.skipped.items() if _stamp(self.root / path) != old)
        return Difference(before, after, modes, sorted([*too_large, *edited]))

    def _view(self, index: Path) -> View:
        view = self._store.view(self.root, index)
        # New files go into one pack, and are not compressed: most are thrown away with the job.
        settings = "'core.bigFileThreshold=0' 'core.compression=0'"
        view.git = view.git.with_env(GIT_CONFIG_PARAMETERS=settings)
        return view

    def _from_index(
        self, checkout: Checkout, paths: set[str], now: dict[str, Version]
    ) -> dict[str, Version]:
        if not (entries := checkout.indexed(paths)):
            return {}
        blobs = "".join(f"{entry.blob}\n" for entry in entries.values())
        sizes = self.snapshots.git.text("cat-file", "--batch-check=%(objectsize)", stdin=blobs)
        if "missing" in sizes:
            raise Refused("The repository no longer has the files that the job began with.")
        versions = {}
        for (path, (mode, blob, size)), stored in zip(entries.items(), sizes.split(), strict=True):
            if now[path] and not checkout.tracks_modes():
                mode = now[path].split()[0]
            versions[path] = f"{mode} {self._with_crlf(blob) if size > int(stored) else blob}"
        return versions

    def _with_crlf(self, blob: str) -> str:
        """That is how a file can be larger than what git stores, if it has no filter."""
        git = self.snapshots.git
        text = re.sub(rb"(?<!\r)\n", b"\r\n", git.run("cat-file", "blob", blob))
        return git.run("hash-object", "-w", "--stdin", stdin=text).decode().strip()


def _capture(
    view: View, paths: Collection[str], guard: int | None
) -> tuple[dict[str, Version], dict[str, int]]:
    if not paths:
        return {}, {}
    view.capture(paths, guard)
    return dict.fromkeys(paths, ABSENT) | view.versions(), view.modes


def _is_checked_out(submodule: Path) -> bool:
    return not submodule.is_symlink() and os.path.exists(submodule / ".git")


def _is_within(path: str, listed: set[str]) -> bool:
    return path in listed or any(path[: m.end()] in listed for m in re.finditer("/", path))


def _worth_keeping(root: Path, untracked: list[str], ignored: list[str]) -> list[str]:
    cache_around, listed = cache_finder(root), set(ignored)
    return [path for path in untracked if not (_is_within(path, listed) or cache_around(path))]


def _within_limits(root: Path, paths: Iterable[str]) -> tuple[list[str], dict[str, Stamp]]:
    """The smallest files that fit, and all else: larger or unreadable files, and repositories."""
    stamps = {path: _stamp(root / path) for path in paths}
    fitting, room = [], MAX_UNTRACKED_MB * 10**6
    for path in sorted(stamps, key=stamps.__getitem__):
        size, file = stamps[path][0], root / path
        is_readable = os.access(file, os.R_OK) or not os.path.exists(file)
        if is_readable and size <= min(room, MAX_UNTRACKED_FILE_MB * 10**6) and path[-1] != "/":
            fitting.append(path)
            room -= size
            del stamps[path]
    return fitting, stamps


def _stamp(file: Path) -> Stamp:
    with suppress(OSError):
        status = file.lstat()
        return status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)
    return 0, 0
