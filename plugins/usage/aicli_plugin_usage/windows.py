"""An agent's limits, in the form that all agents share."""

import re
from collections.abc import Iterator

from aicli_core.api import QuotaReport, QuotaWindow

_NAMING_KEYS = ("label", "name", "model", "limit")


def windows_of(report: QuotaReport) -> tuple[QuotaWindow, ...]:
    """A plugin that gives no windows gets one for each object in its JSON with `percentUsed`."""
    return report.windows or tuple(_found_in(report.usage, ""))


def _found_in(value: object, key: str) -> Iterator[QuotaWindow]:
    if isinstance(value, list):
        for item in value:
            yield from _found_in(item, key)
    elif isinstance(value, dict):
        if isinstance(used := value.get("percentUsed"), int | float):
            name = ", ".join(str(value[each]) for each in _NAMING_KEYS if value.get(each))
            resets = value.get("resetAt")
            yield QuotaWindow(name or _words(key), used, str(resets) if resets else None)
        for inner_key, item in value.items():
            yield from _found_in(item, inner_key)


def _words(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()
