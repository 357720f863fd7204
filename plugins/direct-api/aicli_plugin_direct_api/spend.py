"""Tokens and cost, added up over requests. A figure that no server gave stays absent."""

from typing import Any

from aicli_core.api import Usage
from aicli_plugin_direct_api.tool_calls import Json


class Spend:
    def __init__(self) -> None:
        self.tokens: dict[str, int] = {}
        self.cost: float | None = None

    def add(self, usage: Json) -> None:
        given = _number(usage, "prompt_tokens", "input_tokens")
        made = _number(usage, "completion_tokens", "output_tokens")
        total = _number(usage, "total_tokens")
        if given is not None and made is not None:
            # Gemini and xAI count reasoning in the total alone.
            total = max(total or 0, given + made)
            made = total - given
        figures = {
            "input": given,
            "output": made,
            "reasoning": _number(usage, "completion_tokens_details.reasoning_tokens"),
            "cached": _number(
                usage, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens"
            ),
            "total": total,
        }
        for name, figure in figures.items():
            if figure is not None:
                self.tokens[name] = self.tokens.get(name, 0) + int(figure)
        if (cost := _number(usage, "cost", "cost.total_cost", "estimated_cost")) is not None:
            self.cost = round((self.cost or 0) + cost, 12)

    def usage(self) -> Usage:
        tokens = self.tokens.get
        return Usage(tokens("input"), tokens("cached"), tokens("output"), self.cost)


def _number(usage: Json, *paths: str) -> float | None:
    for path in paths:
        value: Any = usage
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        try:
            return float(value)
        except (TypeError, ValueError):
            continue
    return None
