"""One reply of the model, gathered from a stream's chunks or from a single JSON body."""

import json
from collections.abc import Container
from typing import Any

from aicli_core.api import kind_of_http_status
from aicli_plugin_direct_api.task import Failed
from aicli_plugin_direct_api.tool_calls import Json, ToolCalls

# What providers want back. Echoing every field would not do: some reject their own.
_PROVIDER_FIELDS = (
    "extra_content",
    "reasoning_details",
    "reasoning_opaque",
    "provider_specific_fields",
    "thinking_blocks",
)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_OUT_OF_TOKENS = ("length", "max_tokens", "model_length")
_BROKEN_OFF = ("error", "content_filter", "abort", "insufficient_system_resource")


class Reply:
    def __init__(self, tool_names: Container[str]) -> None:
        self.calls = ToolCalls(tool_names)
        self.provider_fields: Json = {}
        self.usage: Json = {}
        self.finish_reason: str | None = None
        self.ended = False
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    def add(self, chunk: Json) -> tuple[str, str]:
        """Take in a chunk, and give its new text and reasoning."""
        choice: Json = next((c for c in chunk.get("choices") or () if not c.get("index")), {})
        # Some servers repeat running totals in every chunk, so the last figure stands.
        usage = chunk.get("usage") or choice.get("usage") or {}
        figures = {"cost": chunk.get("cost")} | usage
        self.usage |= {key: value for key, value in figures.items() if value is not None}
        if error := chunk.get("error") or choice.get("error"):
            raise _failure(error)
        if chunk.get("object") == "error":
            raise _failure(chunk)
        self.finish_reason = choice.get("finish_reason") or self.finish_reason

        delta = choice.get("delta") or choice.get("message") or {}
        for fragment in delta.get("tool_calls") or ():
            self.calls.add(fragment)
        for name in _PROVIDER_FIELDS:
            if delta.get(name):
                self.provider_fields[name] = _merge(self.provider_fields.get(name), delta[name])
        text = text_of(delta.get("content") or delta.get("refusal"))
        reasoning = text_of(next(filter(None, map(delta.get, _REASONING_FIELDS)), None))
        self._text.append(text)
        self._reasoning.append(reasoning)
        return text, reasoning

    def check_finished(self) -> None:
        if self.finish_reason in _OUT_OF_TOKENS:
            raise Failed(
                "limit",
                "The model ran out of tokens in the middle of its reply. "
                "Raise max_tokens in the provider's extra_body, or ask for less at once.",
            )
        if self.finish_reason in _BROKEN_OFF:
            raise Failed("agent", f"The provider broke off its reply: {self.finish_reason}.")
        if not (self.finish_reason or self.ended):
            raise Failed("agent", "The stream ended before the reply did. Resume to try again.")


def text_of(content: object) -> str:
    """Content is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def error_text(error: Any) -> str:
    """A server's own words, from any of the usual shapes."""
    if isinstance(error, list) and len(error) == 1:
        return error_text(error[0])
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                # OpenRouter's own message is only "Provider returned error".
                cause = isinstance(more := error.get("metadata"), dict) and more.get("raw")
                return error_text(error[key]) + (f": {error_text(cause)}" if cause else "")
    return error if isinstance(error, str) else json.dumps(error)


def _failure(error: Any) -> Failed:
    code = str(error.get("code") or error.get("type")) if isinstance(error, dict) else ""
    status = int(code) if code.isdecimal() else None
    if "rate_limit" in code or "quota" in code:
        status = 429
    said = error_text(error)
    return Failed(kind_of_http_status(status), f"The provider reported an error: {said}")


def _merge(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        old.extend(new)
        return old
    return old if new is None else new
