"""Shell completion of jobs, models and paths, and the command that turns it on."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem, get_completion_class

from aicli_core.model.errors import Refused
from aicli_core.model.reports import agents_in
from aicli_core.model.text import one_line, plain
from aicli_core.service.client import Client


def jobs(incomplete: str) -> list[CompletionItem]:
    items: dict[str, str] = {}
    with suppress(Refused):
        for row in Client().list_processes(limit=200):
            about = one_line(plain(f"{row['status']} {row['model'] or row['agent']}"))
            for word in (str(row["pid"]), row.get("name", "")):
                items.setdefault(word, about)
    return [
        CompletionItem(word, help=about) for word, about in items.items() if _fits(word, incomplete)
    ]


def models(incomplete: str) -> list[CompletionItem]:
    names = []
    with suppress(Refused):
        listing = Client().models()
        names = [name for listed in agents_in(listing).values() for name in listed]
        names += [alias["name"] for alias in listing["aliases"]]
    return [CompletionItem(name) for name in names if _fits(name, incomplete)]


def folders(incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type="dir")]


def files(incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type="file")]


def _fits(word: str, incomplete: str) -> bool:
    """Bash inserts a completion unquoted, so none may hold a character that it would act on."""
    is_inert = all(char.isalnum() or char in "-_./:@+" for char in word)
    return bool(word) and is_inert and word.startswith(incomplete)


@click.command(epilog='\b\nExample, for ~/.bashrc:\n  eval "$(ai-cli completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that turns on tab completion."""
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "ai-cli", "_AI_CLI_COMPLETE").source())
