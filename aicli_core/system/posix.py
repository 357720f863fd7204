"""Processes and locks on Linux and macOS. `ps` and `result` need only the locks."""

from __future__ import annotations

import fcntl
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subprocess import Popen

assert sys.platform != "win32"

_NETWORK_FILE_SYSTEMS = r"nfs\d?|cifs|smb\w*|afp\w*|afs|ceph|lustre|gpfs|beegfs|.*(ssh|gluster)fs"

Stream = IO[Any] | int


class Lease:
    """A lock that a child can inherit, and that ends with its last holder however that ends."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @classmethod
    def take(cls, path: Path) -> Lease | None:
        opened = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Above the standard streams, which a child's own would replace.
            return cls(fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, 3))
        except BlockingIOError:
            return None
        finally:
            os.close(opened)

    def close(self) -> None:
        os.close(self.handle)


def start(
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    stdin: Stream,
    stdout: Stream,
    stderr: Stream,
    inherit: Sequence[int] = (),
) -> Popen[bytes]:
    """Start a process in a session and process group of its own."""
    from subprocess import Popen

    return Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=inherit,
        start_new_session=True,
    )


def command_line(argv: Sequence[str]) -> list[str] | str:
    return list(argv)


def wake(os_pid: int) -> None:
    """SIGURG is ignored by default, so it does no harm if the pid is another process's by now."""
    import signal

    with suppress(OSError):
        os.kill(os_pid, signal.SIGURG)


def on_wake(react: Callable[[], None]) -> None:
    import signal

    signal.signal(signal.SIGURG, lambda *_: react())


def start_detached(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], log: IO[Any], lease: Lease
) -> None:
    """Start a process that holds `lease` and outlives this one. It must then fork."""
    with open(os.devnull, "rb") as nothing:
        process = start(argv, cwd, env, nothing, log, log, [lease.handle])
    threading.Thread(target=process.wait, daemon=True).start()


def group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def group_is_empty(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return True
    return False


def executable(path: str) -> str | None:
    return path if os.access(path, os.X_OK) and os.path.isfile(path) else None


def program(path: str, find_program: Callable[[str], str | None]) -> tuple[str, ...]:
    return (path,)


def shell_command(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]


def is_readable(pipe: int, timeout: float) -> bool:
    """Wait for a pipe to have data or to be closed, reading nothing from it."""
    from select import select

    return bool(select([pipe], [], [], timeout)[0])


def is_on_network(path: Path) -> bool:
    """Whether other machines may have this path open too."""
    kinds, real = _mounts(), path.resolve()
    mount = next((str(folder) for folder in (real, *real.parents) if str(folder) in kinds), "")
    return bool(re.fullmatch(_NETWORK_FILE_SYSTEMS, kinds.get(mount, "")))


def _mounts() -> dict[str, str]:
    """The type of file system at each mount point."""
    if sys.platform == "linux":
        rows = map(str.split, os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines())
        return {row[1].replace("\\040", " "): row[2] for row in rows}
    with os.popen("/sbin/mount") as listing:
        return dict(re.findall(r" on (/.*) \((\w+)", listing.read()))
