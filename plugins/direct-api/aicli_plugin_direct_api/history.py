"""Make a session's messages fit for whichever model is asked next.

Signatures, reasoning and ids mean something only to the model that wrote them, and others reject
them. So each response records its origin, and goes elsewhere as plain text and calls.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from aicli_plugin_direct_api import thoughts
from aicli_plugin_direct_api.known import ApiFormat


def origin(provider: str, api_format: ApiFormat, model: str) -> str:
    return f"{provider} {api_format} {model}"


def from_origin(response: ModelResponse, origin: str) -> ModelResponse:
    return replace(response, metadata=(response.metadata or {}) | {"origin": origin})


def steering(text: str) -> ModelRequest:
    """A message that the user sent in the middle of a turn."""
    return ModelRequest([UserPromptPart(text)], metadata={"steers": True})


def is_steering(message: ModelMessage) -> bool:
    return bool(message.metadata and message.metadata.get("steers"))


def alternating(messages: list[ModelMessage]) -> Iterator[ModelMessage]:
    """Mistral, and many chat templates, refuse a user's message that follows a tool's result."""
    for message in messages:
        if is_steering(message):
            yield ModelResponse([TextPart("[paused for a message]")])
        yield message


def for_origin(messages: list[ModelMessage], origin: str) -> list[ModelMessage]:
    return list(_adapted(messages, origin))


def _adapted(messages: list[ModelMessage], origin: str) -> Iterator[ModelMessage]:
    numbers = count()
    new_ids: dict[str, str] = {}
    for message in messages:
        if not isinstance(message, ModelResponse):
            parts = [
                replace(part, tool_call_id=new_ids[part.tool_call_id])
                if isinstance(part, ToolReturnPart) and part.tool_call_id in new_ids
                else part
                for part in message.parts
            ]
            yield replace(message, parts=parts) if new_ids else message
        elif (message.metadata or {}).get("origin") == origin:
            new_ids = {}
            yield message
        else:
            # Mistral accepts only ids of nine letters and digits, and the others accept those too.
            new_ids = {call.tool_call_id: f"call{next(numbers):05}" for call in message.tool_calls}
            yield ModelResponse(list(_plain_parts(message, new_ids)) or [TextPart("[no answer]")])


def _plain_parts(message: ModelResponse, new_ids: dict[str, str]) -> Iterator[ModelResponsePart]:
    for part in message.parts:
        if isinstance(part, TextPart):
            _, text = thoughts.split(part.content)
            if text.strip():
                yield TextPart(text)
        elif isinstance(part, ToolCallPart):
            yield ToolCallPart(part.tool_name, part.args_as_dict(), new_ids[part.tool_call_id])
