"""Try ai-cli against a scripted model, with no account."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aicli_core.api import hookimpl

if TYPE_CHECKING:
    import click


@hookimpl
def register_commands() -> list[click.Command]:
    import click

    @click.command()
    @click.option("--keep", is_flag=True, help="Keep the scratch project and its jobs.")
    def demo(keep: bool) -> None:
        """Watch three parallel jobs fix a scratch project. Needs no account or network."""
        from aicli_plugin_demo.tour import run_demo

        run_demo(keep)

    return [demo]
