"""What a person would see. agy redraws only the cells that changed, so its output is replayed."""

import re
import time
from collections.abc import Callable

import pyte

from aicli_core.api import Terminal

COLUMNS, ROWS = 220, 100
_SETTLE_SEC = 0.8

# None of these moves text, and pyte raises on some and prints a part of others.
_IRRELEVANT = re.compile(
    r"\x1b\[[<-?][0-?]*[ -/]*[@-gi-km-~]"  # private, other than modes
    r"|\x1b\[[0-?]*(?:m|[ -/]+[@-~])"  # colours and cursor shapes
    r"|\x1b[P_].*?\x1b\\"
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,99}[ -/]?|[P_][^\x1b]{0,999}\x1b?)?\Z")
_BARS_AND_BOXES = re.compile(r"[\u2500-\u259f\[\]]")


class _Stream(pyte.Stream):
    csi = pyte.Stream.csi | {"s": "save", "u": "restore", "S": "scroll_up", "T": "scroll_down"}
    events = pyte.Stream.events | set(csi.values())


class Screen(pyte.Screen):
    def __init__(self, terminal: Terminal, deadline: float) -> None:
        super().__init__(COLUMNS, ROWS)
        self._terminal, self._deadline = terminal, deadline
        self._stream = _Stream(self)
        self._unfinished = ""

    def feed(self, output: str) -> None:
        output = self._unfinished + output
        end = match.start() if (match := _UNFINISHED.search(output)) else len(output)
        self._unfinished = output[end:]
        self._stream.feed(_IRRELEVANT.sub("", output[:end]))

    def text(self) -> str:
        lines = (_BARS_AND_BOXES.sub(" ", line).strip() for line in self.display)
        return "\n".join(filter(None, lines))

    def wait_for(self, pattern: str) -> bool:
        """True once the text matches and has stopped changing; False if that never comes."""
        text, changed = self.text(), time.monotonic()
        while (now := time.monotonic()) < self._deadline:
            if now - changed > _SETTLE_SEC and re.search(pattern, text):
                return True
            output = self._terminal.read(0.1)
            if output is None:
                break
            if output:
                self.feed(output)
                if (drawn := self.text()) != text:
                    text, changed = drawn, time.monotonic()
        return False

    def write_process_input(self, data: str) -> None:
        self._terminal.write(data)

    def save(self, *_: int) -> None:
        self.save_cursor()

    def restore(self, *_: int) -> None:
        self.restore_cursor()

    def scroll_up(self, count: int) -> None:
        self._at_top(self.delete_lines, count)

    def scroll_down(self, count: int) -> None:
        self._at_top(self.insert_lines, count)

    def _at_top(self, shift: Callable[[int], None], count: int) -> None:
        x, y = self.cursor.x, self.cursor.y
        self.cursor.y = self.margins.top if self.margins else 0
        shift(count)
        self.cursor.x, self.cursor.y = x, y
