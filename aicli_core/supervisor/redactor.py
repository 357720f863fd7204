"""Keep secrets out of an attempt's events, a batch at a time.

A batch is searched before the parser, which may cut a secret short, and again after it, as it may
put one together from pieces or escapes. Only a batch that has a secret is gone through in detail.
"""

from collections.abc import Iterable

from aicli_core.model.events import Message, Outcome, ToolEnded, ToolStarted
from aicli_core.model.jobs import HeldText
from aicli_core.model.redaction import PUBLIC_CHARS, REDACTED, Secrets

_END_A_MESSAGE = {ToolStarted, ToolEnded, Outcome}


class Redactor:
    def __init__(self, secrets: Secrets, held: HeldText | None) -> None:
        self._secrets = secrets
        self.held = held

    def lines(self, lines: Iterable[str]) -> Iterable[str]:
        if not self._secrets:
            return lines
        batch = list(lines)
        return map(self._secrets.redact, batch) if self._secrets.count("\n".join(batch)) else batch

    def events(self, events: list[object]) -> list[object]:
        """The events with no secret in them, less any text that has to wait for the next batch."""
        if not (self._secrets and events):
            return events
        held, self.held = self.held, None
        events, open_at, is_streamed = _join_pieces([held.piece, *events] if held else events)
        shown = held.shown if held else 0
        if open_at is not None:
            already_shown = shown if open_at == 0 else 0
            events[open_at] = self._hold_end(events[open_at], is_streamed, already_shown)
        events = self._secrets.redact_data(events)
        if shown and isinstance(first := events[0], Message):
            head, marker, rest = first.text.partition(REDACTED)
            events[0] = Message(head[shown:] + marker + rest, continues=True)
        return events

    def rest(self) -> list[object]:
        """What was held back, once no more can follow."""
        held, self.held = self.held, None
        if held is None:
            return []
        text = self._secrets.redact(held.piece.text, start=held.shown)
        return [Message(text, held.piece.continues)]

    def _hold_end(self, message: object, is_streamed: bool, shown: int) -> Message:
        assert isinstance(message, Message)
        text = message.text
        cut = self._secrets.safe_length(text)
        if not (end := text[cut:]):
            return message
        # Most messages come whole, and should not lack their last letter until the next one.
        if not is_streamed and len(end) <= PUBLIC_CHARS:
            self.held = HeldText(Message(end, continues=True), shown=len(end))
            return message
        self.held = HeldText(Message(end, message.continues or cut > 0), max(shown - cut, 0))
        return Message(text[:cut], message.continues)


def _join_pieces(events: list[object]) -> tuple[list[object], int | None, bool]:
    """Make one event of each message's pieces.

    Also gives the place of the message that may yet go on, and whether it has come in pieces.
    """
    joined: list[object] = []
    later: dict[int, list[str]] = {}
    open_at, is_streamed = None, False
    for event in events:
        if type(event) is Message and type(event.text) is str and event.text:
            is_streamed = event.continues
            if is_streamed and open_at is not None:
                later.setdefault(open_at, []).append(event.text)
                continue
            open_at = len(joined)
        elif type(event) in _END_A_MESSAGE:
            open_at = None
        joined.append(event)
    for at, pieces in later.items():
        first = joined[at]
        assert isinstance(first, Message)
        joined[at] = Message("".join([first.text, *pieces]), first.continues)
    return joined, open_at, is_streamed
