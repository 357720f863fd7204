"""Make a conversation shorter. Each function gives a new list, or None if it can drop nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from aicli_plugin_direct_api.history import is_steering

_LONG_CHARS = 200
_DROPPED = "[dropped to save space]"


def without_old_tool_text(messages: list[ModelMessage]) -> list[ModelMessage] | None:
    """Blank the older half of the long results and arguments of tool calls."""
    long = [
        (part, short)
        for message in messages
        for part in message.parts
        if (short := _shortened(part)) is not part
    ]
    if not long:
        return None
    last, _ = long[-1]
    awaited = any(part is last for part in messages[-1].parts)  # a result that it has yet to see
    dropped = long[: (len(long) + (0 if awaited else 1)) // 2]
    return _with_parts(messages, dropped)


def without_old_turns(messages: list[ModelMessage]) -> list[ModelMessage] | None:
    """Drop the older half of the earlier prompts' turns, or else of the latest prompt's steps."""
    *earlier, latest = _prompt_positions(messages)
    if earlier:
        return messages[[*earlier, latest][(len(earlier) + 1) // 2] :]
    steps = [at for at, message in enumerate(messages) if isinstance(message, ModelResponse)]
    if len(steps) < 2:
        return None
    cut = steps[len(steps) // 2]
    return [messages[latest], *filter(is_steering, messages[:cut]), *messages[cut:]]


def without_earlier_images(messages: list[ModelMessage]) -> list[ModelMessage] | None:
    changes = [
        (part, replace(part, content="\n".join(map(_as_text, part.content))))
        for message in messages[: _prompt_positions(messages)[-1]]
        for part in message.parts
        if isinstance(part, UserPromptPart) and not isinstance(part.content, str)
    ]
    return _with_parts(messages, changes)


def is_prompt(message: ModelMessage) -> bool:
    """Whether it begins a turn."""
    if not isinstance(message, ModelRequest) or is_steering(message):
        return False
    return isinstance(message.parts[0], UserPromptPart)


def _prompt_positions(messages: list[ModelMessage]) -> list[int]:
    return [at for at, message in enumerate(messages) if is_prompt(message)]


def _as_text(content: object) -> str:
    return content if isinstance(content, str) else "[an image was here]"


def _shortened(part: object) -> object:
    if isinstance(part, ToolReturnPart) and len(str(part.content)) > _LONG_CHARS:
        return replace(part, content=_DROPPED)
    if isinstance(part, ToolCallPart):
        arguments = part.args_as_dict()
        kept = {key: value for key, value in arguments.items() if len(str(value)) <= _LONG_CHARS}
        if kept != arguments:
            # Not under the argument's own name, or a model that copied it would write it to a file.
            return replace(part, args=kept | {"long_arguments": _DROPPED})
    return part


def _with_parts(
    messages: list[ModelMessage], changes: Sequence[tuple[object, Any]]
) -> list[ModelMessage] | None:
    if not changes:
        return None
    new = {id(old): part for old, part in changes}

    def changed(message: Any) -> Any:
        return replace(message, parts=[new.get(id(part), part) for part in message.parts])

    return list(map(changed, messages))
