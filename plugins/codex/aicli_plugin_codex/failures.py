"""Codex reports a failure as prose alone. Find the kind and the time to retry in it."""

import re
from contextlib import suppress
from datetime import date, datetime

from aicli_core.api import ErrorKind, Failure, kind_of_error, one_line, retry_time

# What Codex words in its own way, beyond the common wording that `kind_of_error` knows.
_PHRASES: dict[ErrorKind, str] = {
    "session_not_found": r"no rollout found|(thread|session) not found|invalid (thread|session) id",
    "rate_limit": r"upgrade to plus",
    "auth": r"missing environment variable|(access|refresh) token|sign in again",
    "limit": r"reason: max_output_tokens|token budget exhausted|exceeds the maximum length",
}
_NO_SANDBOX = (
    "Codex's own sandbox, which read-only needs, cannot start here. Allow user namespaces "
    "(see `ai-cli doctor`), or use another agent or access 'workspace'."
)


def explain(message: str) -> Failure:
    if reason := re.search(r"\bbwrap: .*", message):
        return Failure("agent", f"{_NO_SANDBOX} It said: {one_line(reason[0], 300)}")
    kind = _kind(message)
    if kind == "rate_limit":
        return Failure(kind, message, retry_time(message) or _clock_time(message))
    return Failure(kind, message)


def _kind(message: str) -> ErrorKind:
    if status := re.search(r"(?:unexpected|last) status:? (\d{3})\b", message):
        return kind_of_error(message, int(status[1]))
    if (common := kind_of_error(message)) != "agent":
        return common
    kinds = (kind for kind, phrase in _PHRASES.items() if re.search(phrase, message, re.I))
    return next(kinds, "agent")


def _clock_time(message: str) -> float | None:
    at = re.search(r"(?i)try again at (?:(\w+ \d+)\w\w, (\d+) )?(\d+):(\d\d) ([AP]M)", message)
    with suppress(ValueError):
        if at:
            day = datetime.strptime(f"{at[1]} {at[2]}", "%b %d %Y") if at[1] else date.today()
            hour = int(at[3]) % 12 + (12 if at[5].upper() == "PM" else 0)
            # It is local time with the seconds cut off, so wait for the end of that minute.
            return datetime(day.year, day.month, day.day, hour, int(at[4])).timestamp() + 60
    return None
