"""Read a session without a `version`: OpenAI's chat messages, as the Node fork also keeps them."""

from collections.abc import Iterator
from itertools import groupby

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from aicli_plugin_direct_api import history
from aicli_plugin_direct_api.arguments import parse_arguments
from aicli_plugin_direct_api.formats import provider_fields
from aicli_plugin_direct_api.formats.provider_fields import text_of
from aicli_plugin_direct_api.task import Json


def from_chat(messages: list[Json], provider: str, model: str) -> Iterator[ModelMessage]:
    origin = history.origin(provider, "chat_completions", model)
    tool_names: dict[str, str] = {}
    for role, group in groupby(messages, lambda message: message["role"]):
        if role == "tool":
            yield ModelRequest([_result(message, tool_names) for message in group])
        elif role == "assistant":
            for response in map(_response, group):
                tool_names |= {call.tool_call_id: call.tool_name for call in response.tool_calls}
                yield history.from_origin(response, origin)
        else:
            yield from (ModelRequest([_prompt(message["content"])]) for message in group)


def _prompt(content: str | list[Json]) -> UserPromptPart:
    return UserPromptPart(content if isinstance(content, str) else list(map(_item, content)))


def _item(part: Json) -> UserContent:
    if "image_url" in part:
        return BinaryContent.from_data_uri(part["image_url"]["url"])
    return str(part["text"])


def _result(message: Json, tool_names: dict[str, str]) -> ToolReturnPart:
    call_id = message["tool_call_id"]
    return ToolReturnPart(tool_names[call_id], text_of(message["content"]), call_id)


def _response(message: Json) -> ModelResponse:
    parts: list[ModelResponsePart] = []
    if reasoning := message.get("reasoning_content"):
        parts.append(ThinkingPart(reasoning, id="reasoning_content"))
    text, calls = text_of(message.get("content")), message.get("tool_calls") or []
    if text.strip() or not calls:
        parts.append(TextPart(text if text.strip() else "[no answer]"))
    for call in calls:
        arguments = parse_arguments(call["function"]["arguments"]) or {}
        parts.append(ToolCallPart(call["function"]["name"], arguments, call["id"]))
    fields = provider_fields.of_calls(calls)
    provider_fields.gather(fields, message)
    return ModelResponse(parts, metadata={provider_fields.KEY: fields})
