"""Tokens and cost, added up over requests. A figure that no server gave stays absent."""

import math
from contextlib import suppress
from typing import Any

from aicli_core.api import Usage
from aicli_plugin_direct_api.task import Json

_TICKS_PER_USD = 1e10


class Spend:
    def __init__(self) -> None:
        self.tokens: dict[str, int] = {}
        self.cost: float | None = None

    def add(self, usage: Json) -> None:
        given = _input_tokens(usage)
        made = _number(usage, "completion_tokens", "output_tokens")
        total = _number(usage, "total_tokens")
        if given is not None and made is not None:
            # Gemini and xAI count reasoning in the total alone.
            total = max(total or 0, given + made)
            made = total - given
        figures = {
            "input": given,
            "output": made,
            "reasoning": _number(
                usage,
                "completion_tokens_details.reasoning_tokens",
                "output_tokens_details.reasoning_tokens",
                "output_tokens_details.thinking_tokens",
                "reasoning_tokens",
            ),
            "cached": _number(
                usage,
                "prompt_tokens_details.cached_tokens",
                "input_tokens_details.cached_tokens",
                "prompt_cache_hit_tokens",
                "cache_read_input_tokens",
                "cached_tokens",
            ),
            "total": total,
        }
        for name, figure in figures.items():
            if figure is not None:
                self.tokens[name] = self.tokens.get(name, 0) + int(figure)
        if (cost := _cost(usage)) is not None:
            self.cost = round((self.cost or 0) + cost, 12)

    def usage(self) -> Usage:
        tokens = self.tokens.get
        return Usage(tokens("input"), tokens("cached"), tokens("output"), self.cost)


def _input_tokens(usage: Json) -> float | None:
    if (whole := _number(usage, "prompt_tokens")) is not None:
        return whole
    # Anthropic counts what it read from its cache, and what it wrote there, apart.
    return _sum(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def _cost(usage: Json) -> float | None:
    if usage.get("is_byok"):  # OpenRouter's own `cost` is then only its fee
        return _sum(usage, "cost", "cost_details.upstream_inference_cost")
    if (ticks := _number(usage, "cost_in_usd_ticks")) is not None:
        return ticks / _TICKS_PER_USD
    return _number(usage, "cost", "cost.total_cost", "estimated_cost")


def _sum(usage: Json, *paths: str) -> float | None:
    figures = [figure for path in paths if (figure := _number(usage, path)) is not None]
    return math.fsum(figures) if figures else None


def _number(usage: Json, *paths: str) -> float | None:
    for path in paths:
        value: Any = usage
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        with suppress(ValueError):
            if 0 <= (figure := float(str(value))) < 1e15:  # also false for NaN
                return figure
    return None
