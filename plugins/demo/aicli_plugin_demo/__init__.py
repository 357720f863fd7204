"""Try ai-cli against a scripted model, with no account."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from aicli_core import api

if TYPE_CHECKING:
    import click


@api.hookimpl
def register_commands() -> list[click.Command]:
    import click  # here, since a Python program that loads the plugins has no use for it

    @click.command(epilog="\b\nExample:\n  ai-cli demo --keep")
    @click.option("--keep", is_flag=True, help="Keep the scratch project and its jobs.")
    # The tour is for people, even through a pipe such as `| less` or a CI log.
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, and the tour on stderr.")
    def demo(keep: bool, as_json: bool) -> None:
        """Watch three jobs go from prompt to commit. Needs no account or network."""
        from aicli_plugin_demo.tour import run_demo

        if not as_json:
            run_demo(keep)
            return
        with redirect_stdout(sys.stderr):
            report = run_demo(keep)
        api.emit(report, as_json)

    return [demo]
