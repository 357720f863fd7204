"""Small text operations that the engine and plugins share."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import msgspec

T = TypeVar("T")

_encoder = msgspec.json.Encoder(enc_hook=repr)

_LATEST_TIME = 32_503_680_000  # the year 3000, which every system can format
_ESCAPES = (
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # CSI
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # OSC and other strings
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


def plain(text: str) -> str:
    """Remove escape sequences and control characters, keeping tabs and line feeds."""
    return re.sub(_ESCAPES, "", text)


def clip(text: str, limit: int) -> str:
    """Shorten to about `limit` characters, keeping the head and the tail."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[len(text) - half :]}"


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 10].split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def fits_in_argument(text: str) -> bool:
    """Linux allows 128 KiB an argument; Windows 32,767 characters a command, after quoting."""
    limit = 12_000 if sys.platform == "win32" else 100_000
    return "\0" not in text and len(text.encode()) <= limit


def iso_time(epoch: float) -> str:
    epoch = min(max(epoch, 0), _LATEST_TIME)  # an agent may give any number as a time
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch)) + f".{int(epoch % 1 * 1000):03}Z"


@overload
def json_line_reader(shape: type[T]) -> Callable[[str], T | None]: ...
@overload
def json_line_reader(shape: object) -> Callable[[str], Any]: ...
def json_line_reader(shape: Any) -> Callable[[str], Any]:
    """Make a function that reads one line as `shape`, and gives None for any other line."""
    decode = msgspec.json.Decoder(shape).decode

    def read(line: str) -> Any:
        try:
            return decode(line)
        except msgspec.ValidationError:
            return None
        except msgspec.DecodeError:
            # JavaScript agents cut text in the middle of an emoji, leaving half a surrogate pair.
            mended = _replace_lone_surrogates(line)
            return None if mended == line else read(mended)

    return read


def to_json(value: object) -> bytes:
    """For what plugins give: `json.loads` lets half an emoji through, which UTF-8 cannot hold."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        import json

        builtins = msgspec.to_builtins(value, enc_hook=repr)
        return json.dumps(builtins, ensure_ascii=False).encode(errors="replace")


def to_json_lines(values: Sequence[object]) -> bytes:
    try:
        return _encoder.encode_lines(values)
    except UnicodeEncodeError:
        return b"".join(to_json(value) + b"\n" for value in values)


def _replace_lone_surrogates(line: str) -> str:
    escape = r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)"
    return re.sub(escape, lambda match: "\ufffd" if match[1] else match[0], line)
