"""Tokens and cost. They come with each model call, as a session's totals, or at the turn's end."""

from collections.abc import Iterable, Mapping
from typing import Any

from aicli_core.api import Event, Usage
from aicli_plugin_acp.rpc import at
from aicli_plugin_acp.state import State

# The names that agents give each count.
_NAMES = {
    "input": ("inputTokens", "promptTokens", "input_tokens"),
    "cached": ("cachedReadTokens", "cacheReadTokens", "cachedTokens", "cache_read_input_tokens"),
    "output": ("outputTokens", "completionTokens", "output_tokens"),
}


def of_call(figures: Any, state: State) -> Iterable[Event]:
    counts = _counts(figures)
    if "input" in counts and "input_tokens" in figures:  # this one leaves out the cache
        written = figures.get("cache_creation_input_tokens")
        counts["input"] += counts.get("cached", 0) + (written if type(written) is int else 0)
    state["counts_calls"] |= bool(counts)
    return _report({name: state["used"].get(name, 0) + n for name, n in counts.items()}, state)


def of_session(update: dict[str, Any], state: State) -> Iterable[Event]:
    """The totals include earlier turns, which are told as the session is loaded."""
    totals = _counts(update.get("_meta"))
    match update.get("cost"):
        case {"amount": int(amount) | float(amount), "currency": "USD"}:
            totals["cost"] = amount
    before = state["used_before"]
    if state["phase"] in ("opening", "setting effort", "ready"):
        before.update(totals)
        return ()
    state["counts_calls"] |= "input" in totals
    if state["source"] and not before:
        return ()  # this run's share cannot be known
    return _report({name: max(0, n - before.get(name, 0)) for name, n in totals.items()}, state)


def of_turn(result: Any, state: State) -> Iterable[Event]:
    figures = at(result, "usage") or at(result, "_meta", "usage")
    return () if state["counts_calls"] else _report(_counts(figures), state)


def _counts(figures: Any) -> dict[str, float]:
    found = ((name, at(figures, key)) for name, keys in _NAMES.items() for key in keys)
    return {name: count for name, count in found if type(count) is int}


def _report(news: Mapping[str, float], state: State) -> Iterable[Event]:
    used: dict[str, Any] = state["used"]
    if news.items() <= used.items():
        return ()
    used.update(news)
    return [Usage(*map(used.get, (*_NAMES, "cost")))]
