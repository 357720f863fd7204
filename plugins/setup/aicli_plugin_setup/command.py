"""The declaration of `ai-cli setup`."""

import click

from aicli_core.api import json_option
from aicli_plugin_setup.clients import CLIENTS


@click.command(params=[json_option()], epilog="\b\nExample:\n  ai-cli setup claude codex --yes")
@click.argument("clients", nargs=-1, type=click.Choice(list(CLIENTS)), metavar="[CLIENT]...")
@click.option("--yes", "-y", is_flag=True, help="Make the changes without asking.")
@click.option("--remove", is_flag=True, help="Take the server out again.")
def setup(clients: tuple[str, ...], yes: bool, remove: bool, as_json: bool) -> None:
    """Register the MCP server with your clients.

    CLIENT is claude, codex, gemini, opencode, cursor or claude-desktop; the default is every one
    that is installed. The changes are shown first, and the rest of each file is kept.
    """
    from aicli_plugin_setup.dialogue import set_up  # late: every plugin's command loads this module

    set_up(clients, yes, remove, as_json)


def register_commands() -> list[click.Command]:
    return [setup]
