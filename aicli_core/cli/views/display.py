"""Building blocks of output for people. Piped output never imports this."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from aicli_core.model.text import plain

STATUS_STYLES = {
    "queued": "yellow",
    "running": "cyan",
    "completed": "green",
    "failed": "red",
    "not_found": "red",
}


def console(*, stderr: bool = False) -> Console:
    """Nothing printed here is read as markup. Rich honours NO_COLOR itself."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(value: object, style: str = "") -> Text:
    return Text(plain("" if value is None else str(value)), style)


def status(name: str) -> Text:
    return text(name, STATUS_STYLES.get(name, ""))


def table(
    headings: Iterable[str], rows: Iterable[Iterable[object]], *, flexible: int = -1
) -> Table:
    """Only the `flexible` column wraps, so that the others stay whole in a narrow terminal."""
    result = Table(*headings, box=None, pad_edge=False, header_style="bold")
    for column in result.columns:
        column.no_wrap = column is not result.columns[flexible]
    result.columns[flexible].overflow = "fold"
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return result


def duration(seconds: float) -> str:
    """Such as 4.2s, 3m07s or 2d01h."""
    for unit, size, smaller, part in (
        ("d", 86400, "h", 3600),
        ("h", 3600, "m", 60),
        ("m", 60, "s", 1),
    ):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}{seconds % size // part:02.0f}{smaller}"
    return f"{seconds:.1f}s" if seconds < 10 else f"{int(seconds)}s"


def count(number: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return str(number)


def progress(counts: Mapping[str, int]) -> str:
    """A batch's `counts`, such as 12/40 done, 2 failed."""
    failed = f", {counts['failed']} failed" if counts.get("failed") else ""
    return f"{counts.get('completed', 0)}/{sum(counts.values())} done{failed}"


def token_count(usage: Mapping[str, Any]) -> str:
    """The tokens in a result's `usage`, such as 12.3k. Empty if they are not known."""
    known = [usage[key] for key in ("inputTokens", "outputTokens") if key in usage]
    return count(sum(known)) if known else ""


def cost(usage: Mapping[str, Any]) -> str:
    """The cost in a result's `usage`, in dollars. Empty if it is not known."""
    dollars = usage.get("costUsd")
    about = "~" if usage.get("costIsEstimate") else ""
    return "" if dollars is None else f"{about}${dollars:.{2 if dollars >= 0.1 else 4}f}"


def short_path(path: str) -> str:
    home = Path.home()
    return str("~" / Path(path).relative_to(home)) if Path(path).is_relative_to(home) else path
