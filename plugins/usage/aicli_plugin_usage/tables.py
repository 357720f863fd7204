"""`ai-cli usage` on a terminal. Whatever an agent said goes in as `Text`, never as markup."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from aicli_core.api import one_line, plain

BAR_WIDTH = 20
_PERIODS = {"today": "Today", "last7Days": "7 days", "last30Days": "30 days"}
_FIGURES = {
    "runs": "Runs",
    "inputTokens": "Input",
    "cachedInputTokens": "Cached",
    "outputTokens": "Output",
    "costUsd": "Cost",
}


class Window(NamedTuple):
    label: str
    percent_used: float
    reset: object


def show(result: dict[str, Any], console: Console) -> None:
    quota = _table("Agent", "Limit", "Used", "Resets")
    for column in quota.columns:
        column.no_wrap = column.header != "Limit"
    notes = []
    for provider in result["providers"]:
        name = provider["provider"]
        windows = list(_windows(provider["usage"]))
        for index, (label, used, reset) in enumerate(windows):
            bar = _bar(used, console.options.ascii_only)
            quota.add_row(_text("" if index else name), _text(label), bar, _text(_local(reset)))
        if not windows:
            reason = provider["error"] or "No limit is given as a percentage. See --json."
            notes.append(_text(f"{name}: {reason}", "red" if provider["status"] == "error" else ""))
    if quota.row_count:
        console.print(quota)
    for note in notes:
        console.print(note)
    if result["providers"]:
        console.print()
    spend = _spend_table(result["spend"])
    console.print(spend if spend.row_count else "No job has run in the last 30 days.")


def _windows(figures: object, name: str = "") -> Iterator[Window]:
    """A limit is an object with `percentUsed`, or a key `xPercent` (used) beside `xResetAt`."""
    if isinstance(figures, list):
        for item in figures:
            yield from _windows(item, name)
    elif isinstance(figures, dict):
        for key, value in figures.items():
            if not isinstance(value, int | float):
                yield from _windows(value, key)
            elif key == "percentUsed":
                yield Window(_label(figures) or _words(name), value, figures.get("resetAt"))
            elif (stem := key.removesuffix("Percent")) != key:
                yield Window(_words(stem), value, figures.get(f"{stem}ResetAt"))


def _label(limit: dict[str, Any]) -> str:
    parts = [str(limit[key]) for key in ("label", "name", "model", "limit") if limit.get(key)]
    if isinstance(minutes := limit.get("windowMinutes"), int):
        parts.append(f"{minutes / 1440:g} d" if minutes >= 1440 else f"{minutes / 60:g} h")
    # A vendor's "Limit Remaining" would mislead beside a bar of what is used.
    return re.sub(r"(?i)\s+(remaining|left)\b", "", ", ".join(parts))


def _bar(used: float, ascii_only: bool) -> Text:
    filled = round(min(max(used, 0), 100) / 100 * BAR_WIDTH)
    full, empty = "#." if ascii_only else "█░"
    colour = "red" if used >= 90 else "yellow" if used >= 70 else "green"
    return Text.assemble(
        (full * filled, colour), (empty * (BAR_WIDTH - filled), "dim"), f" {used:3.0f}%"
    )


def _spend_table(spend: dict[str, list[dict[str, Any]]]) -> Table:
    table = _table("Spend", "Agent", "Model")
    for heading in _FIGURES.values():
        table.add_column(heading, justify="right", no_wrap=True)
    for period, title in _PERIODS.items():
        for index, row in enumerate(spend[period]):
            names = _text(row["agent"]), _text(row["model"] or "default")
            table.add_row("" if index else title, *names, *(_figure(row, key) for key in _FIGURES))
    return table


def _figure(row: dict[str, Any], key: str) -> str:
    if key not in row:
        return "-"
    if key != "costUsd":
        return f"{row[key]:,}" if row[key] < 10**6 else f"{row[key] / 10**6:,.1f}M"
    return "<$0.01" if 0 < row[key] < 0.01 else f"${row[key]:,.2f}"


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _local(reset: object) -> str:
    """An ISO time in the local zone. Text from a screen is already local."""
    try:
        return datetime.fromisoformat(str(reset)).astimezone().strftime("%a %d %b %H:%M")
    except ValueError:
        return str(reset or "")


def _words(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()


def _text(value: str, style: str = "") -> Text:
    return Text(one_line(plain(value), 600), style)
