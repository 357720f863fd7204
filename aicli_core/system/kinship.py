"""What a process's parent, group and command line prove about whose it is."""

import sys
from contextlib import suppress

import psutil

from aicli_core import system

_WINDOWS = sys.platform == "win32"


def is_child(child: psutil.Process, parent: psutil.Process) -> bool:
    """On Windows an orphan keeps its parent's pid, which a newer process may have by now."""
    try:
        return not _WINDOWS or child.create_time() >= parent.create_time()
    except psutil.Error:
        return False


def is_surely_in_group(process: psutil.Process, group: int) -> bool:
    """A POSIX group's number can be reused, but a Windows Job Object is ours for certain."""
    return _WINDOWS and system.group_of(process.pid) == group


def is_console(process: psutil.Process) -> bool:
    """Windows hosts each console, the supervisor's too, in a child that ends with its users."""
    with suppress(psutil.Error, OSError):
        return _WINDOWS and "\\system32\\conhost.exe" in "".join(process.cmdline()[:1]).lower()
    return False
