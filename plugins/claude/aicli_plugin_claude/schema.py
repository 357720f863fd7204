"""Claude exits on a schema with a keyword newer than draft 7, or a pattern that it cannot read."""

from typing import Any

_OF_SCHEMA = {"items", "additionalProperties", "not"}
_OF_LIST = {"anyOf", "oneOf", "allOf"}
_OF_MAP = {"properties", "$defs", "definitions"}
_PLAIN = {
    *("type", "enum", "const", "required", "format", "$ref"),
    *("title", "description", "default", "examples"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
}


def for_claude(schema: Any) -> dict[str, Any] | None:
    """The schema, or None if Claude might reject it. The answer is validated either way."""
    if not isinstance(schema, dict) or schema.get("type") != "object":  # it is a tool's input
        return None
    bare = {key: value for key, value in schema.items() if key != "$schema"}
    return bare if _is_safe(bare) else None


def _is_safe(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return isinstance(schema, bool)
    parts = [schema[key] for key in _OF_SCHEMA & schema.keys()]
    parts += [part for key in _OF_LIST for part in schema.get(key, ())]
    parts += [part for key in _OF_MAP for part in schema.get(key, {}).values()]
    return schema.keys() <= _PLAIN | _OF_SCHEMA | _OF_LIST | _OF_MAP and all(map(_is_safe, parts))
