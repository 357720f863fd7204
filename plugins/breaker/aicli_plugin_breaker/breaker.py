"""Count starts in a sliding window. All processes share the count; each has its own settings."""

import math
import os
import sys
import time
import zlib
from collections.abc import Callable

from aicli_core.api import Host, Job, Request

KEY = "breaker/state"
PREFIX = "AI_CLI_BREAKER_"
DEFAULTS = {"WINDOW_SEC": 60, "MAX_STARTS": 30, "DUP_LIMIT": 6, "COOLDOWN_SEC": 120}


def breaker_check(job: Job, prompt: str, host: Host) -> str | None:
    return check(host, job.request, prompt, time.time)


def check(host: Host, request: Request, prompt: str, clock: Callable[[], float]) -> str | None:
    """Record a start, or say why it is refused. The caller holds the store's transaction."""
    if _word("DISABLED") in ("true", "1"):
        return None
    blocking = _word("MODE") != "warn"
    now, state = clock(), host.load(KEY) or {}
    window, cooldown = _number("WINDOW_SEC"), _number("COOLDOWN_SEC")

    # abs(): a clock that is set back must not stretch the cooldown or the window without end.
    if blocking and "tripped" in state and (since := abs(now - state["tripped"])) < cooldown:
        return _refusal(state["reason"], cooldown - since)
    starts = [start for start in state.get("starts", ()) if abs(now - start[0]) < window]
    fingerprint = _fingerprint(request, prompt)
    reason = _excess([other for _, other in starts], fingerprint, window)
    if reason and blocking:
        host.save(KEY, {"tripped": now, "reason": reason})
        return _refusal(reason, cooldown)
    if reason:
        print(f"ai-cli: the circuit breaker would have tripped. {reason}", file=sys.stderr)
    host.save(KEY, state | {"starts": [*starts, (now, fingerprint)]})
    return None


def _excess(recent: list[int], fingerprint: int, window: float) -> str | None:
    if (count := recent.count(fingerprint) + 1) > _number("DUP_LIMIT"):
        return (
            f"Reason: duplicate, {count} starts with the same agent, prompt, folder and session "
            f"in {window:g} s (the limit is {PREFIX}DUP_LIMIT)."
        )
    if (count := len(recent) + 1) > _number("MAX_STARTS"):
        return f"Reason: rate, {count} starts in {window:g} s (the limit is {PREFIX}MAX_STARTS)."
    return None


def _refusal(reason: str, seconds_left: float) -> str:
    return (
        f"The circuit breaker refuses all starts for {math.ceil(seconds_left)} more seconds. "
        f"{reason} Earlier jobs go on: list them and wait for them instead of starting more."
    )


def _fingerprint(request: Request, prompt: str) -> int:
    """A checksum is enough: a false trip would take a whole run of colliding prompts."""
    place = ascii((request.target.agent, request.folder, request.session_id))
    return zlib.crc32(prompt.encode(), zlib.crc32(place.encode()))


def _word(name: str) -> str:
    return os.environ.get(PREFIX + name, "").strip().lower()


def _number(name: str) -> float:
    try:
        value = float(_word(name))
    except ValueError:
        return DEFAULTS[name]
    return value if 0 < value < math.inf else DEFAULTS[name]
