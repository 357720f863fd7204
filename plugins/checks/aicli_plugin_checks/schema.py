"""Check a JSON Schema, and find in an answer the JSON that matches it. Nothing is fetched."""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from aicli_core.api import Refused, one_line

MAX_SCHEMA_CHARS = 16_000
MAX_ANSWER_CHARS = 1_000_000
MAX_PROBLEMS = 5
MAX_FALSE_STARTS = 1000  # each costs a pass over the answer


class Mismatch(Exception):
    """The text says what is wrong with an answer, and where."""


def check_schema(schema: dict[str, Any]) -> None:
    try:
        if (size := len(msgspec.json.encode(schema).decode())) > MAX_SCHEMA_CHARS:
            raise Refused(f"output_schema has {size} characters. The limit is {MAX_SCHEMA_CHARS}.")
        _dialect(schema).check_schema(schema)
        resource = Resource.from_contents(schema, DRAFT202012)
        _check_references(resource, Registry().resolver_with_root(resource))
    except SchemaError as error:
        problem = f"{error.json_path}: {one_line(error.message)}"
        raise Refused(f"output_schema is not a valid JSON Schema. Fix {problem}") from None
    except RecursionError:
        raise Refused("output_schema is nested too deeply. Flatten it with $defs.") from None


def read_data(answer: str, schema: dict[str, Any]) -> Any:
    """The JSON in `answer`, if it matches. Raises Mismatch."""
    if len(answer) > MAX_ANSWER_CHARS:
        raise Mismatch(f"It is longer than {MAX_ANSWER_CHARS} characters.")
    try:
        validator = _dialect(schema)(schema, registry=Registry())
        data = _find_json(answer, validator)
        errors = validator.iter_errors(data)
        causes = [best_match([error]) for error in islice(errors, MAX_PROBLEMS)]
    except RecursionError:
        raise Mismatch("It is nested too deeply, or the schema is circular.") from None
    except Unresolvable as error:
        raise Mismatch(f"The schema refers to {error.ref!r}, which is not inside it.") from None
    if causes:
        raise Mismatch("; ".join(f"{c.json_path}: {one_line(c.message, 300)}" for c in causes))
    return data


def _dialect(schema: dict[str, Any]) -> type[Validator]:
    if not isinstance(schema.get("$schema"), str):
        return Draft202012Validator
    return validator_for(schema, Draft202012Validator)


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    contents = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, map(contents.get, ("$ref", "$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError):
            raise Refused(
                f"output_schema refers to {one_line(reference)!r}, which is not inside it. "
                "Nothing is fetched: put the definition under $defs."
            ) from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


def _find_json(answer: str, validator: Validator) -> Any:
    """Find the final JSON value, among any code fences, prose and earlier drafts."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(answer)
    values = _values_in(answer)
    blocks = answer.split("```")[1::2]
    fenced = [re.sub(r"(?i)^json\w*", "", block) for block in reversed(blocks)]
    for text in (*fenced, max(reversed(values), key=len, default="")):
        with suppress(msgspec.DecodeError):
            data = msgspec.json.decode(text)
            if isinstance(data, dict | list) and not _is_last(data, values, validator):
                raise Mismatch("It holds several JSON values. Give only the final one.")
            return data
    raise Mismatch("It holds no complete JSON value.")


def _is_last(data: Any, values: list[str], validator: Validator) -> bool:
    """Whether nothing that could just as well be the answer comes after `data`."""
    for value in map(json.loads, reversed(values)):
        if value == data:
            return True
        if type(value) is type(data) and validator.is_valid(value):
            break
    return False


def _values_in(prose: str) -> list[str]:
    """The objects and arrays. A broken object's parts do not count, nor what came before it."""
    scan, opening = json.JSONDecoder().raw_decode, re.compile(r'\[|\{(\s*")?')
    values: list[str] = []
    position, false_starts = 0, 0
    while false_starts < MAX_FALSE_STARTS and (found := opening.search(prose, position)):
        try:
            position = scan(prose, found.start())[1]
            values.append(prose[found.start() : position])
        except ValueError as error:
            position = max(getattr(error, "pos", 0), found.end())
            false_starts += 1
            if found[1]:
                values.clear()
    return values
