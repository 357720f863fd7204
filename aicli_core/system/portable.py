"""Facts about processes through psutil, for every system that has no quicker way."""

import os
import sys

import psutil

# On macOS psutil raises SystemError for some processes that are exiting or protected.
UNREADABLE = (psutil.Error, OSError, SystemError)


def start_time(pid: int) -> str | None:
    """When the process started, or None if it has ended."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.2f}"
    except psutil.NoSuchProcess:
        return None


def ancestors_variable(name: str) -> str | None:
    """The value that the nearest ancestor with this environment variable was started with."""
    try:
        ancestors = psutil.Process().parents()
    except UNREADABLE:
        return None
    return next(filter(None, (variable_of(ancestor, name) for ancestor in ancestors)), None)


def variable_of(process: psutil.Process, name: str) -> str | None:
    try:
        return process.environ().get(name)
    except UNREADABLE:
        return None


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
