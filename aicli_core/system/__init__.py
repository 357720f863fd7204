"""The platform layer: everything that differs between POSIX and Windows."""

import os
import sys

if sys.platform == "win32":
    from aicli_core.system import windows as _platform
else:
    from aicli_core.system import posix as _platform

Lease = _platform.Lease
command_line = _platform.command_line
executable = _platform.executable
group_is_empty = _platform.group_is_empty
group_of = _platform.group_of
is_on_network = _platform.is_on_network
is_readable = _platform.is_readable
program = _platform.program
shell_command = _platform.shell_command
start = _platform.start
start_detached = _platform.start_detached
wake = _platform.wake
on_wake = _platform.on_wake


def python_command(module: str) -> list[str]:
    """The argv that runs a module with ai-cli's own Python.

    The module sees the same packages as this process does, and never those in its working folder.
    """
    folders = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    # A `.` or a stray separator means the working folder. The job's own tools may need that entry.
    wanted = [folder for folder in folders if os.path.isabs(folder)]
    if sys.flags.ignore_environment:  # PYTHONHOME and its like are some other Python's
        wanted = [folder for folder in wanted if folder in sys.path]
    elif wanted == folders:
        return [sys.executable, "-P", "-m", module]
    if not wanted:
        return [sys.executable, "-P", "-E", "-m", module]
    run = f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    return [
        sys.executable,
        "-P",
        "-E",
        "-c",
        f"import runpy, sys; sys.path[:0] = {wanted!a}; {run}",
    ]
