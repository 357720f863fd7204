"""`ai-cli top`: a live dashboard of every client's jobs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from aicli_core import api

if TYPE_CHECKING:
    import click


@api.hookimpl
def register_commands() -> list[click.Command]:
    import click  # here, since a Python program that loads the plugins has no use for it

    @click.command(epilog="\b\nExample:\n  ai-cli top")
    def top() -> None:
        """Watch every job live; kill, apply or discard one."""
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise api.Refused(
                "top needs a terminal. In a script, use `ai-cli ps` or `ai-cli logs -f`."
            )
        from aicli_plugin_top.app import Top  # Textual is slow to import

        app = Top(api.Client())
        app.run()
        sys.exit(app.return_code)

    return [top]
