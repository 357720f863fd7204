"""What a model's tokens cost: by the user's config, or else by the price list."""

import subprocess
import time

import msgspec

from aicli_core.api import Host, Target, Usage, python_command
from aicli_plugin_budget.settings import NAME, Price

Tiers = list[tuple[int, Price]]  # each with the length of prompt above which it holds

_KEPT_SEC = 86400  # the list has prices that start on a date, and it may be upgraded
_LOOKUP_SEC = 60


def tiers_of(
    host: Host, configured: dict[str, Price], target: Target, used: str | None = None
) -> Tiers:
    """Empty if there is no price. `used` is the model that the agent says it is using."""
    for name in (used, target.name, target.model):
        if name in configured:
            return [(0, configured[name])]
    for name in dict.fromkeys((used, target.model)):
        if name and (tiers := _listed(host, name)):
            return tiers
    return []


def cost_of(before: Usage, after: Usage, tiers: Tiers, prompt_tokens: int) -> float:
    """Of the tokens that were used between two running totals."""
    price = next(price for start, price in reversed(tiers) if prompt_tokens > start or not start)
    cached_rate = price.input if price.cached_input is None else price.cached_input

    def total(usage: Usage) -> float:
        cached = usage.cached_input_tokens or 0
        fresh = max((usage.input_tokens or 0) - cached, 0)
        return (
            fresh * price.input + cached * cached_rate + (usage.output_tokens or 0) * price.output
        )

    return (total(after) - total(before)) / 1e6


def no_price(model: str) -> str:
    return f"No price is known for {model}. Add it to `prices` in config.json, or use max_tokens."


def _listed(host: Host, model: str) -> Tiers:
    key = f"{NAME}/price/{model}"
    looked_up, tiers = host.load(key) or (0, [])
    if abs(time.time() - looked_up) > _KEPT_SEC:
        argv = [*python_command("aicli_plugin_budget.price_list"), model]
        try:
            lookup = subprocess.run(
                argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LOOKUP_SEC, check=True
            )
            tiers = msgspec.json.decode(lookup.stdout)
        except (OSError, ValueError, subprocess.SubprocessError):  # as during an upgrade
            host.save(key, (time.time() - _KEPT_SEC + _LOOKUP_SEC, tiers))  # so try again soon
        else:
            host.save(key, (time.time(), tiers))
    return msgspec.convert(tiers, Tiers)
