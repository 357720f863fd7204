"""Codex sends a schema in OpenAI's strict mode, which answers 400 to most hand-written ones."""

from typing import Any

_NOTES = {"title", "description", "$schema"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
_SHAPES = {"type", "enum", "const", "anyOf", "items", "$ref", "$defs"}
_KEYWORDS = _NOTES | _BOUNDS | _SHAPES | {"properties", "required", "additionalProperties"}


def is_strict(schema: Any) -> bool:
    """Whether strict mode surely takes the schema. The answer is validated either way."""
    return _fits(schema) and schema.get("type") == "object" and "anyOf" not in schema


def _fits(schema: Any) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _KEYWORDS:
        return False
    if "$ref" in schema:
        return len(schema) == 1
    types = schema.get("type", ())
    properties = schema.get("properties", {})
    if "object" in types and not (
        "properties" in schema
        and schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(properties)
    ):
        return False
    parts = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "array" in types:
        parts.append(schema.get("items"))
    return bool(types or "anyOf" in schema) and all(map(_fits, parts))
