"""`ai-cli usage`: our own report, or the user's Node script in its place."""

import os
import subprocess
import sys
from typing import Any

import click

from aicli_core.api import Refused, command_for, find_program, operation_of
from aicli_plugin_usage.tool import query_usage

SCRIPT_VARIABLE = "AI_CLI_USAGE_PLUGIN_BIN"


def register_commands() -> list[click.Command]:
    return [_usage_command()]


def _usage_command() -> click.Command:
    if script := os.environ.get(SCRIPT_VARIABLE, "").strip():
        return _Relay("usage", callback=lambda: _run(script), help=f"Run {SCRIPT_VARIABLE}.")
    example = "ai-cli usage --agent codex --refresh"
    return command_for(operation_of(query_usage), "usage", render=_render, example=example)


class _Relay(click.Command):
    """A command that passes every argument on to the script, even `--help` and `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args


def _run(script: str) -> None:
    path = os.path.abspath(os.path.expanduser(script))
    if not os.path.isfile(path):
        raise Refused(f"{SCRIPT_VARIABLE} is {script!r}, which is not a file. Fix or unset it.")
    node = find_program("node")
    if node is None:
        raise Refused(
            f"{SCRIPT_VARIABLE} needs node, which was not found. Install it, or unset it."
        )
    code = subprocess.call([node, path, *click.get_current_context().args])
    sys.exit(code if code >= 0 else 128 - code)


def _render(result: dict[str, Any]) -> None:
    from aicli_plugin_usage import tables  # late, as rich is slow to import

    tables.show(result)
