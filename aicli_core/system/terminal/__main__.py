"""Run ARGV on a terminal, copy what it prints to stdout as plain text, and exit with its code."""

import re
import signal
import sys

from aicli_core.system.terminal import Terminal
from aicli_core.system.terminal.plain_text import Transcript

_COLUMNS = 30_000  # ConPTY breaks a line at the width, and repeats a character there
_CANNOT_START = 127

# Programs, and ConPTY itself, ask where the cursor is and what the terminal is, and then wait.
_QUESTION = re.compile(r"\x1b\[(?:6n|0?c)")
_REPLIES = {"n": "\x1b[1;1R", "c": "\x1b[?1;2c"}


def main(argv: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        terminal = Terminal.start(argv, columns=_COLUMNS, share_stderr=True)
    except OSError as error:
        print(f"{argv[0]} could not be started on a terminal: {error}", file=sys.stderr)
        return _CANNOT_START
    _relay(terminal)
    return terminal.close()


def _relay(terminal: Terminal) -> None:
    transcript = Transcript()
    tail = ""
    try:
        while (output := terminal.read(60)) is not None:
            for question in _QUESTION.finditer(tail + output):
                if question.end() > len(tail):
                    terminal.write(_REPLIES[question[0][-1]])
            tail = (tail + output)[-3:]
            _write(transcript.feed(output))
    finally:
        _write(transcript.flush())


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
