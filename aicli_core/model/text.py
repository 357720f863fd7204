"""Small text operations that the engine and plugins share."""

import os
import re
import sys
import time
from collections.abc import Sequence

_LATEST_TIME = 32_503_680_000  # the year 3000, which every system can format
_ESCAPES = (
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # CSI
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # OSC and other strings
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


def plain(text: str) -> str:
    """Remove escape sequences and control characters, keeping tabs and line feeds."""
    return text if text.isprintable() else re.sub(_ESCAPES, "", text)


def clip(text: str, limit: int) -> str:
    """Shorten to about `limit` characters, keeping the head and the tail."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[len(text) - half :]}"


def one_line(text: str, limit: int = 200) -> str:
    """Join all lines and runs of spaces, and shorten to `limit` characters."""
    line = " ".join(text[: limit * 10].split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def name_some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names for a message, and how many more there are.

    A file's name need not be valid UTF-8, but a result must be, so other bytes are escaped.
    """
    shown = os.fsencode(", ".join(names[:limit])).decode(errors="backslashreplace")
    return shown + (f" and {len(names) - limit} more" if len(names) > limit else "")


def fits_in_argument(text: str) -> bool:
    """Whether this system can pass the text to a program as one argument.

    Linux allows 128 KiB an argument, and Windows 32,767 characters a command, after quoting.
    """
    limit = 12_000 if sys.platform == "win32" else 100_000
    return "\0" not in text and len(text.encode()) <= limit


def iso_time(epoch: float) -> str:
    """Seconds since the epoch as results show times: ISO 8601 in UTC, with milliseconds."""
    epoch = min(max(epoch, 0), _LATEST_TIME)  # an agent may give any number as a time
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch)) + f".{int(epoch % 1 * 1000):03}Z"
