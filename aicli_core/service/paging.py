"""Keep a reply within the size that an MCP client accepts."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

CUT = "...[cut]"


def size(reply: object) -> int:
    return len(msgspec.json.encode(reply))


def largest(build: Callable[[int], T], most: int, fits: Callable[[T], bool]) -> T:
    """`build(n)` for the largest n up to `most` that fits, or `build(0)`. It grows with n."""
    if fits(whole := build(most)):
        return whole
    too_large = bisect_left(range(most), True, key=lambda n: not fits(build(n)))
    return build(max(too_large - 1, 0))


def fit(reply: Any, limit: int) -> Any:
    """The last resort, for any reply: cut long texts and lists, saying so."""
    if size(reply) <= limit:
        return reply
    return largest(lambda level: shrink(reply, level), limit, lambda cut: size(cut) <= limit)


def shrink(value: Any, level: int) -> Any:
    """Texts keep `level` characters, but at least 200; collections keep a tenth as many items."""
    items = max(level // 10, 1)
    if isinstance(value, str):
        keep = max(level, 200)
        return value if len(value) <= keep else value[:keep] + CUT
    if isinstance(value, dict):
        return {key: shrink(item, level) for key, item in list(value.items())[: max(items, 40)]}
    if not isinstance(value, list | tuple):
        return value
    omitted = [{"omitted": len(value) - items}] if len(value) > items else []
    return [shrink(item, level) for item in value[:items]] + omitted
