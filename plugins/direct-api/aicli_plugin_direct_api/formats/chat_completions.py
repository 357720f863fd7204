"""OpenAI's chat completions, in all the ways that other servers speak them."""

from collections.abc import Iterator
from typing import Any, cast

import httpx2
from openai import omit
from openai.types.chat import ChatCompletionMessageParam
from pydantic_ai.messages import ModelResponse, ThinkingPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.settings import ModelSettings

from aicli_plugin_direct_api.failures import ErrorReport
from aicli_plugin_direct_api.formats import Format, base_settings, openai_sdk, provider_fields
from aicli_plugin_direct_api.formats.call_fragments import ToolCalls
from aicli_plugin_direct_api.provider import Provider, set_for
from aicli_plugin_direct_api.reply import Reply, join_text, object_at
from aicli_plugin_direct_api.task import Json
from aicli_plugin_direct_api.tools import TOOLS

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_PROFILE = OpenAIModelProfile(
    openai_chat_send_back_thinking_parts=False,  # `_Model` sends them, by `replay_reasoning`
    openai_chat_function_tools_require_reasoning_off=False,  # extra_body may have turned it off
    thinking_tags=("\0<", "\0>"),  # none: `Reply` finds such thoughts, in every format
    ignore_streamed_leading_whitespace=False,
)


class _Reply(Reply):
    api_format = "chat_completions"

    def __init__(self) -> None:
        super().__init__()
        self._fragments = ToolCalls(TOOLS)
        self._fields: Json = {}

    def take(self, event: Json) -> Iterator[Json]:
        choice = _first_choice(event)
        self._note_usage({"cost": event.get("cost")})
        for holder in (object_at(event, "x_groq"), choice, event):
            self._note_usage(holder.get("usage"))
        if error := event.get("error") or choice.get("error"):
            raise ErrorReport(error)
        if event.get("object") == "error":
            raise ErrorReport(event)
        self._note_finish(choice.get("finish_reason"))

        delta = _delta_of(choice)
        for fragment in delta.get("tool_calls") or ():
            self._fragments.add(fragment)
        provider_fields.gather(self._fields, delta)
        field = next((name for name in _REASONING_FIELDS if delta.get(name)), "")
        if reasoning := provider_fields.text_of(delta.get(field)):
            yield _chunk({"reasoning" if field == "reasoning" else "reasoning_content": reasoning})
        if text := provider_fields.text_of(delta.get("content") or delta.get("refusal")):
            yield _chunk({"content": text})

    def events_in(self, body: Json) -> Iterator[Json]:
        # Some gateways report an error in a 200, under names of their own.
        yield body if body.get("choices") or body.get("error") else {"error": body or "{}"}

    def join(self, first: Json, second: Json) -> bool:
        return join_text(
            self.payload_of(first), self.payload_of(second), "content", *_REASONING_FIELDS
        )

    def last_events(self) -> Iterator[Json]:
        calls = self._fragments.assembled()
        self._fields |= provider_fields.of_calls(calls)
        standard = [
            {"index": index, "id": call["id"], "function": call["function"]}
            for index, call in enumerate(calls)
        ]
        yield _chunk({"tool_calls": standard})

    def payload_of(self, event: Json) -> Json:
        return _delta_of(_first_choice(event))

    def annotate(self, response: ModelResponse) -> None:
        response.metadata = (response.metadata or {}) | {provider_fields.KEY: self._fields}


class _Model(OpenAIChatModel):
    # What is sent for a turn that had no reasoning. With None, no reasoning is sent at all.
    blank_reasoning: str | None = None

    def _map_model_response(self, message: ModelResponse) -> ChatCompletionMessageParam | None:
        mapped = super()._map_model_response(message)
        if mapped is not None:
            sent = cast(Json, mapped)
            provider_fields.put_back(sent, (message.metadata or {}).get(provider_fields.KEY, {}))
            sent |= self._reasoning_fields(message)
        return mapped

    def _reasoning_fields(self, message: ModelResponse) -> Json:
        if self.blank_reasoning is None:
            return {}
        thoughts = [part for part in message.parts if isinstance(part, ThinkingPart)]
        text = "".join(thought.content for thought in thoughts)
        # vLLM reads only the field that it wrote.
        as_written = {thought.id: text for thought in thoughts if thought.id}
        return as_written | {"reasoning_content": text or self.blank_reasoning}


class ChatCompletions(Format):
    reply_type = _Reply
    model: _Model

    def __init__(self, provider: Provider, model: str, client: httpx2.AsyncClient) -> None:
        profile = openai_sdk.profile_of(provider, model)
        self.model = _Model(model, provider=openai_sdk.connect(client, profile, _PROFILE))
        needed = profile.get("openai_chat_thinking_field") == "reasoning_content"
        setting = set_for(model, provider.replay_reasoning)
        # In the order to try them. Some DeepSeek models take "" for a missing field.
        choices: dict[bool | None, list[str | None]] = {
            True: ["", " "],
            False: [None],
            None: ["", " ", None] if needed else [None, "", " "],
        }
        self.model.blank_reasoning, *self._other_blanks = choices[setting]
        self._asks_for_usage = True

    def settings(self, extra_body: Json, effort: str | None) -> ModelSettings:
        body: Json = {"tool_choice": omit} | extra_body
        if not self._asks_for_usage:
            body["stream_options"] = omit
        as_given = openai_sdk.effort_as_given(self.model.profile, effort)
        return cast(ModelSettings, base_settings(body, None if as_given else effort) | as_given)

    def adapt(self, said: str, has_answered: bool) -> str | None:
        if "reasoning_content" in said or "reasoning content" in said:
            if not self._other_blanks:
                return None
            self.model.blank_reasoning = self._other_blanks.pop(0)
            return "replay_reasoning"
        # Not every gateway that refuses this field says so.
        if self._asks_for_usage and ("stream_options" in said or not has_answered):
            self._asks_for_usage = False
            return "stream_options"
        return None


FORMAT = ChatCompletions


def _first_choice(chunk: Json) -> Json:
    choices: list[Any] = chunk.get("choices") or []
    return next((c for c in choices if isinstance(c, dict) and not c.get("index")), {})


def _delta_of(choice: Json) -> Json:
    return object_at(choice, "delta") or object_at(choice, "message")


def _chunk(delta: Json) -> Json:
    return {"choices": [{"index": 0, "delta": delta}]}
