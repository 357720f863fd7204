"""Count a run's tokens and cost once, over all its turns and sub-agents."""

from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.api import Usage, json_line_reader
from aicli_plugin_claude.records import Body, ModelTokens, Piece, Result, Tokens
from aicli_plugin_claude.state import State

_read_model = json_line_reader(ModelTokens)


def after_reply(message: Body, state: State) -> Usage | None:
    """The total so far. A reply's own count of its output is stale, so this adds only input."""
    counted = state.setdefault("counted", [])  # each block of a reply repeats the reply's usage
    if not message.usage or message.id in counted:
        return None
    usage = _usage(message.usage)
    if not usage.input_tokens:
        return None
    counted.insert(0, message.id)
    del counted[16:]
    state["input"] = state.get("input", 0) + usage.input_tokens
    state["cached"] = state.get("cached", 0) + (usage.cached_input_tokens or 0)
    return _so_far(state)


def after_piece(piece: Piece, state: State) -> Usage | None:
    """The total so far, if this piece counts the output of its reply."""
    if piece.type == "message_start":
        state["streamed"] = 0
    elif piece.usage and (count := piece.usage.output_tokens):
        state["output"] = state.get("output", 0) + count - state.get("streamed", 0)
        state["streamed"] = count
        return _so_far(state)
    return None


def after_result(record: Result, state: State) -> Usage | None:
    """The run's total. It replaces what was counted from the turn's replies."""
    if record.model_usage_since_last_result is not None:
        total = _settled(state) + _of_models(record.model_usage_since_last_result)
    elif state.get("resumed"):  # older releases have only totals, which include earlier runs
        total = _settled(state) + _usage(record.usage or Tokens())
    elif record.model_usage:
        total = _of_models(record.model_usage)
    else:
        total = _settled(state) + _usage(record.usage or Tokens())
        total = replace(total, cost_usd=record.total_cost_usd)
    state["usage"] = msgspec.to_builtins(total)
    state["input"] = state["cached"] = state["output"] = 0
    return total if total.input_tokens or total.output_tokens or total.cost_usd else None


def _so_far(state: State) -> Usage:
    turn = Usage(state.get("input"), state.get("cached"), state.get("output"))
    return _settled(state) + turn if "usage" in state else turn


def _settled(state: State) -> Usage:
    return msgspec.convert(state.get("usage", {}), Usage)


def _of_models(figures: dict[str, Any]) -> Usage:
    """Add up each model's figures. Unlike a result's `usage`, they include sub-agents."""
    # Each is read apart, so that an odd value does not cost the others.
    models = (_read_model(msgspec.json.encode(each).decode()) for each in figures.values())
    return sum((_usage(model, model.cost) for model in models if model), Usage())


def _usage(tokens: Tokens | ModelTokens, cost: float | None = None) -> Usage:
    if tokens.input_tokens is None:
        return Usage(None, tokens.cache_read_input_tokens, tokens.output_tokens, cost)
    cached = tokens.cache_read_input_tokens or 0
    whole_input = tokens.input_tokens + cached + (tokens.cache_creation_input_tokens or 0)
    return Usage(whole_input, cached, tokens.output_tokens, cost)
