"""What a provider's error means for the job."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from pydantic_ai.exceptions import (
    ModelAuthenticationError,
    ModelContextWindowExceededError,
    ModelQuotaExceededError,
)

from aicli_core.api import ErrorKind, kind_of_error, retry_time
from aicli_plugin_direct_api.task import Failed

_KINDS: dict[type[Exception], ErrorKind] = {
    ModelQuotaExceededError: "rate_limit",
    ModelContextWindowExceededError: "limit",
    ModelAuthenticationError: "auth",
}


class Passing(Failed):
    """The same request may work later."""

    def __init__(
        self, kind: ErrorKind, message: str, status: int | None = None, wait: float | None = None
    ) -> None:
        super().__init__(kind, message, None if wait is None else time.time() + wait)
        self.status, self.wait = status, wait


class Rejected(Failed):
    """The server will not take this request as it stands. `said` is its reason."""

    def __init__(self, message: str, said: str, kind: ErrorKind = "agent") -> None:
        super().__init__(kind, message)
        self.said = said


class ContextFull(Rejected):
    """The conversation is longer than the model can read."""

    def __init__(self, message: str) -> None:
        super().__init__(f"{message}\nStart a new session, or send less.", "", "limit")


@dataclass(eq=False)
class ErrorReport(Exception):
    """An error as the server sent it. One that came inside a 200 has no `status`."""

    body: Any
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def failure(self, provider: str, sorted_as: BaseException | None = None) -> Failed:
        """`sorted_as` is the exception that Pydantic AI made of this error."""
        text, codes = _text_of(self.body) or "no reason given", _codes_of(self.body)
        how = f"answered HTTP {self.status}" if self.status else "reported an error"
        message, said = f"{provider} {how}: {text}", " ".join([text[:2000], *codes])
        status = self.status or next((int(c) for c in codes if re.fullmatch(r"[45]\d\d", c)), None)
        kind = kind_of_error(said, status)
        if kind == "agent":
            kind = next((k for sort, k in _KINDS.items() if isinstance(sorted_as, sort)), kind)
        if kind == "auth":
            return Failed("auth", f"{message}\nCheck this provider's key.")
        if kind == "limit" or (kind == "agent" and status == 413):
            return ContextFull(message)
        if status is None and "invalid_request_error" in codes:
            status = 400
        wait = self._wait()
        passes = status is None or status in (408, 429) or status >= 500
        # Worth a retry: the model may write a valid call next time.
        if passes or "tool_use_failed" in codes or (kind == "rate_limit" and wait is not None):
            return Passing(kind, message, status, wait)
        if kind == "rate_limit":
            return Failed(kind, message)
        if status in (400, 422):
            return Rejected(message, said)
        if status in (*range(300, 400), 404, 405):
            message += "\nCheck the model's name, api_format, and base_url: most end in /v1."
        return Failed("agent", message)

    def _wait(self) -> float | None:
        value = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
            return float(value)
        until = retry_time(json.dumps(self.body))  # Gemini says it in the body alone
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(value):
                until = mktime_tz(date)
        return None if until is None else max(0, until - time.time())


def _text_of(error: Any) -> str:
    """A server's own words, from any of the usual shapes."""
    if isinstance(error, list) and len(error) == 1:
        return _text_of(error[0])
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                # OpenRouter's own message is only "Provider returned error".
                cause = isinstance(more := error.get("metadata"), dict) and more.get("raw")
                return _text_of(error[key]) + (f": {_text_of(cause)}" if cause else "")
    return error if isinstance(error, str) else json.dumps(error)


def _codes_of(error: Any) -> list[str]:
    if isinstance(error, list) and len(error) == 1:
        return _codes_of(error[0])
    if not isinstance(error, dict):
        return []
    codes = [str(error[key]) for key in ("code", "type", "status", "param") if error.get(key)]
    return codes + _codes_of(error.get("error"))
