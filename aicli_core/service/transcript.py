"""Events as lines that a person reads, for `logs` and dashboards."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from aicli_core.model.events import (
    Event,
    Message,
    Notice,
    Outcome,
    Remark,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Waiting,
    tool_summary,
)
from aicli_core.model.text import one_line, plain

_OUTPUT_LINES = 4
_LONGEST_LINE = 100_000

Kind = Literal["message", "tool", "output", "note", "warning", "error"]


class TranscriptLine(Struct, frozen=True, gc=False):
    """One line of a transcript: when it was recorded, its kind, and text with no control code."""

    at: float
    kind: Kind
    text: str


class Transcriber:
    """Holds a message's unfinished last line until its next piece, or anything else, arrives."""

    def __init__(self) -> None:
        self._held, self._held_at = "", 0.0

    def add(self, event: Event) -> list[TranscriptLine]:
        return [
            TranscriptLine(passage.at, passage.kind, text)
            for passage in self.add_passages(event)
            for text in passage.text.split("\n")
        ]

    def add_passages(self, event: Event) -> list[TranscriptLine]:
        """Like `add`, but quicker: a message's lines stay joined by their line breaks."""
        if not isinstance(event, Message):
            described = [_line(event.at, kind, text) for kind, text in _describe(event)]
            return self.flush() + described if described else []
        passages = [] if event.continues else self.flush()
        whole, line_break, self._held = (self._held + event.text).rpartition("\n")
        self._held_at = event.at
        if line_break:
            passages.append(_line(event.at, "message", whole))
        return passages + self.flush() if len(self._held) > _LONGEST_LINE else passages

    def flush(self) -> list[TranscriptLine]:
        held, self._held = self._held, ""
        return [_line(self._held_at, "message", held)] if held else []


def transcript_lines(events: Iterable[Event]) -> Iterator[TranscriptLine]:
    """A job's events as the lines that `ai-cli logs` prints."""
    transcriber = Transcriber()
    for event in events:
        yield from transcriber.add(event)
    yield from transcriber.flush()


def _line(at: float, kind: Kind, text: str) -> TranscriptLine:
    is_plain = text.replace("\n", " ").isprintable()
    return TranscriptLine(at, kind, text if is_plain else plain(text))


def _describe(event: Event) -> Iterator[tuple[Kind, str]]:
    match event:
        case SessionStarted():
            yield "note", f"session {one_line(event.id)}"
        case ToolStarted():
            yield "tool", _call(event)
        case ToolEnded():
            if not event.had_start:
                yield "tool", _call(event)
            lines = event.output.strip().splitlines()
            yield from (("output", f"  {line[:200]}") for line in lines[:_OUTPUT_LINES])
            if len(lines) > _OUTPUT_LINES:
                yield "output", "  ..."
            if event.status in ("failed", "cancelled"):
                code = f" with exit code {event.exit_code}" if event.exit_code else ""
                yield "warning", f"  {event.status}{code}"
        case Notice():
            yield "warning", f"warning: {one_line(event.text, 500)}"
        case Remark():
            yield event.kind, event.text
        case Waiting():
            yield "note", f"waiting for {event.what}"
        case Outcome(error=error) if error:
            yield "error", f"{error.kind} error: {one_line(error.message, 500)}"


def _call(call: ToolStarted | ToolEnded) -> str:
    arguments = call.input if isinstance(call.input, dict) else {}
    if "command" in arguments:
        return one_line(f"$ {tool_summary(call)}")
    texts = [value for value in arguments.values() if isinstance(value, str)]
    return one_line(f"> {tool_summary(call)} {min(texts, key=_is_content, default='')}")


def _is_content(text: str) -> bool:
    """A path or a pattern says more about a call than what it writes."""
    return "\n" in text or len(text) > 200
