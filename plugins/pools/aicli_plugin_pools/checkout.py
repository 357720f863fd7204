"""A job's files on a worker: made from what was sent, and compared with that."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from aicli_core.api import Host, Refused, locked, replace_file
from aicli_plugin_pools.objects import Store, git
from aicli_plugin_pools.protocol import Change, Start

ABANDONED_SEC = 7 * 86400


def top(host: Host) -> Path:
    """Beside the state folder, which the sandbox hides: a job's git has to read the store."""
    return host.state_dir.with_name(f"{host.state_dir.name}-worker")


def store_of(host: Host, project: str) -> Store:
    return Store(top(host) / "projects" / f"{_checked(project)}.git")


def abandoned_keys(host: Host) -> Iterator[str]:
    """Those that nobody has asked about for a week."""
    for folder in (top(host) / "jobs").glob("*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - ABANDONED_SEC:
                yield folder.name


def _checked(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]{1,63}", name):
        raise Refused(f"{name[:80]!r} is not a job's key.")
    return name


class Record(msgspec.Struct):
    project: str
    tree: str  # the folder
    sent: str  # the snapshot that it began as
    origins: list[str]
    touched: set[bytes] = set()
    made_by_checks: set[bytes] = set()
    is_checking: bool = False  # so any file that is not in the index yet is a check's


class Checkout:
    def __init__(self, host: Host, key: str) -> None:
        self._host = host
        self.folder = top(host) / "jobs" / _checked(key)
        self._index = self.folder / "index"

    @cached_property
    def record(self) -> Record:
        return self._load()

    @property
    def store(self) -> Store:
        return store_of(self._host, self.record.project)

    def create(self, start: Start, pack: Iterable[bytes]) -> Path:
        """A repository with the one commit, and the uncommitted work in its files."""
        store = store_of(self._host, start.project)
        store.create(start.object_format)
        store.unpack(pack)
        committed = store.git("rev-parse", f"{start.head}^{{tree}}").decode() if start.head else ""
        store.keep([start.files, *committed.split()])
        self.remove()
        (tree := self.folder / "files" / Path(start.folder_name).name).mkdir(parents=True)
        store.in_tree(tree, self._index, "read-tree", "-u", "--reset", start.files)
        git("init", f"--object-format={start.object_format}", tree)
        (tree / ".git/objects/info/alternates").write_bytes(os.fsencode(store.folder / "objects"))
        if start.head:
            (tree / ".git/shallow").write_text(f"{start.head}\n")
            shutil.copy2(self._index, tree / ".git/index")
            git("reset", "-q", start.head, cwd=tree)
        self._save(Record(start.project, str(tree), start.files, start.origins))
        return tree

    def note_command(self, *, is_check: bool) -> None:
        """New files from a check, such as a coverage report, are not the job's work."""
        with locked(self.folder / "lock"):
            record = self._load()
            if is_check and not record.is_checking:
                self._snapshot(record)
            record.made_by_checks, record.is_checking = self._left_out(record), is_check
            self._save(record)

    def changes(self) -> list[Change]:
        """Also for paths that changed and changed back, as the caller may have had those."""
        with locked(self.folder / "lock"):
            record = self._load()
            now, compare = (
                self._snapshot(record),
                ("diff-tree", "-r", "-z", "--name-only", record.sent),
            )
            record.touched.update(self.store.git(*compare, now).split(b"\0")[:-1])
            self._save(record)
        found = {path: Change(path, 0, "") for path in sorted(record.touched)}
        for entry in self.store.git("ls-tree", "-r", "-z", now).split(b"\0")[:-1] if found else ():
            facts, _, path = entry.partition(b"\t")
            if path in found:
                mode, _, blob = facts.decode().split()
                found[path] = Change(path, int(mode, 8), blob)
        return list(found.values())

    def remove(self) -> None:
        for parent, names, _ in os.walk(self.folder):  # tools such as Go leave read-only folders
            for path in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not (path.is_symlink() or os.access(path, os.W_OK)):
                        path.chmod(0o700)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _snapshot(self, record: Record) -> str:
        return self.store.snapshot(Path(record.tree), self._index, self._left_out(record))

    def _left_out(self, record: Record) -> set[bytes]:
        if not record.is_checking:
            return record.made_by_checks
        return set(self.store.untracked(Path(record.tree), self._index))

    def _load(self) -> Record:
        return msgspec.msgpack.decode((self.folder / "record").read_bytes(), type=Record)

    def _save(self, record: Record) -> None:
        replace_file(self.folder / "record", msgspec.msgpack.encode(record))
