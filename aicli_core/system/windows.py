"""Processes and locks on Windows. A Job Object stands in for a process group."""

from __future__ import annotations

import errno
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from subprocess import Popen, list2cmdline
from typing import IO, Any

assert sys.platform == "win32"

import _winapi  # noqa: E402
import msvcrt  # noqa: E402
from ctypes import WinError  # noqa: E402
from subprocess import CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW, DETACHED_PROCESS  # noqa: E402

from aicli_core.model.errors import Refused  # noqa: E402
from aicli_core.system import windows_api as api  # noqa: E402
from aicli_core.system import windows_relay, windows_shims  # noqa: E402

Stream = IO[Any] | int

_RUNNABLE = (".com", ".exe", ".bat", ".cmd")
_MAX_COMMAND_LINE = 32_766
_groups: dict[int, int] = {}  # the Job Object of each process that `start` started


class Lease:
    """A lock that a child can inherit, and that ends with its last holder however that ends."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @classmethod
    def take(cls, path: Path) -> Lease | None:
        try:
            return cls(api.open_as_only_writer(str(path)))
        except OSError as error:
            if error.winerror == api.ERROR_SHARING_VIOLATION:
                return None
            error.filename = str(path)
            raise

    def close(self) -> None:
        api.close(self.handle)


def start(
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    stdin: Stream,
    stdout: Stream,
    stderr: Stream,
) -> Popen[bytes]:
    """Start a process with a hidden console and a Job Object of its own."""
    process = Popen(
        command_line(argv),
        cwd=cwd,
        env=env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        # Suspended, or its first children could be born outside the Job Object.
        creationflags=CREATE_NO_WINDOW | api.CREATE_SUSPENDED,
    )
    access = api.PROCESS_SET_QUOTA | api.PROCESS_TERMINATE | api.PROCESS_SUSPEND_RESUME
    try:
        with api.opened_process(process.pid, access) as handle:
            _groups[process.pid] = group = api.create_job(api.JOB_OBJECT_LIMIT_BREAKAWAY_OK)
            weakref.finalize(process, _forget_group, process.pid)
            with suppress(OSError):  # an outer Job Object may forbid it
                api.add_to_job(group, handle)
            api.resume(handle)
    except OSError:
        with process:
            process.kill()
        raise
    return process


def command_line(argv: Sequence[str]) -> str:
    *start, last = argv
    if start == _shell():  # cmd.exe has its own rules for quotes
        line = f'{list2cmdline(start)} "{last}"'
    else:  # given a batch file, Windows itself would hand the arguments to cmd.exe
        line = list2cmdline([*program(argv[0]), *argv[1:]])
    if len(line.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_COMMAND_LINE:
        raise OSError(
            errno.E2BIG,
            f"The command line is over Windows' limit of {_MAX_COMMAND_LINE:,} characters. "
            "Put long text in a file and name that file in the prompt",
        )
    return line


def wake(os_pid: int) -> None:
    """Windows has no harmless signal, so a supervisor finds the news at its next look."""


def on_wake(react: Callable[[], None]) -> None:
    pass


def _forget_group(leader: int) -> None:
    api.close(_groups.pop(leader))


def start_detached(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], log: IO[Any], lease: Lease
) -> None:
    """Start a process that holds `lease` and outlives this one, its tree and its Job Object."""
    python = getattr(sys, "_base_executable", sys.executable)
    handles = [str(n) for n in (os.getpid(), lease.handle, msvcrt.get_osfhandle(log.fileno()))]

    def relay(if_tied: str, flags: int = 0, parent: int | None = None) -> int:
        command = [python, "-I", "-S", windows_relay.__file__, if_tied, *handles, *argv]
        return api.run(list2cmdline(command), cwd, env, DETACHED_PROCESS | flags, parent)

    try:
        code = relay("report", CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:  # our Job Object lets nothing break away
        code = relay("report")
    if code == windows_relay.TIED:
        # A process joins its parent's Job Objects, and its creator may name another parent.
        with suppress(OSError), _ancestor_outside_jobs() as parent:
            code = relay("start", parent=parent)
    if code == windows_relay.TIED:
        code = relay("start")
    if code:
        raise WinError(code)


@contextmanager
def _ancestor_outside_jobs() -> Iterator[int]:
    """Only this user's own will do: a child runs with the rights of its parent."""
    import psutil  # `ps` and `result` need only the locks

    me = psutil.Process()
    access = api.PROCESS_CREATE_PROCESS | api.PROCESS_QUERY_INFORMATION
    with suppress(psutil.Error):
        for ancestor in takewhile(
            lambda process: process.username() == me.username(), me.parents()
        ):
            with api.opened_process(ancestor.pid, access) as handle:
                if not api.is_in_job(handle):
                    yield handle
                    return
    raise ProcessLookupError


def group_of(pid: int) -> int | None:
    """Only the groups that this process started are known."""
    with (
        suppress(OSError),
        api.opened_process(pid, api.PROCESS_QUERY_INFORMATION) as handle,
    ):
        for leader, group in _groups.copy().items():
            if api.is_in_job(handle, group):
                return leader
    return None


def group_is_empty(group: int) -> bool:
    return group not in _groups or not api.job_has_processes(_groups[group])


def executable(path: str) -> str | None:
    """A file with no suffix is never one: beside each `.cmd`, npm puts such a script for sh."""
    if not Path(path).is_absolute():  # `/usr/local/bin` would be on the work folder's drive
        return None
    listed = os.environ.get("PATHEXT", "").lower().split(";")
    suffixes = [suffix for suffix in listed if suffix in _RUNNABLE] or _RUNNABLE
    names = [path] if path.lower().endswith(_RUNNABLE) else [path + suffix for suffix in suffixes]
    return next(filter(os.path.isfile, map(os.path.normpath, names)), None)


def program(
    path: str, find_program: Callable[[str], str | None] = lambda name: None
) -> tuple[str, ...]:
    return windows_shims.resolve(path, find_program)


def shell_command(command: str) -> list[str]:
    if len(command.strip().splitlines()) > 1:
        raise Refused("cmd.exe would run only the first line of the command. Join them with &&.")
    return [*_shell(), command.strip()]


def _shell() -> list[str]:
    return [os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe"), "/d", "/s", "/c"]


def is_readable(pipe: int, timeout: float) -> bool:
    """Wait for a pipe to have data or to be closed, reading nothing from it."""
    deadline = time.monotonic() + timeout
    with suppress(OSError):  # it is closed
        while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
    return True


def is_on_network(path: Path) -> bool:
    """Whether other machines may have this path open too. A mapped drive resolves to its share."""
    return path.resolve().drive.startswith("\\\\")
