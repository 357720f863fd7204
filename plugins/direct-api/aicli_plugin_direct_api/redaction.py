"""Keep the configured keys out of all that is shown, sent or saved."""

import json
import os
from collections.abc import Iterable
from typing import Self

from aicli_plugin_direct_api.provider import key_variables_of, keys_of
from aicli_plugin_direct_api.providers import Providers

MARKER = "[redacted]"
_SHORTEST_SECRET = 16  # anything shorter is a placeholder, such as "ollama"


class Secrets:
    def __init__(self, keys: Iterable[str] = (), variables: Iterable[str] = ()) -> None:
        secret = {key for key in keys if len(key) >= _SHORTEST_SECRET}
        secret |= {json.dumps(key)[1:-1] for key in secret}
        self._keys = sorted(secret, key=len, reverse=True)  # one key may hold another
        self._variables = set(variables)
        self._redacted_lines: set[str] = set()

    @classmethod
    def of(cls, providers: Providers) -> Self:
        entries = providers.entries.values()
        return cls(
            (key for entry in entries for key in keys_of(entry)),
            (variable for entry in entries for variable in key_variables_of(entry)),
        )

    def redact(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, MARKER)
        return text

    def redact_for_model(self, text: str) -> str:
        """Redact, and remember the changed lines in case the model tries to write them back."""
        redacted = self.redact(text)
        for key in self._keys:
            redacted = _redact_cut_copies(redacted, key)
        if redacted != text:
            self._redacted_lines |= _marked_lines(redacted) - _marked_lines(text)
        return redacted

    def unsafe_tail(self, text: str) -> int:
        """How much of a stream's end must wait, because the next piece could complete a key."""
        return max((overlap(text, key) for key in self._keys), default=0)

    def would_lose_key(self, before: str, after: str) -> bool:
        """Whether a file's new content has the marker where a key belongs."""
        if after.count(MARKER) <= before.count(MARKER):
            return False
        copied = (_marked_lines(after) - _marked_lines(before)) & self._redacted_lines
        return bool(copied) or any(after.count(key) < before.count(key) for key in self._keys)

    def clean_environment(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self._variables and self.redact(value) == value
        }


def overlap(text: str, word: str) -> int:
    """The length of the longest start of `word` that `text` ends with."""
    at = text.find(word[0], max(0, len(text) - len(word)))
    while at >= 0 and not word.startswith(text[at:]):
        at = text.find(word[0], at + 1)
    return len(text) - at if at >= 0 else 0


def _redact_cut_copies(text: str, key: str) -> str:
    """Redact a key that `cut`, `head` or `ps` shortened, if at least half of it is left."""
    shortest = max(_SHORTEST_SECRET, len(key) // 2)
    if key[:shortest] in text or key[-shortest:] in text:
        for length in range(len(key) - 1, shortest - 1, -1):
            text = text.replace(key[:length], MARKER).replace(key[-length:], MARKER)
    return text


def _marked_lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines() if MARKER in line}
