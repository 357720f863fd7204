"""An operation is declared once, as a typed function. Its MCP tool and CLI command are derived."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Struct

from aicli_core.model.errors import Refused

F = TypeVar("F", bound=Callable[..., Any])

JobRef = int | str  # the pid or the name of a job or a batch


class Arg(Struct, frozen=True):
    """How a parameter appears over MCP and on the command line.

    Put it in the parameter's `Annotated`, or give it to an Option. Calling models read `help` with
    every request, so keep it short.
    """

    help: str = ""
    mcp_name: str | None = None
    flags: tuple[str, ...] = ()  # CLI spellings that go before the derived one
    positional: bool = False
    names_a_model: bool = False  # so that the shell completes it
    mcp_required: bool = False  # though the CLI and Python have a default
    cli_help: str = ""  # where `help` names what only MCP has, or is too terse for a person
    negatable: bool = False  # for a flag whose absence is not false: `--no-NAME` gives false
    over_mcp: bool = True  # false keeps it from models: only the CLI and Python have it
    # Of `run`. `user` keeps it from a project's file, and `limit` lets that only lower it.
    preset: Literal["any", "user", "limit", "never"] = "any"
    for_retry: bool = False  # of `run`: `retry` takes it too, in place of what the job had
    internal: bool = False  # of `run`, for the plugin's own calls from Python: no interface has it


class Option(Struct, frozen=True):
    """One argument of an operation, such as one that a plugin adds to `run`.

    `name` is its keyword in Python, and with dashes its flag. `type` is str, int, float, bool, a
    Literal, a list of one of those, or a dict, which the CLI reads from a JSON file.
    """

    name: str
    type: Any
    arg: Arg = Arg()
    required: bool = False

    @property
    def mcp_name(self) -> str:
        return self.arg.mcp_name or self.name

    def spellings(self) -> set[str]:
        flags = (flag.lstrip("-").replace("-", "_") for flag in self.arg.flags)
        return {self.name, self.mcp_name, *flags}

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
        elif self.item_type is str and type(value) in (int, float):
            value = str(value)
        return msgspec.convert(value, self.item_type, strict=False)


class Call(Struct, frozen=True):
    """A call of `run`, before anything is checked.

    `given` has those of its arguments that could have been preset, with any `session_id` and the
    plugins' options. `access` is the level that it gets with no preset. `options` are all that
    `run` takes.
    """

    folder: str
    given: dict[str, Any]
    access: str
    options: tuple[Option, ...]


class Preset(Struct, frozen=True):
    """A value for an argument of `run` that the caller left out.

    `source` tells the user where it is set. `is_default` means that nobody chose it for this job.
    """

    value: Any
    source: str
    is_default: bool = False


class Operation(Struct, frozen=True):
    """Something that a client can do, from which an MCP tool and a command are derived.

    `function` takes a Client first, and the first paragraph of its docstring describes it. `tool`
    is its name over MCP, and the three flags are the protocol's hints about it.

    A sandboxed job's calls are carried out outside its sandbox. So it gets only the tools that are
    `read_only`, and those that are `for_sandboxed` because they check `client.inside` themselves.
    """

    function: Callable[..., Any]
    tool: str | None = None
    read_only: bool = False
    destructive: bool = False
    open_world: bool = False
    for_sandboxed: bool = False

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
    for_sandboxed: bool = False,
) -> Callable[[F], F]:
    """Declare a function as an Operation, with the arguments that have an `Annotated` Arg.

    Trouble with the state folder comes out of it as Refused.
    """

    def declare(function: F) -> F:
        @functools.wraps(function)
        def guarded(client: Any, /, *args: Any, **kwargs: Any) -> Any:
            with client.operating():
                if tool and client.is_sandboxed:
                    return client.forward(declared, args, kwargs)
                return function(client, *args, **kwargs)

        declared = Operation(guarded, tool, read_only, destructive, open_world, for_sandboxed)
        guarded.operation = declared  # type: ignore[attr-defined]
        return cast(F, guarded)

    return declare


def operation_of(function: Callable[..., Any]) -> Operation:
    """The Operation of a function that has the `@operation` decorator."""
    declared: Operation = function.operation  # type: ignore[attr-defined]
    return declared


def convert_arguments(options: Iterable[Option], given: Mapping[str, object]) -> dict[str, Any]:
    """Check arguments by name and type. Null and empty text stand for an absent argument."""
    options = list(options)
    known = {name: option for option in options for name in (option.name, option.mcp_name)}
    if unknown := [name for name in given if name not in known]:
        allowed = ", ".join(it.mcp_name for it in options if not it.arg.internal) or "none"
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


def as_list(given: Iterable[str | os.PathLike[str]] | str | os.PathLike[str]) -> list[str]:
    """A Python caller may give one value for a list, and paths for text."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(item) for item in items]


@functools.cache
def _options_of(function: Callable[..., Any]) -> list[Option]:
    _client, *parameters = inspect.signature(function).parameters.values()
    options = []
    for parameter in parameters:
        annotation = parameter.annotation
        if isinstance(annotation, str):  # the first parameter's may name what is not imported
            annotation = eval(annotation, inspect.unwrap(function).__globals__)
        if get_origin(annotation) is Annotated:
            kind, arg = get_args(annotation)
            required = parameter.default is parameter.empty
            options.append(Option(parameter.name, _plain_type(kind), arg, required))
    return options


def _plain_type(kind: Any) -> Any:
    """Of a union, the first member: the others, such as None or a path, are for Python callers."""
    is_union = get_origin(kind) in (Union, UnionType) and kind != JobRef
    return get_args(kind)[0] if is_union else kind
