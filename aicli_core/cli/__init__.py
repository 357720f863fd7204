"""The `ai-cli` and `ai-cli-mcp` commands."""

import gc
import sys


def main() -> None:
    _run(sys.argv[1:])


def serve() -> None:
    _run(["mcp", *sys.argv[1:]])


def _run(arguments: list[str]) -> None:
    gc.disable()  # the imports make no garbage, and collecting during them is wasted time
    from aicli_core.cli.app import app

    gc.freeze()
    gc.enable()
    # On Windows click would expand `*` and `%NAME%` in a prompt.
    app.main(arguments, prog_name="ai-cli", windows_expand_args=False)
