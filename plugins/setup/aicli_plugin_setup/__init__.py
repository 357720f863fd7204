"""`ai-cli setup`: register the MCP server with the clients on this machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aicli_core.api import hookimpl

if TYPE_CHECKING:
    import click


@hookimpl
def register_commands() -> list[click.Command]:
    from aicli_plugin_setup.command import setup

    return [setup]
