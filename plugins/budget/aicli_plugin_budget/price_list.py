"""`python -m aicli_plugin_budget.price_list MODEL` prints its prices in genai-prices' own data.

It is a process of its own, as that library takes 0.2 s to load and doubles a supervisor's memory.
"""

import json
import re
import sys
from contextlib import suppress
from decimal import Decimal

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice, TieredPrices

Rate = Decimal | TieredPrices | None


def find(name: str) -> ModelPrice | None:
    """Some agents put the provider before the model, as in `openai/gpt-5.5`."""
    provider, model = re.split("[/-]", name, maxsplit=1) if re.search("[/-]", name) else ("", name)
    for provider_id, model_ref in ((None, name), (provider, model)):
        with suppress(LookupError):
            return calc_price(Usage(), model_ref, provider_id=provider_id).model_price
    return None


def tiers(listed: ModelPrice) -> list[tuple[int, dict[str, float]]]:
    """Each price, with the length of prompt above which it holds."""
    rates: dict[str, Rate] = {
        # Agents have every prompt cached, so new input is billed as a write to the cache.
        "input": listed.cache_write_mtok or listed.input_mtok,
        "output": listed.output_mtok,
        "cachedInput": listed.cache_read_mtok or listed.input_mtok,
    }
    tiered = [rate for rate in rates.values() if isinstance(rate, TieredPrices)]
    starts = sorted({0, *(tier.start for rate in tiered for tier in rate.tiers)})
    return [(start, {key: _above(start, rates[key]) for key in rates}) for start in starts]


def _above(start: int, rate: Rate) -> float:
    if not isinstance(rate, TieredPrices):
        return float(rate or 0)
    reached = [tier.price for tier in rate.tiers if tier.start <= start]
    return float(reached[-1] if reached else rate.base)


if __name__ == "__main__":
    found = find(sys.argv[1])
    print(json.dumps(tiers(found) if found else []))
