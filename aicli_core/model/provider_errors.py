"""Read the errors of model providers, which agents pass on as prose."""

import re
import time

from aicli_core.model.errors import ErrorKind

# In order of precedence: a limit on tokens per minute is often worded like a full context.
_WORDING: dict[ErrorKind, str] = {
    "rate_limit": (
        r"rate[ _-]?limit|usage[ _]limit|too many requests|tokens per min|resource[ _]exhausted"
        r"|quota (is |was |has been )?(exceeded|exhausted|reached)"
        r"|(exceeded|exhausted|insufficient)[ _](your )?(\w+ )?(quota|capacity)"
        r"|insufficient[ _](balance|credit|funds)|credit balance|out of (credits|extra usage)"
        r"|spend(ing)? (cap|limit)|arrearage|payment required|overloaded|at capacity"
        r"|\b(no|any) (credits?|balance)\b"
    ),
    "limit": (
        r"context[ _](length|size|window)|(prompt|input) is too long|maximum number of tokens"
        r"|range of input length|input tokens exceed|reduce the length of the messages"
        r"|maximum prompt length|exceeded model token limit|exceeds max length"
    ),
    "auth": (
        r"(invalid|incorrect|missing|expired|no)[ _](x-)?api[ _-]?key"
        r"|api[ _-]?key[ _](is )?(not valid|invalid|expired|missing)"
        r"|unauthori[sz]ed|unauthenticated|authentication[ _](error|failed|required)"
        r"|not (logged|signed) in|pass a valid api key"
    ),
}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(ms|milliseconds?|d|days?|h|hours?|m|min(?:ute)?s?|s|sec(?:ond)?s?)"
_SECONDS = {"ms": 0.001, "mil": 0.001, "d": 86400, "h": 3600, "m": 60, "s": 1}


def kind_of_http_status(status: int | None) -> ErrorKind:
    """`auth` or `rate_limit` for the statuses that mean those, and otherwise `agent`."""
    if status in (401, 403):
        return "auth"
    return "rate_limit" if status in (402, 429) else "agent"


def kind_of_error(text: str, status: int | None = None) -> ErrorKind:
    """The kind of a provider's error: `auth`, `rate_limit`, `limit` (a full context) or `agent`.

    Providers also report bad keys and empty accounts as HTTP 400 or 403, so only 401, 402 and 429
    are believed over the wording.
    """
    if status not in (401, 402, 429):
        for kind, wording in _WORDING.items():
            if re.search(wording, text, re.IGNORECASE):
                return kind
    return kind_of_http_status(status)


def retry_time(text: str) -> float | None:
    """When to try again, from wording such as "reset after 14h2m3s" or "retry in 20 seconds"."""
    lead = r"(?:try again|retry(?:ing)?|resets?) (?:in|after)|retry_?delay"
    delay = re.search(
        rf"(?:{lead})\W{{1,6}}((?:{_AMOUNT}(?![a-z])(?:,? (?:and )?)?)+)", text.lower()
    )
    if delay is None:
        return None
    amounts = re.findall(rf"{_AMOUNT}(?![a-z])", delay[1])
    return time.time() + sum(
        float(number) * (_SECONDS.get(unit[:3]) or _SECONDS[unit[0]]) for number, unit in amounts
    )
