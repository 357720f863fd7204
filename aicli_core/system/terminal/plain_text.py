"""Turn what a program prints on a terminal into plain lines."""

import re

from aicli_core.model.text import plain

_MAX_HELD_CHARS = 1 << 20
_MAX_ESCAPE_CHARS = 4096

_UNFINISHED = re.compile(
    r"(?:\x1b[\]PX^_][^\x07\x1b]*\x1b?|\x1b\[[0-?]*[ -/]*|\x1b[ -/]*)\Z",
)
# ConPTY moves the cursor in place of writing blank lines and runs of spaces.
_TO_A_ROW = re.compile(r"\x1b\[\d+;1H")
_FORWARD = re.compile(r"\x1b\[(\d{0,3})C")
_TO_LINE_START = re.compile(r"\r|\x1b\[[01]?G")
_ERASE_LINE = re.compile(r"\x1b\[[02]?K")


class Transcript:
    """A line is held until it ends, because it may yet be redrawn, as a spinner's is.

    No escape sequence holds a line feed, so that also mends those split between reads.
    """

    def __init__(self) -> None:
        self._held = ""

    def feed(self, output: str) -> str:
        lines, newline, rest = output.rpartition("\n")
        if not newline:
            self._held += rest
            return self.flush() if len(self._held) > _MAX_HELD_CHARS else ""
        text, self._held = self._held + lines + newline, rest
        return _render(text)

    def flush(self) -> str:
        """Give up waiting for the line's end. Only an unfinished escape sequence stays behind."""
        unfinished = _UNFINISHED.search(self._held, max(0, len(self._held) - _MAX_ESCAPE_CHARS))
        end = unfinished.start() if unfinished else len(self._held)
        text, self._held = self._held[:end], self._held[end:]
        return _render(text)


def _render(text: str) -> str:
    text = _TO_A_ROW.sub("\n", text.replace("\r\n", "\n"))
    text = _FORWARD.sub(lambda move: " " * int(move[1] or 1), text)
    if not _TO_LINE_START.search(text):
        return plain(text)
    return "\n".join(map(_last_drawing, text.split("\n")))


def _last_drawing(line: str) -> str:
    for drawing in reversed(_TO_LINE_START.split(line)):
        if (text := plain(drawing)) or _ERASE_LINE.search(drawing):
            return text
    return ""
