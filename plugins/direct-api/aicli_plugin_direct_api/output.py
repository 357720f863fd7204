"""The agent's stdout: one JSON line per event, with no key in it."""

import sys
from typing import Any

import msgspec

from aicli_core.api import Event, Message, Secrets
from aicli_plugin_direct_api import xml_calls

_MAX_WAITING_CHARS = 4096


class Output:
    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets

    def emit(self, event: Event | dict[str, Any]) -> None:
        """A dict is a line for the raw log alone."""
        line = self.secrets.redact(msgspec.json.encode(event).decode())
        sys.stdout.buffer.write(line.encode() + b"\n")
        sys.stdout.buffer.flush()


class LiveText:
    """Shows a reply's text as it arrives, holding back what may become a key or tool call."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._waiting = ""
        self._shown = 0
        self._paused = False

    def add(self, piece: str) -> None:
        if self._paused:
            return
        text = self._waiting + piece
        markup_at, self._paused = xml_calls.possible_start(text)
        ready = "" if self._paused else text[: self._output.secrets.safe_length(text[:markup_at])]
        # Blank space is held back too, so that a blank reply gives no message.
        if ready.strip():
            self._show(ready)
            text = text[len(ready) :]
        self._waiting = text
        self._paused |= len(text) > _MAX_WAITING_CHARS  # it is searched again for each piece

    def finish(self, whole: str) -> None:
        """Show the rest of `whole`, the reply's text without its tool calls."""
        if whole.strip() and (rest := whole[self._shown :]):
            self._show(rest)

    def _show(self, text: str) -> None:
        self._output.emit(Message(text, continues=self._shown > 0))
        self._shown += len(text)
