"""Derive a click command from an operation, and print what it returns."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import msgspec

from aicli_core.plugin.declarations import JobRef, Operation, Option
from aicli_core.service.client import Client

Render = Callable[[Any], None]

HELP_FLAGS = ["-h", "--help"]

# By the last word of an argument's name.
_METAVARS = {
    "folder": "DIR",
    "file": "FILE",
    "attach": "FILE",
    "dirs": "DIR",
    "args": "ARG",
    "id": "ID",
    "sec": "SECONDS",
    "timeout": "SECONDS",
}
_PATH_SOURCES = {"DIR": "folders", "FILE": "files"}


class Command(click.Command):
    """Has a `--help` of its own. For click's, each call would search for translations."""

    @cached_property
    def _help(self) -> click.Option:
        return printing_flag(HELP_FLAGS, "Show this message and exit.", click.Context.get_help)

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return self._help


def printing_flag(
    flags: list[str], help: str, text_of: Callable[[click.Context], str]
) -> click.Option:
    """A flag that prints a text in place of running its command."""

    def show(context: click.Context, parameter: object, given: bool) -> None:
        if given and not context.resilient_parsing:
            click.echo(text_of(context), color=context.color)
            context.exit()

    return click.Option(
        flags, is_flag=True, is_eager=True, expose_value=False, callback=show, help=help
    )


def json_option() -> click.Option:
    """The `--json` flag, passed as `as_json`, for a command that prints with `emit`."""
    return click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, as when piped.")


def emit(reply: object, as_json: bool, render: Render | None = None) -> None:
    """JSON for programs; `render`, if there is one, for a person at a terminal."""
    if render and not as_json and sys.stdout.isatty():
        render(reply)
        return
    data = msgspec.json.format(msgspec.json.encode(reply), indent=2)
    # JSON escapes the C0 control codes, but a terminal obeys the C1 codes too.
    if sys.stdout.isatty():
        data = (
            data.decode().translate({code: f"\\u{code:04x}" for code in range(127, 160)}).encode()
        )
    click.echo(data)


def command_for(
    operation: Operation,
    name: str,
    *,
    render: Render | None = None,
    example: str | None = None,
    more: Sequence[Option] = (),
) -> click.Command:
    """Derive the command `name` from an operation: a flag for each argument, and its reply as JSON.

    On a terminal `render` prints the reply instead. `example` is a command line for `--help`.
    `more` are options that the function takes as other keyword arguments.
    """

    def call(as_json: bool, **given: Any) -> None:
        emit(operation.function(Client(), **given_arguments(given)), as_json, render)

    return Command(
        name,
        callback=call,
        params=[*parameters_for([*operation.options, *more]), json_option()],
        help=operation.description,
        epilog=example and example_text(example),
    )


def example_text(example: str) -> str:
    return f"\b\nExample:\n  {example}"


def view(module: str, name: str) -> Render:
    """A renderer that is imported only if it is used."""
    return lambda reply: getattr(import_module(f"aicli_core.cli.views.{module}"), name)(reply)


def complete(source: str, context: click.Context, parameter: object, incomplete: str) -> Any:
    return getattr(import_module("aicli_core.cli.completion"), source)(incomplete)


def job_argument(*, several: bool = False) -> click.Argument:
    """A pid or a name, passed as `job`, that the shell completes. `several` come as `jobs`."""
    jobs = partial(complete, "jobs")
    if several:
        return click.Argument(["jobs"], True, nargs=-1, metavar="JOB...", shell_complete=jobs)
    return click.Argument(["job"], shell_complete=jobs)


def given_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out what the user left out, so that the operation's own defaults apply."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value != ()
    }


def parameters_for(options: Iterable[Option]) -> list[click.Parameter]:
    return [_parameter(option) for option in options]


class _Flag(click.Option):
    """Takes every spelling of its argument, and shows only the first.

    Given a flag twice, click would keep the last value and drop the other without a word.
    """

    def __init__(self, declarations: list[str], option: Option, **settings: Any) -> None:
        help = option.arg.cli_help or option.arg.help
        help = f"{help} Repeatable.".strip() if option.is_list else help
        super().__init__(declarations, help=help, multiple=option.type is not bool, **settings)
        self._option = option

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        values = super().process_value(ctx, value)
        if self._option.is_list or not self.multiple:
            return values
        if len(set(values or ())) > 1:
            raise click.BadParameter("It takes one value, and was given several.", ctx, self)
        if values and self._option.is_object:
            return _json_file(values[0], ctx, self)
        return values[0] if values else None

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        value = "" if self.is_flag else f" {self.make_metavar(ctx)}"
        return " / ".join([self.opts[0], *self.secondary_opts]) + value, self.help or ""


def _parameter(option: Option) -> click.Parameter:
    settings: dict[str, Any] = {"required": option.required}
    if option.choices:
        settings["type"] = click.Choice(option.choices, case_sensitive=False)
    elif option.is_object:
        settings |= {"type": click.Path(), "metavar": "FILE"}
    elif option.item_type == JobRef:
        settings["shell_complete"] = partial(complete, "jobs")
        settings["metavar"] = _job_metavar(option)
    elif option.arg.names_a_model:
        settings |= {"metavar": "MODEL", "shell_complete": partial(complete, "models")}
    elif option.type is bool:
        settings |= {"is_flag": True, "default": None}
    else:
        settings |= {"type": option.item_type, "metavar": _metavar(option)}
        if source := _PATH_SOURCES.get(settings["metavar"]):
            settings["shell_complete"] = partial(complete, source)
    if option.arg.positional:
        return click.Argument([option.name], nargs=-1 if option.is_list else 1, **settings)
    flags = [*option.arg.flags, f"--{option.name.replace('_', '-')}"]
    if option.arg.negatable:
        flags[-1] += f"/--no-{flags[-1][2:]}"
    if option.arg.mcp_name:
        flags.append(f"--{option.arg.mcp_name}")
    return _Flag([*flags, option.name], option, **settings)


def _job_metavar(option: Option) -> str:
    if not (option.arg.positional and option.is_list):
        return "JOB"
    return "JOB..." if option.required else "[JOB]..."


def _metavar(option: Option) -> str | None:
    if option.arg.positional:
        return None
    return _METAVARS.get(option.name.rpartition("_")[2], "N" if option.type is int else None)


def _json_file(path: str, context: click.Context, parameter: click.Parameter) -> object:
    from aicli_core.storage.config import read_json_object

    try:
        return read_json_object(Path(path)) if path else None
    except OSError as error:
        problem = f"Cannot read {path}: {error.strerror}."
        raise click.BadParameter(problem, context, parameter) from None
