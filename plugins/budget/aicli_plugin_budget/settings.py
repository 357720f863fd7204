"""The plugin's options and config keys."""

from typing import Annotated

from msgspec import Meta, Struct

from aicli_core.api import Setting

NAME = "budget"
MAX_COST = "max_cost"
MAX_TOKENS = "max_tokens"

_Dollars = Annotated[float, Meta(ge=0, le=1e12)]


class Price(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Dollars for a million tokens. With no `cached_input`, those cost as much as other input."""

    input: _Dollars
    output: _Dollars
    cached_input: _Dollars | None = None


DAILY_COST: Setting[float | None] = Setting("dailyCostUsd", _Dollars, None)
PRICES: Setting[dict[str, Price]] = Setting("prices", dict[str, Price], {})
