"""Read the errors of model providers, which agents pass on as prose."""

import re
import time

from aicli_core.model.errors import ErrorKind

# In order of precedence: a limit on tokens per minute is often worded like a full context.
_WORDING: dict[ErrorKind, str] = {
    "rate_limit": (
        r"rate[ _-]?limit|usage[ _]limit|too many requests|resource[ _]exhausted|throttl(ed|ing)"
        r"|tokens per (min|hour|day)|(hourly|daily|weekly|monthly) token|tokens, please wait"
        r"|quota (is |was |has been )?(exceeded|exhausted|reached)"
        r"|(exceeded|exhausted|insufficient)[ _](your )?(\w+ )?(quota|capacity)"
        r"|insufficient[ _](balance|credit|funds)|credit balance|out of (credits|extra usage)"
        r"|spend(ing)? (cap|limit)|arrearage|payment required|\b(no|any) (credits?|balance)\b"
        r"|overloaded|\b(at|over|no) capacity|no available (provider|channel)"
        r"|high (demand|traffic)(?!, which may cause)"  # that ending is said of any HTTP 500
        r"|\b(service|server|model|provider|system)s?[ _]?((is|are|currently|too) )*busy"
        r"|\bservice[ _]?((is|currently|temporarily) )*unavailable"
    ),
    "limit": (
        r"context[ _](length|size|window|limit)|max(imum)? (allowed )?(prompt|input|model) length"
        r"|(prompt|input|context|conversation) (is )?too (long|large)"
        r"|request[ _](entity )?too[ _]large"
        r"|(prompt|input)[ _](tokens?|length)\b.{0,40}\bexceed|range of input length"
        r"|too many (\w+ )?tokens|maximum number of tokens|more than max tokens"
        r"|token limit (is |was )?exceeded|exceed(s|ed) (the )?(model )?(token limit|max length)"
        r"|reduce the length of the messages|prompt budget|tokens \+ .?max_new_tokens"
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

    Providers also report bad keys and empty accounts as HTTP 400 or 403, so only 401, 402, 429
    and the statuses of an overload, 503 and 529, are believed over the wording.
    """
    if status in (503, 529):
        return "rate_limit"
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
