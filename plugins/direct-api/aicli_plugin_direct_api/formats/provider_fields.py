"""Fields of a chat message that its provider wants back, such as signatures of reasoning.

Pydantic AI keeps some of them for one provider each. Behind a gateway, any may come from anywhere.
"""

from typing import Any

from aicli_plugin_direct_api.task import Json

KEY = "provider_fields"  # in a response's metadata

# Echoing every field would not do: some providers reject their own.
_FIELDS = (
    "extra_content",
    "reasoning_details",
    "reasoning_opaque",
    "provider_specific_fields",
    "thinking_blocks",
)
_STREAMED_TEXTS = ("text", "summary", "thinking")


def gather(fields: Json, delta: Json) -> None:
    for name in _FIELDS:
        if delta.get(name):
            fields[name] = _merge(fields.get(name), delta[name])


def of_calls(calls: list[Json]) -> Json:
    extras = [
        _without(call, "id", "type") | {"function": _without(call["function"], "name", "arguments")}
        for call in calls
    ]
    return {"tool_calls": extras} if any(extra != {"function": {}} for extra in extras) else {}


def put_back(message: Json, fields: Json) -> None:
    message |= _without(fields, "tool_calls")
    calls = zip(message.get("tool_calls", ()), fields.get("tool_calls", ()), strict=False)
    for call, extra in calls:
        call |= extra | {"function": extra["function"] | call["function"]}


def text_of(content: object) -> str:
    """Content is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _merge(old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        merged = old if isinstance(old, dict) else {}
        merged |= {key: _merge(merged.get(key), value) for key, value in new.items()}
        return merged
    if isinstance(new, list):
        blocks = old if isinstance(old, list) else []
        for block in new:
            if blocks and _continues(blocks[-1], block):
                _extend(blocks[-1], block)
            else:
                blocks.append(block)
        return blocks
    return old if new is None else new


def _continues(block: Any, piece: Any) -> bool:
    """One signed block is streamed as many pieces with one type and index, the signature last."""
    if not (isinstance(block, dict) and isinstance(piece, dict)):
        return False
    is_text = any(key in block for key in _STREAMED_TEXTS) and "type" in block
    same = all(block.get(key) == piece.get(key, block.get(key)) for key in ("type", "index", "id"))
    return is_text and same and not block.get("signature")


def _extend(block: Json, piece: Json) -> None:
    for key, value in piece.items():
        if key in _STREAMED_TEXTS and isinstance(value, str):
            text = block.pop(key, None) or ""  # its only reference, so it grows without a copy
            text += value
            block[key] = text
        elif value is not None:
            block[key] = value


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
