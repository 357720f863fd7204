"""The plan's limits: from Claude's usage request, else as a recent job saw them."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from aicli_core.api import Host, Probe, QuotaReport, QuotaWindow, Refused, iso_time
from aicli_plugin_claude import control, seen_quota

_RECENT_SEC = 3600
_WINDOWS = {"five_hour": "session", "seven_day": "weekAllModels", "seven_day_sonnet": "weekSonnet"}
_LABELS = {
    "five_hour": "session",
    "seven_day": "week all models",
    "seven_day_sonnet": "week sonnet",
}
_WEEK_MINUTES = 7 * 24 * 60
# Keys that the Node tools give for an interactive session. A query has none, so they are null.
_SESSION = ("sessionCostUsd", "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")

Windows = dict[str, tuple[float, float | None]]  # percent used, and when it resets


def query_usage(probe: Probe, host: Host) -> QuotaReport:
    try:
        answer = control.ask(probe, "get_usage")
    except Refused:
        if recent := _from_recent_job(host):
            return recent
        raise
    limits = answer.get("rate_limits") or {}
    if windows := _requested_windows(limits):
        usage = _usage(windows, limits) | {"plan": answer.get("subscription_type")}
        return QuotaReport("control-request", usage, windows=_quota_windows(windows))
    reason = (
        "Claude Code gave no plan limits, and no job of the last hour saw any. "
        "They exist only for a subscription login, not for an API key."
    )
    return _from_recent_job(host) or QuotaReport("control-request", reason=reason)


def _requested_windows(limits: dict[str, Any]) -> Windows:
    by_model = {
        f"seven_day_{window.get('display_name', 'model')}".lower(): window
        for window in limits.get("model_scoped") or ()
    }
    return {
        name: (window["utilization"], _epoch(window.get("resets_at")))
        for name, window in (*_measured(limits), *_measured(by_model))
    }


def _measured(limits: dict[Any, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The five-hour and weekly windows that have a figure."""
    for name, window in limits.items():
        timed = name == "five_hour" or str(name).startswith("seven_day")
        if timed and isinstance(window, dict) and window.get("utilization") is not None:
            yield name, window


def _epoch(iso: str | None) -> float | None:
    return datetime.fromisoformat(iso).timestamp() if iso else None


def _from_recent_job(host: Host) -> QuotaReport | None:
    saved, now = host.load(seen_quota.KEY), time.time()
    if not saved or now - saved["at"] > _RECENT_SEC:
        return None
    info = saved["info"]
    reported = info.get("unifiedWindows") or {info.get("rateLimitType"): info}
    # Here utilization is a fraction, and a window that has since reset says nothing about now.
    windows: Windows = {
        name: (round(window["utilization"] * 100, 1), window["resetsAt"])
        for name, window in _measured(reported)
        if (window.get("resetsAt") or 0) > now
    }
    if not windows:
        return None
    usage = _usage(windows, info) | {"observedAt": iso_time(saved["at"])}
    return QuotaReport("job-events", usage, windows=_quota_windows(windows))


def _quota_windows(windows: Windows) -> tuple[QuotaWindow, ...]:
    """The plan's own limits first, then those of single models."""
    labels = _LABELS | {name: f"{_scope(name)}, 7 d" for name in windows if name not in _LABELS}
    ordered = ((label, *windows[name]) for name, label in labels.items() if name in windows)
    return tuple(
        QuotaWindow(label, percent, iso_time(resets) if resets else None)
        for label, percent, resets in ordered
    )


def _scope(name: str) -> str:
    """What a weekly limit applies to, such as a model."""
    return name.removeprefix("seven_day_").replace("_", " ")


def _usage(windows: Windows, source: object) -> dict[str, Any]:
    usage: dict[str, Any] = {}
    for name, prefix in _WINDOWS.items():
        percent, resets = windows.get(name, (None, None))
        usage[f"{prefix}Percent"] = percent
        usage[f"{prefix}ResetAt"] = iso_time(resets) if resets else None
    usage["weekOtherLimits"] = [
        {
            "name": _scope(name),
            "percentUsed": percent,
            "resetAt": iso_time(resets) if resets else None,
            "windowMinutes": _WEEK_MINUTES,
        }
        for name, (percent, resets) in windows.items()
        if name not in _WINDOWS
    ]
    return usage | dict.fromkeys(_SESSION) | {"raw": msgspec.json.encode(source).decode()}
