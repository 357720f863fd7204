"""Derive a click command from an operation, and print what it returns."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from aicli_core.client import Client
from aicli_core.operations import Operation, Option

Render = Callable[[Any], None]

_CLICK_TYPES: dict[object, click.ParamType[Any]] = {int: click.INT, float: click.FLOAT}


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
    exit_code: Callable[[Any], int] | None = None,
) -> click.Command:
    def call(as_json: bool, **given: Any) -> None:
        reply = operation.function(Client(), **given_arguments(given))
        emit(reply, as_json, render)
        if exit_code:
            sys.exit(exit_code(reply))

    return click.Command(
        name,
        callback=call,
        params=[*parameters_for(operation.options), json_option()],
        help=operation.description,
        epilog=example and f"\b\nExample:\n  {example}",
    )


def given_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out what the user left out, so that the operation's own defaults apply."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value is not False and value != ()
    }


def parameters_for(options: Iterable[Option]) -> list[click.Parameter]:
    return [_parameter(option) for option in options]


def _parameter(option: Option) -> click.Parameter:
    kind = _CLICK_TYPES.get(option.item_type, click.STRING)
    if option.choices:
        kind = click.Choice(option.choices, case_sensitive=False)
    if option.arg.positional:
        count = -1 if option.is_list else 1
        return click.Argument([option.name], type=kind, nargs=count, required=option.required)
    flags = [*option.arg.flags, f"--{option.name.replace('_', '-')}"]
    if option.arg.mcp_name:
        flags.append(f"--{option.arg.mcp_name}")
    settings: dict[str, Any] = {"type": kind, "multiple": option.is_list}
    if option.type is bool:
        settings = {"is_flag": True}
    elif option.is_object:
        settings = {"metavar": "FILE", "callback": _json_file}
    return click.Option(
        [*flags, option.name], help=option.arg.help, required=option.required, **settings
    )


def _json_file(context: click.Context, parameter: click.Parameter, path: str | None) -> object:
    from aicli_core.config import read_json_object

    try:
        return read_json_object(Path(path)) if path else None
    except OSError as error:
        raise click.BadParameter(f"Cannot read {path}: {error.strerror}.") from None
