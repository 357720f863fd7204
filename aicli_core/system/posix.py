"""Processes and locks on Linux and macOS."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subprocess import Popen

assert sys.platform != "win32"

if sys.platform == "linux":
    from aicli_core.system import linux as _facts
else:
    from aicli_core.system import portable as _facts

adopt_orphans = _facts.adopt_orphans
ancestors_variable = _facts.ancestors_variable
start_time = _facts.start_time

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


def start_detached(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], log: IO[Any], lease: Lease
) -> None:
    """Start a process that holds `lease` and outlives this one. It must call `detach`."""
    from subprocess import DEVNULL

    process = start(argv, cwd, env, DEVNULL, log, log, [lease.handle])
    threading.Thread(target=process.wait, daemon=True).start()


def detach() -> None:
    """Leave the starter's process tree, which some MCP clients kill as they exit."""
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # a starter that ignores it would hide exit codes


def wait_for_exit(process: Popen[bytes]) -> int:
    """The exit code as a shell would give it. Adopted orphans are reaped on the way."""
    while True:
        pid, status = os.wait()
        if pid == process.pid:
            process.returncode = code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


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


def shell_command(command: str) -> Sequence[str]:
    return ["/bin/sh", "-c", command]
