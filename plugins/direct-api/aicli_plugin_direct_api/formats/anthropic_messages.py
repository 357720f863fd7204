"""Anthropic's Messages API."""

from collections.abc import Iterator
from itertools import count
from typing import cast

import httpx2
from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.settings import ModelSettings

from aicli_plugin_direct_api.failures import ErrorReport
from aicli_plugin_direct_api.formats import (
    PLACEHOLDER_KEY,
    PLACEHOLDER_URL,
    Format,
    renamed_settings,
)
from aicli_plugin_direct_api.known import ANTHROPIC_VERSION
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply, join_text, object_at
from aicli_plugin_direct_api.task import Json

_NO_USAGE = {"usage": {"input_tokens": 0, "output_tokens": 0}}  # the SDK rejects malformed usage


class _Reply(Reply):
    api_format = "anthropic_messages"

    def __init__(self) -> None:
        super().__init__()
        self._started = self._in_block = False
        self._numbers = count()
        self._blocks: dict[object, int] = {}  # our index for the server's, which it may reuse

    def take(self, event: Json) -> Iterator[Json]:
        kind, message = str(event.get("type")), object_at(event, "message")
        if kind == "error" or event.get("error"):
            raise ErrorReport(event)
        self._note_usage(message.get("usage"))
        if not self._started:  # not every server sends this event
            self._started = True
            start = {"id": "", "model": "", "content": []} | message | _NO_USAGE
            yield {"type": "message_start", "message": start}
        if kind.startswith("content_block_"):
            index = event.get("index")
            if kind == "content_block_start" or index not in self._blocks:
                self._blocks[index] = next(self._numbers)
            self._in_block = kind != "content_block_stop"
            yield event | {"index": self._blocks[index]}
        elif kind == "message_delta":
            delta = object_at(event, "delta")
            self._note_usage(event.get("usage"))
            self._note_finish(delta.get("stop_reason"))
            yield event | {"delta": delta} | _NO_USAGE
        elif kind == "message_stop":
            self.ended = bool(self.finish_reason) or not self._in_block
            yield event

    def events_in(self, body: Json) -> Iterator[Json]:
        if not isinstance(body.get("content"), list):
            raise ErrorReport(body)
        yield {"type": "message_start", "message": body | {"content": []}}
        for index, block in enumerate(body["content"]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": body.get("stop_reason")}}
        yield {"type": "message_stop"}

    def join(self, first: Json, second: Json) -> bool:
        deltas = object_at(first, "delta"), object_at(second, "delta")
        same = first.get("index") == second.get("index")
        return same and join_text(*deltas, "text", "thinking", "partial_json")


class Messages(Format):
    reply_type = _Reply

    def __init__(self, provider: Provider, model: str, client: httpx2.AsyncClient) -> None:
        sdk = AsyncAnthropic(
            base_url=PLACEHOLDER_URL,
            api_key=PLACEHOLDER_KEY,
            http_client=client,
            max_retries=0,
            default_headers=ANTHROPIC_VERSION,
        )
        self.model = AnthropicModel(model, provider=AnthropicProvider(anthropic_client=sdk))
        self._caches = True  # Anthropic caches only on request, and it saves most of the cost

    def settings(self, extra_body: Json, effort: str | None) -> ModelSettings:
        caching = {"anthropic_cache_messages": self._caches}
        return cast(ModelSettings, renamed_settings(extra_body, effort) | caching)

    def adapt(self, said: str, has_answered: bool) -> str | None:
        if self._caches and "cache_control" in said:
            self._caches = False
            return "cache_control"
        return None


FORMAT = Messages
