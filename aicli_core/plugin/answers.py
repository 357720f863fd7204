"""Check what plugins give, before any of it is stored or acted on.

Structs do not check their fields when they are made, and one ill-typed value would make a job's
whole record unreadable.
"""

import functools
import os
import re
from collections.abc import Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from aicli_core.model.agents import Agent
from aicli_core.model.errors import Failure
from aicli_core.model.events import Details, Event, Remark
from aicli_core.model.jobs import Job
from aicli_core.model.json_lines import to_json
from aicli_core.model.updates import Check, Retry, Update
from aicli_core.plugin import reserved

T = TypeVar("T")

_ONLY_FROM = {
    "max_concurrent": ("check_run",),
    "workdir": ("prepare_job",),
    "paths": ("prepare_job",),
    "quotes": ("prepare_job",),
    "env": ("prepare_job", "resume_job"),
    "needs": ("prepare_job",),
    "output_schema": ("prepare_job",),
    "has_fallback": ("prepare_job", "review_attempt"),
    "skip_agent": ("prepare_job",),
    "estimated_usd": ("review_usage",),
}
_VERDICTS_ONLY_FROM = {
    Failure: ("review_usage", "review_attempt", "review_check", "complete_job"),
    Retry: ("review_attempt", "review_check"),
    Check: ("prepare_job", "review_attempt"),
}
_NO_CHANGE = Update()


class BadAnswer(TypeError):
    """The text says which part of the answer is wrong, and why."""


def checked(value: object, kind: type[T]) -> T:
    """The value as a `kind`, to any depth. A list will do for a tuple, and a path for text."""
    answer: T = _conform(value, kind, "its answer")
    return answer


def optional(value: object, kind: type[T]) -> T | None:
    return None if value is None else checked(value, kind)


def each(values: object, kind: type[T]) -> list[T]:
    return [checked(value, kind) for value in listed(values)]


def listed(values: object) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable | None):
        raise BadAnswer(f"its answer must be a list, not {type(values).__name__}")
    return list(values or ())


def agent(value: object) -> Agent:
    answer = checked(value, Agent)
    if not re.fullmatch(r"\w[\w.-]*", answer.id):
        raise BadAnswer(f"the agent id {answer.id!r} must be one word")
    _refuse_reserved([answer.id], reserved.AGENT_IDS, "agent id")
    return answer


def event(value: object) -> Event:
    answer: Event = _conform(value, Event, "an event")
    if isinstance(answer, Remark):
        raise BadAnswer("a Remark is reserved for ai-cli itself")
    if isinstance(answer, Details):
        _refuse_reserved(answer.values, reserved.OUTPUT_KEYS, "agentOutput key")
    return answer


def update(value: object, hook: str, plugin: str, job: Job) -> Update:
    if value is None:
        return _NO_CHANGE
    answer = checked(value, Update)
    for name, hooks in _ONLY_FROM.items():
        if hook not in hooks and getattr(answer, name) != getattr(_NO_CHANGE, name):
            raise BadAnswer(f"Update.{name} can be set only by {' or '.join(hooks)}")
    for kind, hooks in _VERDICTS_ONLY_FROM.items():
        if hook not in hooks and isinstance(answer.verdict, kind):
            raise BadAnswer(f"a {kind.__name__} can be given only by {' or '.join(hooks)}")
    _refuse_reserved(answer.result_keys(), reserved.RESULT_KEYS, "result key")
    for key in (*answer.result_keys(), *answer.output):
        if (owner := job.key_owners.get(key, plugin)) != plugin:
            raise BadAnswer(f"the key {key!r} belongs to plugin {owner}")
    check_variables(answer.env)
    _refuse_reserved(answer.output, reserved.OUTPUT_KEYS, "agentOutput key")
    if answer.workdir and not os.path.isabs(answer.workdir):
        raise BadAnswer("Update.workdir must be a full path")
    return replace(answer, note=_as_json(answer.note, "Update.note"))


def check_variables(env: Mapping[str, str | None]) -> None:
    for name, value in env.items():
        if not name or "=" in name[1:] or "\0" in f"{name}{value}":
            raise BadAnswer(f"the variable {name!r:.80} cannot be passed to a program")


def _refuse_reserved(names: Iterable[str], taken: Collection[str], what: str) -> None:
    for name in names:
        if name in taken:
            raise BadAnswer(f"the {what} {name!r} is reserved for ai-cli itself")


def _conform(value: Any, kind: Any, place: str) -> Any:
    if kind is Any or (type(value) is kind and not isinstance(value, Struct)):
        return value
    if isinstance(kind, TypeVar):
        return value
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        fitting = [part for part in parts if isinstance(part, type) and isinstance(value, part)]
        others = [part for part in parts if part is not NoneType]
        if fitting or len(others) == 1:
            return _conform(value, (fitting or others)[0], place)
    elif origin is Literal:
        if value in parts:
            return value
    elif origin in (list, tuple):
        if isinstance(value, list | tuple):
            return origin(_conform(item, parts[0], f"an item of {place}") for item in value)
    elif origin is dict:
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            items = {
                key: _conform(item, parts[1], f"{place}[{key!r}]") for key, item in value.items()
            }
            return _as_json(items, place) if parts[1] is Any and items else items
    elif kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif kind in (int, float):
        if isinstance(value, int | kind) and not isinstance(value, bool):
            return kind(value)
    elif isinstance(value, origin or kind):
        return _conform_struct(value, kind) if isinstance(value, Struct) else value
    # The value itself is left out, as it may be a secret and this text is stored.
    raise BadAnswer(f"{place} must be {_name_of(kind)}, and this {type(value).__name__} is not")


def _conform_struct(value: Struct, kind: type[Struct]) -> Struct:
    changes = {
        name: _conform(item, field_kind, f"{kind.__name__}.{name}")
        for name, field_kind, default in _fields_of(kind)
        if (item := getattr(value, name)) is not default
    }
    if kind in (Failure, Check) and not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", changes["kind"]):
        raise BadAnswer(f"the error kind {changes['kind']!r:.80} must be one word in lower case")
    return replace(value, **changes)


@functools.cache
def _fields_of(kind: type[Struct]) -> list[tuple[str, Any, Any]]:
    return [(field.name, field.type, field.default) for field in fields(kind)]


def _as_json(value: object, place: str) -> Any:
    try:
        return msgspec.json.decode(to_json(value))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise BadAnswer(f"{place} must be JSON data: {error}") from None


def _name_of(kind: Any) -> str:
    if get_origin(kind) in (Union, UnionType, Literal):
        return " or ".join(map(_name_of, get_args(kind)))
    return "None" if kind is NoneType else getattr(kind, "__name__", repr(kind))
