"""`ai-cli usage` on a terminal. Whatever an agent said goes in as `Text`, never as markup."""

from datetime import datetime
from typing import Any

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


def show(result: dict[str, Any], console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    quota = _table("Agent", "Limit", "Used", "Resets")
    for column in quota.columns:
        column.no_wrap = column.header != "Limit"
    notes = []
    for provider in result["providers"]:
        name = provider["provider"]
        for index, window in enumerate(provider["windows"]):
            bar = _bar(window["percentUsed"], console.options.ascii_only)
            resets = _text(_local(window["resetAt"] or ""))
            quota.add_row(_text("" if index else name), _text(window["name"]), bar, resets)
        if not provider["windows"]:
            reason = provider["error"] or "No limit is given as a percentage. See --json."
            notes.append(_text(f"{name}: {reason}", "red" if provider["status"] == "error" else ""))
    if quota.row_count:
        console.print(quota)
    for note in notes:
        console.print(note)
    if result["providers"]:
        console.print()
    spend = _spend_table(result["spend"], {"agent": "", "model": "default"})
    console.print(spend if spend.row_count else "No job has run in the last 30 days.")
    if spend.row_count and "spendByProject" in result:
        console.print()
        console.print(_spend_table(result["spendByProject"], {"project": "unknown"}))


def _bar(used: float, ascii_only: bool) -> Text:
    filled = round(min(max(used, 0), 100) / 100 * BAR_WIDTH)
    full, empty = "#." if ascii_only else "█░"
    colour = "red" if used >= 90 else "yellow" if used >= 70 else "green"
    return Text.assemble(
        (full * filled, colour), (empty * (BAR_WIDTH - filled), "dim"), f" {used:3.0f}%"
    )


def _spend_table(spend: dict[str, list[dict[str, Any]]], labels: dict[str, str]) -> Table:
    """`labels` has the keys that tell the rows apart, each with the text for no value."""
    table = _table("Spend", *map(str.title, labels))
    for heading in _FIGURES.values():
        table.add_column(heading, justify="right", no_wrap=True)
    for period, title in _PERIODS.items():
        for index, row in enumerate(spend[period]):
            names = (_text(row[key] or absent) for key, absent in labels.items())
            table.add_row("" if index else title, *names, *(_figure(row, key) for key in _FIGURES))
    return table


def _figure(row: dict[str, Any], key: str) -> str:
    if key not in row:
        return "-"
    if key != "costUsd":
        return f"{row[key]:,}" if row[key] < 10**6 else f"{row[key] / 10**6:,.1f}M"
    about = "~" if row.get("costIsEstimate") else ""
    return "<$0.01" if 0 < row[key] < 0.01 else f"{about}${row[key]:,.2f}"


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _local(reset: str) -> str:
    """An ISO time in the local zone. Text from a screen is already local."""
    try:
        return datetime.fromisoformat(reset).astimezone().strftime("%a %d %b %H:%M")
    except ValueError:
        return reset


def _text(value: str, style: str = "") -> Text:
    return Text(one_line(plain(value), 600), style)
