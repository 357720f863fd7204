"""One reply of the model: what its events said, and whether it is whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
)

from aicli_plugin_direct_api.failures import ContextFull, ErrorReport, Passing
from aicli_plugin_direct_api.known import ApiFormat
from aicli_plugin_direct_api.task import Failed, Json
from aicli_plugin_direct_api.thoughts import LeadingThought

_MAX_PARTS = 5000
# Other words for the two good endings, "stop" and "tool_calls".
_SYNONYMS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed", "eos", "eos_token", "end"), "stop"),
    **dict.fromkeys(("tool_use", "tool_call", "function_call"), "tool_calls"),
}
_OUT_OF_TOKENS = ("length", "max_tokens", "max_output_tokens", "model_length")
_SERVER_TROUBLE = ("error", "network_error", "abort", "insufficient_system_resource")
_BROKEN_OFF = ("content_filter", "sensitive", "safety", "recitation", "refusal", "incomplete")


class Reply(ABC):
    """A subclass reads one format's events, on their way to Pydantic AI."""

    api_format: ClassVar[ApiFormat]

    def __init__(self) -> None:
        self.usage: Json = {}
        self.finish_reason: str | None = None
        self.ended = False
        self.error: ErrorReport | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._thought = LeadingThought()
        self._message_id: str | None = None

    @abstractmethod
    def take(self, event: Json) -> Iterable[Json]:
        """Note the event's usage and finish reason, and give the events to pass on."""

    @abstractmethod
    def events_in(self, body: Json) -> Iterable[Json]:
        """The events that would have streamed a reply that came whole."""

    @abstractmethod
    def join(self, first: Json, second: Json) -> bool:
        """If `second` only continues the text of `first`, add it there."""

    def last_events(self) -> Iterable[Json]:
        """What was held back until the stream's end."""
        return ()

    def payload_of(self, event: Json) -> object:
        """The part of an event that adds to the reply."""
        return event.get("delta", event)

    def annotate(self, response: ModelResponse) -> None:  # noqa: B027
        """Add what must go back to the provider, and that Pydantic AI does not keep."""

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning) + self._thought.content

    @property
    def has_begun(self) -> bool:
        return bool(self._text)

    @property
    def ended_oddly(self) -> bool:
        return self.finish_reason not in (None, "stop", "tool_calls")

    def add(self, event: ModelResponseStreamEvent) -> tuple[str, str]:
        """Take in one of Pydantic AI's events, and give its new text and reasoning."""
        text = reasoning = ""
        match event:
            case PartStartEvent(index=index) if index > _MAX_PARTS:
                raise Failed("limit", f"The reply had over {_MAX_PARTS:,} parts, and was cut off.")
            case PartStartEvent(part=TextPart() as part):
                text = part.content if part.id == self._message_id else f"\n\n{part.content}"
                self._message_id = part.id
            case PartStartEvent(part=ThinkingPart() as thought):
                reasoning = thought.content
            case PartDeltaEvent(delta=TextPartDelta() as delta):
                text = delta.content_delta
            case PartDeltaEvent(delta=ThinkingPartDelta() as more):
                reasoning = more.content_delta or ""
        if reasoning:
            self._reasoning.append(reasoning)
        answer = self._add_text(self._thought.filter(text))
        return answer, reasoning or (text if self._thought.is_open else "")

    def finish(self, response: ModelResponse) -> None:
        """Raise if the reply is not whole. Else take in the text that was held back."""
        self._check_finished()
        if not (self._thought.is_open and response.tool_calls):  # a call ends a thought too
            self._add_text(self._thought.release())

    def _add_text(self, text: str) -> str:
        if not self._text:
            text = text.lstrip("\r\n")  # such as the blank line after </think>
        if text:
            self._text.append(text)
        return text

    def _check_finished(self) -> None:
        reason = self.finish_reason
        if reason in _OUT_OF_TOKENS:
            raise Failed(
                "limit",
                "The model ran out of tokens in the middle of its reply. "
                "Raise max_tokens in the provider's extra_body, or ask for less at once.",
            )
        message = f"The provider broke off its reply: {reason}."
        if reason == "model_context_window_exceeded":
            raise Failed("limit", message) if self.has_begun else ContextFull(message)
        if reason in _SERVER_TROUBLE:
            raise Passing("agent", message)
        if reason in _BROKEN_OFF:
            raise Failed("agent", message)
        if not (reason or self.ended):
            raise Passing("agent", "The stream ended before the reply did. Resume to try again.")

    def _note_finish(self, reason: object) -> None:
        if reason:
            self.finish_reason = _SYNONYMS.get(word := str(reason).lower(), word)

    def _note_usage(self, usage: object) -> None:
        """Servers repeat running totals, so the last figure stands, unless it is a blank."""
        for name, figure in usage.items() if isinstance(usage, dict) else ():
            if figure or (figure is not None and name not in self.usage):
                self.usage[name] = figure


def join_text(first: Json, second: Json, *keys: str) -> bool:
    for key in keys:
        if isinstance(first.get(key), str) and isinstance(second.get(key), str):
            first[key] += second[key]
            return True
    return False


def object_at(parent: Json, key: str) -> Json:
    return value if isinstance(value := parent.get(key), dict) else {}
