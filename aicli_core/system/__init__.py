"""The platform layer: everything that differs between POSIX and Windows."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    from aicli_core.system import windows as _platform
else:
    from aicli_core.system import posix as _platform

Lease = _platform.Lease
adopt_orphans = _platform.adopt_orphans
ancestors_variable = _platform.ancestors_variable
detach = _platform.detach
executable = _platform.executable
group_is_empty = _platform.group_is_empty
group_of = _platform.group_of
program = _platform.program
shell_command = _platform.shell_command
start = _platform.start
start_detached = _platform.start_detached
start_time = _platform.start_time
wait_for_exit = _platform.wait_for_exit


@contextmanager
def interrupting(seconds: float, interruption: Callable[[], None]) -> Iterator[None]:
    """Call a function this often in the main thread, even while that waits. Windows cannot."""
    if sys.platform == "win32":
        yield
    else:
        import signal

        signal.signal(signal.SIGALRM, lambda *_: interruption())
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def python_command(module: str) -> list[str]:
    """Run a module with this Python. `-P` keeps the working folder off the import path."""
    folders = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    absolute = [folder for folder in folders if os.path.isabs(folder)]
    if absolute == folders:
        return [sys.executable, "-P", "-m", module]
    # A `.` or a stray separator in PYTHONPATH would put it back. The job's own tools may need that.
    run = f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    code = f"import runpy, sys; sys.path[:0] = {absolute!a}; {run}"
    return [sys.executable, "-P", "-E", "-c", code]
