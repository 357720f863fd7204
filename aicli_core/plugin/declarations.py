"""An operation is declared once, as a typed function. Its MCP tool and CLI command are derived."""

import functools
import inspect
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Struct

from aicli_core.model.errors import Refused

F = TypeVar("F", bound=Callable[..., Any])

JobRef = int | str  # a pid, or a job's name


class Arg(Struct, frozen=True):
    """Describes a parameter, inside `Annotated`."""

    help: str = ""
    mcp_name: str | None = None
    flags: tuple[str, ...] = ()  # CLI spellings that go before the derived one
    positional: bool = False
    names_a_model: bool = False  # so that the shell completes it
    mcp_required: bool = False  # though the CLI and Python have a default
    cli_help: str = ""  # where `help` names what only MCP has, or is too terse for a person


class Option(Struct, frozen=True):
    """One argument: str, int, float, bool, a Literal, a list of those, or a dict."""

    name: str
    type: Any
    arg: Arg = Arg()
    required: bool = False

    @property
    def mcp_name(self) -> str:
        return self.arg.mcp_name or self.name

    @property
    def is_list(self) -> bool:
        return get_origin(self.type) in (list, Sequence)

    @property
    def is_object(self) -> bool:
        return dict in (self.type, get_origin(self.type))

    @property
    def item_type(self) -> Any:
        return get_args(self.type)[0] if self.is_list else self.type

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.item_type) if get_origin(self.item_type) is Literal else ()

    def convert(self, value: object) -> Any:
        """Take a value as real clients send it: numbers, booleans, lists and objects as text."""
        try:
            if isinstance(value, str) and (self.is_object or (self.is_list and value[:1] == "[")):
                value = msgspec.json.decode(value)
            if not self.is_list:
                return self._convert_item(value)
            items = value if isinstance(value, list | tuple) else [value]
            return [self._convert_item(item) for item in items]
        except (msgspec.DecodeError, UnicodeError) as error:
            allowed = f" Use one of: {', '.join(self.choices)}." if self.choices else ""
            raise Refused(f"Invalid {self.mcp_name}: {error}.{allowed}") from None

    def _convert_item(self, value: object) -> Any:
        if self.choices and isinstance(value, str):
            value = value.strip().lower()
        elif self.type is str and type(value) in (int, float):
            value = str(value)
        return msgspec.convert(value, self.item_type, strict=False)


class Operation(Struct, frozen=True):
    """`function` takes a Client first. The first paragraph of its docstring describes it."""

    function: Callable[..., Any]
    tool: str | None = None
    read_only: bool = False
    destructive: bool = False
    open_world: bool = False

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split("\n\n")[0].split())

    @property
    def options(self) -> list[Option]:
        return _options_of(self.function)


def operation(
    tool: str | None = None,
    *,
    read_only: bool = False,
    destructive: bool = False,
    open_world: bool = False,
) -> Callable[[F], F]:
    """Declare an operation. Trouble with the state folder comes out of it as Refused."""

    def declare(function: F) -> F:
        @functools.wraps(function)
        def guarded(client: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return function(client, *args, **kwargs)
            except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
                raise explain(error, client.host.store.path) from error

        declared = Operation(guarded, tool, read_only, destructive, open_world)
        guarded.operation = declared  # type: ignore[attr-defined]
        return cast(F, guarded)

    return declare


def operation_of(function: Callable[..., Any]) -> Operation:
    declared: Operation = function.operation  # type: ignore[attr-defined]
    return declared


def convert_arguments(options: Iterable[Option], given: Mapping[str, object]) -> dict[str, Any]:
    """Check arguments by name and type. Null and empty text stand for an absent argument."""
    options = list(options)
    known = {name: option for option in options for name in (option.name, option.mcp_name)}
    if unknown := [name for name in given if name not in known]:
        allowed = ", ".join(option.mcp_name for option in options) or "none"
        raise Refused(f"Unknown argument {unknown[0]!r}. The arguments are: {allowed}.")
    arguments = {
        known[name].name: known[name].convert(value)
        for name, value in given.items()
        if value not in (None, "")
    }
    for option in options:
        if (option.required or option.arg.mcp_required) and option.name not in arguments:
            raise Refused(f"{option.mcp_name} is required. {option.arg.help}".strip())
    return arguments


@functools.cache
def _options_of(function: Callable[..., Any]) -> list[Option]:
    _client, *parameters = inspect.signature(function).parameters.values()
    options = []
    for parameter in parameters:
        if get_origin(parameter.annotation) is Annotated:
            kind, arg = get_args(parameter.annotation)
            required = parameter.default is parameter.empty
            options.append(Option(parameter.name, _plain_type(kind), arg, required))
    return options


def _plain_type(kind: Any) -> Any:
    """Of a union, the first member: the others, such as None or a path, are for Python callers."""
    is_union = get_origin(kind) in (Union, UnionType) and kind != JobRef
    return get_args(kind)[0] if is_union else kind


def explain(error: Exception, store: object) -> Refused:
    if isinstance(error, UnicodeEncodeError):
        return Refused("An argument is not valid Unicode text. Pass it as UTF-8.")
    if isinstance(error, OSError):
        return Refused(f"{error}. Check the permissions and the free space there.")
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        fix = "Another process is holding it: try again."
    elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        fix = "Move it aside to start a new one; the jobs' logs stay in their folders."
    else:
        fix = "Free some disk space, make its folder writable, or set AI_CLI_STATE_DIR."
    return Refused(f"The job store {store} cannot be used: {error}. {fix}")
