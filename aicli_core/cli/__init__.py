"""The `ai-cli` and `ai-cli-mcp` commands."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress

# Scripts call these in loops. Taking the interpreter apart would be a thirtieth of their time.
_EXIT_AT_ONCE = ("ps", "result", "run", "wait")


def main() -> None:
    _run(sys.argv[1:])


def serve() -> None:
    _run(["mcp", *sys.argv[1:]])


def _run(arguments: list[str]) -> None:
    gc.set_threshold(50_000)  # most commands end before that, and have no garbage worth a search
    from aicli_core.system.imports import import_msgspec

    import_msgspec()
    from aicli_core.cli.app import app

    gc.freeze()
    exit_code: list[int] = []
    if arguments and arguments[0] in _EXIT_AT_ONCE:
        atexit.register(_exit_at_once, exit_code)  # before any plugin's, so it runs after them
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)  # not a pipe's code page
    # On Windows click would expand `*` and `%NAME%` in a prompt.
    try:
        app.main(arguments, prog_name="ai-cli", windows_expand_args=False)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            exit_code.append(ending.code)
        raise
    finally:
        gc.freeze()  # or Python would search all that the command has imported, as it exits


def _exit_at_once(exit_code: list[int]) -> None:
    """After a crash, or with output that cannot be written, Python's own exit reports it."""
    if exit_code and sys.stdout and sys.stderr:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*exit_code)
