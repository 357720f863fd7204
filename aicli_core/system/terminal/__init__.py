"""Run a program on a pseudo-terminal, for CLIs that will not work without one."""

import sys

if sys.platform == "win32":
    from aicli_core.system.terminal.windows import WindowsTerminal as Terminal
else:
    from aicli_core.system.terminal.posix import PosixTerminal as Terminal

__all__ = ["Terminal"]
