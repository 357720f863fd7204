"""Events as lines that a person reads, for `logs` and dashboards."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from aicli_core.events import (
    Event,
    Message,
    Notice,
    Outcome,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    tool_summary,
)
from aicli_core.text import one_line, plain

_OUTPUT_LINES = 4
_LONGEST_LINE = 100_000

Kind = Literal["message", "tool", "output", "note", "warning", "error"]


class TranscriptLine(Struct, frozen=True, gc=False):
    """`text` has no line break and no control code."""

    at: float
    kind: Kind
    text: str


class Transcriber:
    """Holds a message's unfinished last line until its next piece, or anything else, arrives."""

    def __init__(self) -> None:
        self._held = Message("")

    def add(self, event: Event) -> list[TranscriptLine]:
        if not isinstance(event, Message):
            described = [_line(event, kind, text) for kind, text in _describe(event)]
            return self.flush() + described if described else []
        lines = [] if event.continues else self.flush()
        *whole, rest = (self._held.text + event.text).split("\n")
        self._held = Message(rest, at=event.at)
        lines += [_line(event, "message", text) for text in whole]
        return lines + self.flush() if len(rest) > _LONGEST_LINE else lines

    def flush(self) -> list[TranscriptLine]:
        held, self._held = self._held, Message("")
        return [_line(held, "message", held.text)] if held.text else []


def transcript_lines(events: Iterable[Event]) -> Iterator[TranscriptLine]:
    transcriber = Transcriber()
    for event in events:
        yield from transcriber.add(event)
    yield from transcriber.flush()


def _line(event: Event, kind: Kind, text: str) -> TranscriptLine:
    return TranscriptLine(event.at, kind, text if text.isprintable() else plain(text))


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
