"""Read agents' JSON lines, and write our own."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import msgspec

T = TypeVar("T")

_encoder = msgspec.json.Encoder(enc_hook=repr)
_MAX_DROPPED_FIELDS = 32
_UNKNOWN_TAG = r"Invalid value .* - at `\$\.\w+`"


@overload
def json_line_reader(shape: type[T]) -> Callable[[str], T | None]: ...
@overload
def json_line_reader(shape: object) -> Callable[[str], Any]: ...
def json_line_reader(shape: Any) -> Callable[[str], Any]:
    """Make a function that reads one line as `shape`, and gives None for any other line.

    A value of the wrong type is taken as absent, so that an odd figure does not cost the whole
    line. A field that decides success should therefore have no default, or a safe one.
    """
    decode = msgspec.json.Decoder(shape).decode

    def read(line: str) -> Any:
        try:
            return decode(line)
        except msgspec.ValidationError as error:
            if re.fullmatch(_UNKNOWN_TAG, str(error)):  # common, and no other field can save it
                return None
            return _without_odd_values(_read_any(line), shape)
        except msgspec.DecodeError:
            # JavaScript agents cut text in the middle of an emoji, leaving half a surrogate pair.
            mended = _replace_lone_surrogates(line)
            return None if mended == line else read(mended)

    return read


def _read_any(line: str) -> Any:
    try:
        return msgspec.json.decode(_replace_lone_surrogates(line))
    except msgspec.DecodeError:
        return None


def _without_odd_values(document: Any, shape: Any) -> Any:
    """Remove each value that does not fit. If its field is required, the object around it goes."""
    for _ in range(_MAX_DROPPED_FIELDS):
        try:
            return msgspec.convert(document, shape)
        except msgspec.ValidationError as error:
            # The place reads like `$.content[0].text`. It shows a dict's key only as `[...]`.
            place = str(error).partition(" - at `$")[2].partition("[...]")[0]
        steps = [key or int(index) for key, index in re.findall(r"\.([^.[`]+)|\[(\d+)\]", place)]
        try:
            parent = document
            for step in steps[:-1]:
                parent = parent[step]
            del parent[steps[-1]]
        except (LookupError, TypeError):
            break
    return None


def _replace_lone_surrogates(line: str) -> str:
    escape = r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)"
    return re.sub(escape, lambda match: "\ufffd" if match[1] else match[0], line)


def to_json(value: object) -> bytes:
    """Encode what a plugin gave. Half an emoji, which UTF-8 cannot hold, is replaced."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        return _encoder.encode(_encodable(msgspec.to_builtins(value, enc_hook=repr)))


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    return list(map(_encodable, value)) if isinstance(value, list | tuple) else value


def to_json_lines(values: Sequence[object]) -> bytes:
    try:
        return _encoder.encode_lines(values)
    except UnicodeEncodeError:
        return b"".join(to_json(value) + b"\n" for value in values)
