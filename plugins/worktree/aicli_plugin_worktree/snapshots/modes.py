"""Permissions. Git knows only whether a file is executable, so they are kept beside snapshots."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from aicli_plugin_worktree.snapshots.untrusted import is_real_folder


class Modes(Struct, frozen=True):
    """The permissions in a folder: what `umask` gives, except for the `unusual` paths."""

    umask: int = 0o022
    unusual: dict[str, int] = {}

    @staticmethod
    def of(found: Mapping[str, int], umask: int) -> "Modes":
        """`found` has each path's `st_mode`."""
        usual = Modes(umask).usual
        odd = {m for m in set(found.values()) if not stat.S_ISLNK(m) and m & 0o777 != usual(m)}
        return Modes(umask, {path: mode & 0o777 for path, mode in found.items() if mode in odd})

    def usual(self, mode: int) -> int:
        """What git gives to a file or folder with this mode's executable bit."""
        return (0o777 if mode & stat.S_IXUSR else 0o666) & ~self.umask

    def get(self, path: str, mode: int) -> int:
        return self.unusual.get(path, self.usual(mode))

    def updated(self, unusual: Mapping[str, int]) -> "Modes":
        return Modes(self.umask, {**self.unusual, **unusual})

    def restore(self, root: Path) -> None:
        """Give a fresh checkout these permissions. Its folders stay writable."""
        for path, mode in self.unusual.items():
            with suppress(FileNotFoundError, NotADirectoryError):
                file = root / path
                if not is_real_folder(root, Path(path).parent):
                    continue
                if stat.S_ISDIR(now := file.lstat().st_mode):
                    file.chmod(mode | stat.S_IRWXU)
                elif stat.S_ISREG(now):
                    file.chmod(executable_like(mode, now))

    def withdrawn_since(self, before: "Modes") -> dict[str, int]:
        """By path, the permissions that were taken away.

        Those that were added do not count: git adds them whenever it rewrites a private file.
        """
        bits = {path: before.get(path, mode) & ~mode for path, mode in self.unusual.items()}
        return {path: lost & ~stat.S_IXUSR for path, lost in bits.items() if lost & 0o666}


def executable_like(mode: int, model: int) -> int:
    """`mode`, executable by its readers if `model` is executable, and by nobody if not."""
    if mode & stat.S_IXUSR == model & stat.S_IXUSR:
        return mode
    return mode | (mode & 0o444) >> 2 if model & stat.S_IXUSR else mode & ~0o111


def umask_in(folder: Path) -> int:
    """What new files there lack. `os.umask` cannot be read without changing it."""
    probe = folder / f".umask-{os.urandom(4).hex()}"
    probe.mkdir()
    mode = probe.stat().st_mode
    probe.rmdir()
    return ~mode & 0o777
