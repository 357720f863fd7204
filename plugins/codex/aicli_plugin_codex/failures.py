"""Codex reports a failure as prose alone. Find the kind and the time to retry in it."""

import re
import time
from contextlib import suppress
from datetime import date, datetime

from aicli_core.api import ErrorKind, Failure, kind_of_http_status

_PHRASES: dict[ErrorKind, str] = {
    "session_not_found": r"no rollout found|(thread|session) not found|no saved session found",
    "rate_limit": r"usage limit|quota exceeded|rate limit reached|out of credits|spend cap",
    "auth": r"missing environment variable|(access|refresh) token|sign in again|not logged in",
}


def explain(message: str) -> Failure:
    kind = _kind(message)
    return Failure(kind, message, _retry_at(message) if kind == "rate_limit" else None)


def _kind(message: str) -> ErrorKind:
    if status := re.search(r"(?:unexpected|last) status:? (\d{3})\b", message):
        return kind_of_http_status(int(status[1]))
    kinds = (kind for kind, phrase in _PHRASES.items() if re.search(phrase, message, re.I))
    return next(kinds, "agent")


def _retry_at(message: str) -> float | None:
    if delay := re.search(r"(?i)try again in (\d+(?:\.\d+)?) ?(ms|s)", message):
        return time.time() + float(delay[1]) / (1000 if delay[2] == "ms" else 1)
    at = re.search(r"(?i)try again at (?:(\w+ \d+)\w\w, (\d+) )?(\d+):(\d\d) ([AP]M)", message)
    with suppress(ValueError):
        if at:
            day = datetime.strptime(f"{at[1]} {at[2]}", "%b %d %Y") if at[1] else date.today()
            hour = int(at[3]) % 12 + 12 * (at[5].upper() == "PM")
            # Local time with the seconds cut off, so only the minute's end is late enough.
            return datetime(day.year, day.month, day.day, hour, int(at[4])).timestamp() + 60
    return None
