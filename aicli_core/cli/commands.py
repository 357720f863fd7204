"""Derive a click command from an operation, and print what it returns."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import msgspec

from aicli_core.plugin.declarations import JobRef, Operation, Option
from aicli_core.service.client import Client

Render = Callable[[Any], None]

# By the last word of an argument's name.
_METAVARS = {"folder": "DIR", "file": "FILE", "id": "ID", "sec": "SECONDS", "timeout": "SECONDS"}
_PATH_SOURCES = {"DIR": "folders", "FILE": "files"}


def json_option() -> click.Option:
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
) -> click.Command:
    def call(as_json: bool, **given: Any) -> None:
        emit(operation.function(Client(), **given_arguments(given)), as_json, render)

    return click.Command(
        name,
        callback=call,
        params=[*parameters_for(operation.options), json_option()],
        help=operation.description,
        epilog=example and example_text(example),
    )


def example_text(example: str) -> str:
    return f"\b\nExample:\n  {example}"


def view(module: str, name: str) -> Render:
    """A renderer that is imported only if it is used."""
    return lambda reply: getattr(import_module(f"aicli_core.cli.{module}"), name)(reply)


def complete(source: str, context: click.Context, parameter: object, incomplete: str) -> Any:
    return getattr(import_module("aicli_core.cli.completion"), source)(incomplete)


def job_argument() -> click.Argument:
    """A pid or a name, passed as `job`, that the shell completes."""
    return click.Argument(["job"], shell_complete=partial(complete, "jobs"))


def given_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out what the user left out, so that the operation's own defaults apply."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value is not False and value != ()
    }


def parameters_for(options: Iterable[Option]) -> list[click.Parameter]:
    return [_parameter(option) for option in options]


class _Flag(click.Option):
    """Takes every spelling of its argument, and shows only the first."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        value = "" if self.is_flag else f" {self.make_metavar(ctx)}"
        return self.opts[0] + value, f"{self.help}{' Repeatable.' * self.multiple}".strip()


def _parameter(option: Option) -> click.Parameter:
    settings: dict[str, Any] = {"required": option.required}
    if option.choices:
        settings["type"] = click.Choice(option.choices, case_sensitive=False)
    elif option.is_object:
        settings |= {"type": click.Path(), "metavar": "FILE", "callback": _json_file}
    elif option.item_type == JobRef:
        settings["shell_complete"] = partial(complete, "jobs")
        settings["metavar"] = _job_metavar(option)
    elif option.arg.names_a_model:
        settings |= {"metavar": "MODEL", "shell_complete": partial(complete, "models")}
    elif option.type is bool:
        settings["is_flag"] = True
    else:
        settings |= {"type": option.item_type, "metavar": _metavar(option)}
        if source := _PATH_SOURCES.get(settings["metavar"]):
            settings["shell_complete"] = partial(complete, source)
    if option.arg.positional:
        return click.Argument([option.name], nargs=-1 if option.is_list else 1, **settings)
    flags = [*option.arg.flags, f"--{option.name.replace('_', '-')}"]
    if option.arg.mcp_name:
        flags.append(f"--{option.arg.mcp_name}")
    help = option.arg.cli_help or option.arg.help
    return _Flag([*flags, option.name], help=help, multiple=option.is_list, **settings)


def _job_metavar(option: Option) -> str:
    if not (option.arg.positional and option.is_list):
        return "JOB"
    return "JOB..." if option.required else "[JOB]..."


def _metavar(option: Option) -> str | None:
    if option.arg.positional:
        return None
    return _METAVARS.get(option.name.rpartition("_")[2], "N" if option.type is int else None)


def _json_file(context: click.Context, parameter: click.Parameter, path: str | None) -> object:
    from aicli_core.storage.config import read_json_object

    try:
        return read_json_object(Path(path)) if path else None
    except OSError as error:
        raise click.BadParameter(f"Cannot read {path}: {error.strerror}.") from None
