"""Facts about processes through psutil, for every system that has no quicker way."""

import math
import os
import sys
from contextlib import suppress

import psutil

from aicli_core.model.jobs import ProcessId

# On macOS psutil raises SystemError for some processes that are exiting or protected.
UNREADABLE = (psutil.Error, OSError, SystemError)


def start_time(pid: int) -> str | None:
    """When the process started, or None if it has ended."""
    try:
        return _start_time(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return None


def _start_time(process: psutil.Process) -> str | None:
    return None if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.2f}"


def parents() -> dict[ProcessId, int]:
    """Every living process that can be read, with the pid of its parent or else 0."""
    found, created = {}, {}
    for pid in psutil.pids():
        with suppress(*UNREADABLE):
            if started := _start_time(process := psutil.Process(pid)):
                created[pid] = process.create_time()
                found[ProcessId(pid, started)] = process.ppid()
    if sys.platform == "win32":  # an orphan keeps its parent's pid, which a newer process may have
        for child, parent in found.items():
            found[child] = parent if created.get(parent, math.inf) <= created[child.pid] else 0
    return found


def end(process: ProcessId, *, force: bool) -> None:
    """Send TERM, or with `force` KILL, unless the pid is another process's by now."""
    with suppress(*UNREADABLE):
        if _start_time(found := psutil.Process(process.pid)) == process.started:
            (found.kill if force else found.terminate)()


def ancestors_variable(name: str) -> str | None:
    """The value that the nearest ancestor with this environment variable was started with."""
    try:
        ancestors = psutil.Process().parents()
    except UNREADABLE:
        return None
    return next(filter(None, (variable_of(ancestor.pid, name) for ancestor in ancestors)), None)


def variable_of(pid: int, name: str) -> str | None:
    """The value that the process was started with, if that can be read."""
    try:
        return psutil.Process(pid).environ().get(name)
    except UNREADABLE:
        return None


def is_console(pid: int) -> bool:
    """Windows hosts each console, the supervisor's too, in a child that ends with its users."""
    if sys.platform == "win32":
        with suppress(*UNREADABLE):
            return "\\system32\\conhost.exe" in "".join(psutil.Process(pid).cmdline()[:1]).lower()
    return False


def inherited_settings() -> list[object]:
    """What a child would inherit from this process besides its variables, such as its priority."""
    if sys.platform == "win32":
        return [psutil.Process().nice()]
    # A sandbox or a umask cannot be read back here, but one terminal's processes usually share it.
    return [os.nice(0), os.getgroups(), os.getsid(0)]


def is_namespace_init(pid: int) -> bool:
    """Whether the process is the first of a pid namespace, which only Linux has."""
    return False


def may_be_fed(pipe: int) -> bool:
    """False only for a pipe that was merely inherited, and that is no program's output."""
    return True


def is_in_shell_loop(pipe: int) -> bool:
    """Whether the pipe is known to be the list of a `while read` loop around this command."""
    return False
