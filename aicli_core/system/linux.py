"""Linux's own answers. They need no psutil, and a change of the clock does not affect them."""

import os
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def start_time(pid: int) -> str | None:
    try:
        status = _status(pid)
    except OSError:
        return None
    boot = _read("/proc/sys/kernel/random/boot_id")[:8]
    return None if status[0] == b"Z" else (boot + b"+" + status[19]).decode()


def ancestors_variable(name: str) -> str | None:
    prefix = os.fsencode(name) + b"="
    pid = os.getppid()
    with suppress(OSError):
        while pid:
            with suppress(PermissionError):
                for entry in _read(f"/proc/{pid}/environ").split(b"\0"):
                    if entry.startswith(prefix):
                        return os.fsdecode(entry.removeprefix(prefix))
            pid = int(_status(pid)[1])
    return None


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def overwrite_start_text(old: str, new: str) -> None:
    """Change what /proc shows of this process's arguments or environment. `new` is no longer."""
    import ctypes

    status = _status(os.getpid())
    start, end = int(status[45]), int(status[48])  # the environment follows the arguments
    before, after = os.fsencode(old), os.fsencode(new)
    place = start + ctypes.string_at(start, end - start).index(before)
    ctypes.memmove(place, after.ljust(len(before)), len(before))


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the program's name."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
