"""The `ai-cli` and `ai-cli-mcp` commands."""

import gc
import io
import sys


def main() -> None:
    _run(sys.argv[1:])


def serve() -> None:
    _run(["mcp", *sys.argv[1:]])


def _run(arguments: list[str]) -> None:
    gc.set_threshold(50_000)  # most commands end before that, and have no garbage worth a search
    from aicli_core.cli.app import app

    gc.freeze()
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)  # not a pipe's code page
    # On Windows click would expand `*` and `%NAME%` in a prompt.
    try:
        app.main(arguments, prog_name="ai-cli", windows_expand_args=False)
    finally:
        gc.freeze()  # or Python would search all that the command has imported, as it exits
