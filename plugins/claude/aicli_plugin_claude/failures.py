"""Why a turn failed or ended early, and whether a retry is worth waiting for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from aicli_core.api import ErrorKind, Failure, Notice, Outcome, kind_of_error
from aicli_plugin_claude.records import Result, System
from aicli_plugin_claude.state import State

# Claude's own codes: a reply's `error`, and a result's `api_error` and `terminal_reason`.
_KINDS: dict[str | None, ErrorKind] = {
    "account_on_hold": "auth",
    "authentication_failed": "auth",
    "cloud_credential_error": "auth",
    "oauth_org_not_allowed": "auth",
    "org_disabled_credential": "auth",
    "verification_required": "auth",
    "billing_error": "rate_limit",
    "overloaded": "rate_limit",
    "rate_limit": "rate_limit",
    "blocking_limit": "limit",
    "budget_exhausted": "limit",
    "max_output_tokens": "limit",
    "max_turns": "limit",
    "prompt_too_long": "limit",
    "rapid_refill_breaker": "limit",
    "request_too_large": "limit",
}
_UNKNOWN_SESSION = "No conversation found with session ID|--resume requires a valid session"
_MAX_REFUSALS = 4  # about 4 s, which is time enough to renew an expired token
_PATIENCE_MS = 10_000


def of_result(record: Result, state: State) -> Failure:
    errors = "\n".join(record.errors)
    reason = record.result or errors or record.terminal_reason or str(record.subtype)
    if re.search(_UNKNOWN_SESSION, errors):
        return Failure("session_not_found", reason)
    codes = state.pop("error", None), record.api_error, record.terminal_reason
    kind = _kind(reason, record.api_error_status, *codes)
    if kind != "rate_limit":
        return Failure(kind, reason)
    return Failure(kind, reason, state.get("retry_at") or _access_returns_at(reason))


def of_retry(record: System, state: State) -> Notice | Outcome:
    """Warn of a retry, or stop a hopeless one: Claude would go on for three minutes."""
    status = record.error_status
    cause = f"{record.error} (HTTP {status})" if status else record.error
    kind = _kind("", status, record.error)
    persists = record.attempt >= _MAX_REFUSALS and state.get("retried") == kind
    state["retried"] = kind
    if kind == "auth" and persists:
        fix = "Run `claude auth login`, or check ANTHROPIC_API_KEY or your cloud credentials."
        return Outcome(Failure(kind, f"Claude kept getting {cause}. {fix}"), abort=True)
    slow = persists or record.attempt * record.retry_delay_ms > _PATIENCE_MS
    if kind == "rate_limit" and slow and state.get("has_fallback"):
        return Outcome(Failure(kind, f"Claude was held up by {cause}."), abort=True)
    return Notice(f"Claude retried a request after {cause}.")


def doubts(record: Result) -> Iterator[Notice]:
    """Warn of a turn that ended early, since Claude calls it a success all the same."""
    if record.terminal_reason not in (None, "completed"):
        yield Notice(f"Claude's turn was ended early ({record.terminal_reason}).")
    elif record.stop_reason not in (None, "end_turn", "stop_sequence", "tool_use"):
        yield Notice(f"Claude's answer may be cut off: it ended with {record.stop_reason}.")
    if record.safety_stops:
        yield Notice("A safety check stopped a reply of Claude's, and withheld the rest of it.")


def _kind(words: str, status: int | None, *codes: str | None) -> ErrorKind:
    return next((_KINDS[code] for code in codes if code in _KINDS), kind_of_error(words, status))


def _access_returns_at(reason: str) -> float | None:
    if when := re.search(r"regain access on ([\d-]+) at ([\d:]+) UTC", reason):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{when[1]}T{when[2]}Z").timestamp()
    return None
