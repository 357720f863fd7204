"""Notice changes to config that the sandbox could not prevent, and undo those to an agent's own."""

import json
import os
import shutil
import stat
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from aicli_core.api import Guard

MAX_FILES = 5000  # that are watched in one folder, the shallowest first
MAX_KEPT_BYTES = 1024**2  # of each guard's files, to put them back

# "mounted" is read-only to the job, unless it is replaced from outside. "open" can be written, and
# is put back. "reported" can be written too, and may well be meant to change.
Mode = Literal["mounted", "open", "reported"]


class Entry(Struct, frozen=True, array_like=True):
    """A file or a link. `data` is its text or its target, if that was kept."""

    mode: int
    stamp: str
    data: bytes | None = None


class Watched(Struct, frozen=True):
    guard: Guard
    mode: Mode
    entries: dict[bytes, Entry]
    since: float

    @staticmethod
    def start(guard: Guard, mode: Mode) -> "Watched":
        return Watched(guard, mode, _entries(guard, mode), time.time())

    def changes(self) -> dict[str, tuple[Entry | None, Entry | None]]:
        """By path, what it was and what it is."""
        now = _entries(self.guard, self.mode)
        paths = sorted(now.keys() | self.entries.keys())
        pairs = {os.fsdecode(path): (self.entries.get(path), now.get(path)) for path in paths}
        return {path: pair for path, pair in pairs.items() if not self._is_same(*pair)}

    def _is_same(self, old: Entry | None, new: Entry | None) -> bool:
        if old is None or new is None:
            # Where `keys` matter, a file without them is as good as none.
            only = old or new
            return bool(self.guard.keys and only and _values(only, self.guard.keys) == [])
        if old.stamp == new.stamp or (old.data is not None and old.data == new.data):
            return old.mode == new.mode or self.mode == "mounted"
        keys = self.guard.keys
        return bool(keys) and _values(old, keys) == _values(new, keys) is not None

    def put_back(self, path: str, old: Entry | None, new: Entry | None, shelf: Path) -> Path | None:
        """Undo a change, if that is ours to do. Gives the folder that has what was taken away."""
        is_link = old is not None and stat.S_ISLNK(old.mode)
        was_exposed = self.mode == "open" or (self.mode == "mounted" and (old is None or is_link))
        if not was_exposed or (old and old.data is None):
            return None
        # An overlapping job has taken this very version away, so it was not the user's.
        with suppress(OSError):
            if old and _place(shelf, path, old).stat().st_mtime > self.since:
                return None
        folder = _place(shelf, path, new)
        with suppress(OSError):
            self._refuse_links_on_the_way(path)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.utime(folder)
            if os.path.lexists(path):
                shutil.move(path, folder / f"{time.time_ns()}-{os.path.basename(path)}")
            if old:
                _restore(path, old)
            return folder
        return None

    def _refuse_links_on_the_way(self, path: str) -> None:
        if os.path.realpath(folder := os.path.dirname(path)) != folder:
            raise NotADirectoryError(folder)


def add_placeholder(guard: Guard) -> None:
    """They are left there: deleting one would drop the guard of another job that is running."""
    with suppress(OSError):
        if guard.path.endswith(os.sep):
            os.makedirs(guard.path, 0o700)
        elif guard.placeholder is not None:
            os.makedirs(os.path.dirname(guard.path), 0o700, exist_ok=True)
            _restore(guard.path, Entry(stat.S_IFREG | 0o600, "", guard.placeholder.encode()))


def _entries(guard: Guard, mode: Mode) -> dict[bytes, Entry]:
    top, room = os.path.normpath(guard.path), MAX_KEPT_BYTES
    entries: dict[bytes, Entry] = {}
    waiting = deque([top])
    while waiting and len(entries) < MAX_FILES:
        path = waiting.popleft()
        if any(fnmatchcase(os.path.relpath(path, top), pattern) for pattern in guard.ignored):
            continue
        with suppress(OSError):
            status, data = os.lstat(path), None
            if stat.S_ISDIR(status.st_mode) and mode != "mounted":
                waiting += (os.path.join(path, name) for name in sorted(os.listdir(path)))
                continue
            if stat.S_ISLNK(status.st_mode):
                data = os.readlink(os.fsencode(path))
            elif stat.S_ISREG(status.st_mode) and (status.st_size <= room or guard.keys):
                data, room = Path(path).read_bytes(), room - status.st_size
            # Behind a mount, a change in place can only be the user's.
            stamp = f"{status.st_ino} {0 if mode == 'mounted' else status.st_ctime_ns}"
            entries[os.fsencode(path)] = Entry(status.st_mode, stamp, data)
    return entries


def _values(entry: Entry, keys: tuple[str, ...]) -> list[str] | None:
    """The values of these keys in a JSON file, less the empty ones. None if it is not JSON."""

    def find(value: object, place: str) -> Iterator[str]:
        for key, item in value.items() if isinstance(value, dict) else ():
            if key not in keys:
                yield from find(item, f"{place}/{key}")
            elif item:
                yield f"{place}/{key}={json.dumps(item, sort_keys=True)}"

    with suppress(ValueError, RecursionError):
        return sorted(find(json.loads(entry.data or b""), ""))
    return None


def _place(shelf: Path, path: str, entry: Entry | None) -> Path:
    return shelf / uuid.uuid5(uuid.NAMESPACE_URL, ascii((path, entry and entry.data))).hex[:12]


def _restore(path: str, entry: Entry) -> None:
    assert entry.data is not None
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    if stat.S_ISLNK(entry.mode):
        os.symlink(os.fsdecode(entry.data), path)
        return
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, entry.mode)) as file:
        file.write(entry.data)
