"""The plan's limits, from the app-server."""

from typing import Any

import msgspec

from aicli_core.api import Probe, QuotaReport, QuotaWindow, iso_time
from aicli_plugin_codex import app_server

_TRANSPORT = "app-server"
_FIVE_HOURS, _DAY, _WEEK = 300, 1440, 10_080  # minutes


def query_usage(probe: Probe) -> QuotaReport:
    with app_server.connect(probe) as ask:
        account = app_server.read_account(ask).get("account") or {}
        if account.get("type") != "chatgpt":
            reason = "Codex has plan limits only with a ChatGPT login. Run `codex login`."
            return QuotaReport(_TRANSPORT, reason=reason)
        answer = ask("account/rateLimits/read", None)
    limits = answer.get("rateLimits") or {}
    windows = _windows(limits)
    if not windows:
        return QuotaReport(_TRANSPORT, reason="Codex reported no limits for this account.")
    usage: dict[str, Any] = {
        "type": "rate_limits",
        "account": account.get("email"),
        "plan": limits.get("planType") or account.get("planType"),
        "model": None,  # these limits cover all models
        # By length, not position: a plan with one window has the weekly one as its primary.
        "fiveHour": windows.pop(_FIVE_HOURS, None),
        "weekly": windows.pop(_WEEK, None),
    }
    if others := _labelled(windows, limits) + _separate_limits(answer, limits.get("limitId")):
        usage["otherLimits"] = others
    usage["raw"] = msgspec.json.encode(limits).decode()
    named = [("five hour", usage["fiveHour"]), ("weekly", usage["weekly"])]
    named += [(_label(other["name"], other["windowMinutes"]), other) for other in others]
    shared = (
        QuotaWindow(name, each["percentUsed"], each["resetAt"]) for name, each in named if each
    )
    return QuotaReport(_TRANSPORT, usage, windows=tuple(shared))


def _label(name: str | None, minutes: int | None) -> str:
    parts = [name] if name else []
    if minutes:
        parts.append(f"{minutes / _DAY:g} d" if minutes >= _DAY else f"{minutes / 60:g} h")
    return ", ".join(parts) or "other limits"


def _separate_limits(answer: dict[str, Any], main_id: str | None) -> list[dict[str, Any]]:
    """Some models have limits of their own."""
    by_id = answer.get("rateLimitsByLimitId") or {}
    separate = (limits for key, limits in by_id.items() if key != (main_id or "codex"))
    return [window for limits in separate for window in _labelled(_windows(limits), limits)]


def _labelled(windows: dict[int | None, Any], limits: dict[str, Any]) -> list[dict[str, Any]]:
    name = limits.get("limitName") or limits.get("limitId")
    return [{"name": name, "windowMinutes": length, **each} for length, each in windows.items()]


def _windows(limits: dict[str, Any]) -> dict[int | None, Any]:
    return {
        window.get("windowDurationMins"): {
            "percentRemaining": max(0, 100 - window["usedPercent"]),
            "percentUsed": window["usedPercent"],
            "basis": "used",
            "resetAt": iso_time(window["resetsAt"]) if window.get("resetsAt") else None,
        }
        for window in (limits.get("primary"), limits.get("secondary"))
        if window and window.get("usedPercent") is not None
    }
