"""Find secrets in text, and put a marker in their place."""

import os
import re
from _blake2 import blake2b  # hashlib's own, without the megabytes of OpenSSL that hashlib loads
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from aicli_core.model.json_lines import to_json

T = TypeVar("T")

REDACTED = "[redacted]"
SHORTEST_SECRET = 16  # anything shorter may be a placeholder or a word, such as "ollama"
PUBLIC_CHARS = 2  # how much of a secret's start is not treated as secret
_MAX_DEPTH = 100


class Fingerprint(Struct, frozen=True):
    """Enough to recognise a secret in a text, and too little to recover it."""

    start: str
    length: int
    salt: bytes
    digest: bytes

    def fits(self, text: str) -> bool:
        return _digest(text, self.salt) == self.digest


class Secrets:
    """Values that must not be shown. Those under 16 characters are left out.

    Each is also found as JSON would escape it. A process that lacks the values can find them by
    their `fingerprints`, though more slowly.
    """

    def __init__(
        self, values: Iterable[str] = (), fingerprints: Iterable[Fingerprint] = ()
    ) -> None:
        # For each secret, the text to search for: all of it if that is known, or else its start.
        self._needles = {secret: secret.start for secret in fingerprints}
        self.add(values)

    def __bool__(self) -> bool:
        return bool(self._needles)

    def add(self, values: Iterable[str]) -> None:
        forms = {
            form for value in values if len(value) >= SHORTEST_SECRET for form in _forms(value)
        }
        for form in forms.difference(self._needles.values()):
            salt = os.urandom(8)
            secret = Fingerprint(form[:PUBLIC_CHARS], len(form), salt, _digest(form, salt))
            self._needles[secret] = form

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return tuple(self._needles)

    @property
    def longest(self) -> int:
        return max((secret.length for secret in self._needles), default=0)

    def count(self, text: str) -> int:
        return len(self._spans(text))

    def redact(self, text: str, *, start: int = 0) -> str:
        """The text from `start` on, with `[redacted]` for each secret that reaches into that."""
        kept = []
        for begin, end in self._spans(text):
            if end > start:
                kept.append(text[start:begin])
                start = end
        return REDACTED.join([*kept, text[start:]])

    def redact_cut(self, text: str) -> str:
        """Like `redact`, and also a secret's start or end, if that is at least half of it."""
        text = self.redact(text)
        for value in self._needles.values():
            shortest = max(SHORTEST_SECRET, len(value) // 2)
            if value[:shortest] in text or value[-shortest:] in text:
                for length in range(len(value) - 1, shortest - 1, -1):
                    text = text.replace(value[:length], REDACTED).replace(value[-length:], REDACTED)
        return text

    def redact_data(self, data: T) -> T:
        """Redact each text in JSON data or an event. Without a secret, that takes one search."""
        with suppress(TypeError, ValueError, RecursionError):  # a parser's data may be no JSON
            if not (self and self.count(to_json(data).decode(errors="replace"))):
                return data
        return cast(T, self._redact_each(data, depth=0))

    def safe_length(self, text: str) -> int:
        """How much of a stream's text can be redacted by itself, whatever may follow it."""
        cut = len(text)
        for secret, needle in self._needles.items():
            at = text.find(needle[0], max(len(text) - secret.length + 1, 0))
            while 0 <= at < cut and not needle.startswith(text[at : at + len(needle)]):
                at = text.find(needle[0], at + 1)
            if at >= 0:
                cut = min(cut, at)
        # The last letters of a whole secret may look like the first ones of another.
        near = max(cut - self.longest, 0)
        spans = self._spans(text[near:]) if cut < len(text) else ()
        return next((near + end for begin, end in spans if begin < cut - near < end), cut)

    def _redact_each(self, value: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            return REDACTED
        if isinstance(value, str):
            return self.redact(value) if len(value) >= SHORTEST_SECRET else value
        redact = partial(self._redact_each, depth=depth + 1)
        if isinstance(value, dict):
            return {redact(key): redact(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(redact, value))
        if isinstance(value, Struct):
            return replace(value, **{name: redact(item) for name, item in asdict(value).items()})
        return value

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are, in order. Those that overlap count as one."""
        spans: list[tuple[int, int]] = []
        for begin, end in sorted(self._find(text)):
            if spans and begin < spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], end)
            else:
                spans.append((begin, end))
        return spans

    def _find(self, text: str) -> Iterator[tuple[int, int]]:
        for secret, needle in self._needles.items():
            at = text.find(needle)
            while at >= 0:
                end = at + secret.length
                found = len(needle) == secret.length or secret.fits(text[at:end])
                if found:
                    yield at, end
                at = text.find(needle, end if found else at + 1)


def _forms(value: str) -> set[str]:
    """As it is, in JSON, and in JSON within JSON, as a tool's arguments are. Most have one form."""
    escaped = _escaped(value)
    in_ascii = re.sub(r"[^\0-\x7f]", _unicode_escape, escaped)
    return {value, escaped, _escaped(escaped), in_ascii, _escaped(in_ascii)}


def _escaped(text: str) -> str:
    return to_json(text).decode()[1:-1]


def _unicode_escape(letter: re.Match[str]) -> str:
    return "".join(f"\\u{unit}" for unit in letter[0].encode("utf-16-be").hex(" ", 2).split())


def _digest(text: str, salt: bytes) -> bytes:
    data = text.encode(errors="surrogatepass")
    return blake2b(data, digest_size=8, salt=salt, usedforsecurity=False).digest()
