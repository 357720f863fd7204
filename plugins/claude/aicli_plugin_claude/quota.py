"""The plan's limits: from Claude's usage request, else as a recent job saw them."""

import time
from datetime import datetime
from typing import Any

import msgspec

from aicli_core.api import Attempt, Host, Probe, QuotaReport, Refused, iso_time
from aicli_plugin_claude import control

_KEY = "claude/quota"
_RECENT_SEC = 3600
_WINDOWS = {"five_hour": "session", "seven_day": "weekAllModels", "seven_day_sonnet": "weekSonnet"}
# The contract's figures for an interactive session. A query has no session.
_SESSION = ("sessionCostUsd", "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")

Windows = dict[str, tuple[float, float | None]]  # percent used, and when it resets


def remember(host: Host, attempt: Attempt) -> None:
    host.save(_KEY, {"at": attempt.ended or time.time(), "info": attempt.quota})


def query(probe: Probe, host: Host) -> QuotaReport:
    try:
        answer = control.ask(probe, "get_usage")
    except Refused:
        if recent := _from_recent_job(host):
            return recent
        raise
    limits = answer.get("rate_limits") or {}
    if windows := _requested_windows(limits):
        usage = _usage(windows, limits) | {"plan": answer.get("subscription_type")}
        return QuotaReport("control-request", usage)
    reason = (
        "Claude Code gave no plan limits, and no job of the last hour saw any. "
        "They exist only for a subscription login, not for an API key."
    )
    return _from_recent_job(host) or QuotaReport("control-request", reason=reason)


def _requested_windows(limits: dict[str, Any]) -> Windows:
    return {
        name: (window["utilization"], _epoch(window.get("resets_at")))
        for name in _WINDOWS
        if (window := limits.get(name)) and window.get("utilization") is not None
    }


def _epoch(iso: str | None) -> float | None:
    return datetime.fromisoformat(iso).timestamp() if iso else None


def _from_recent_job(host: Host) -> QuotaReport | None:
    saved, now = host.load(_KEY), time.time()
    if not saved or now - saved["at"] > _RECENT_SEC:
        return None
    info = saved["info"]
    reported = info.get("unifiedWindows") or {info.get("rateLimitType"): info}
    # Here utilization is a fraction, and a window that has since reset says nothing about now.
    windows: Windows = {
        name: (round(window["utilization"] * 100, 1), window["resetsAt"])
        for name in _WINDOWS
        if (window := reported.get(name))
        and window.get("utilization") is not None
        and (window.get("resetsAt") or 0) > now
    }
    if not windows:
        return None
    return QuotaReport("job-events", _usage(windows, info) | {"observedAt": iso_time(saved["at"])})


def _usage(windows: Windows, source: object) -> dict[str, Any]:
    usage: dict[str, Any] = {}
    for name, prefix in _WINDOWS.items():
        percent, resets = windows.get(name, (None, None))
        usage[f"{prefix}Percent"] = percent
        usage[f"{prefix}ResetAt"] = iso_time(resets) if resets else None
    return usage | dict.fromkeys(_SESSION) | {"raw": msgspec.json.encode(source).decode()}
