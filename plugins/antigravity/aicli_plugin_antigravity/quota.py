"""The account's quota: from `/usage` as JSON where agy has that, else from its screen."""

import re
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from aicli_core.api import (
    Probe,
    QuotaReport,
    QuotaWindow,
    Refused,
    Terminal,
    json_line_reader,
    one_line,
)
from aicli_plugin_antigravity.releases import QUOTA_AS_JSON, release_in
from aicli_plugin_antigravity.screen import COLUMNS, ROWS, Screen

_FIGURE = re.compile(r"(\d{1,3}(?:\.\d+)?) ?%(?: (remaining|left|used))?", re.IGNORECASE)
_HEADING = re.compile(r"[A-Z][A-Z0-9 &/.,-]* MODELS\b")
_STATUS = re.compile(r"quota|refresh|reset|exhaust|\d+% remaining", re.IGNORECASE)


class _Bucket(Struct):
    name: str | None = None
    window: str | None = None
    remaining_fraction: float | None = None
    reset_time: str | None = None


class _Group(Struct):
    name: str
    buckets: list[_Bucket] = []


class _Data(Struct):
    groups: list[_Group]


class _Command(Struct):
    data: _Data


class _Reply(Struct):
    command: _Command


def query_usage(probe: Probe) -> QuotaReport:
    # An older release would send "/usage" to the model as a prompt.
    if release_in(probe.version()) >= QUOTA_AS_JSON:
        reply = probe.run("--output-format", "json", "--print=/usage")
        if rows := list(_rows_of_json(reply.stdout)):
            usage = {"type": "model_quota", "models": rows}
            return QuotaReport("cli", usage, windows=_windows(rows))
    screen = _usage_screen(probe)
    if rows := list(rows_of_screen(screen)):
        usage = {"type": "model_quota", "models": rows, "raw": screen}
        return QuotaReport("pty", usage, windows=_windows(rows))
    raise Refused(f"agy's /usage showed no figures. Its screen said: {one_line(screen, 1000)}")


def _windows(rows: list[dict[str, Any]]) -> tuple[QuotaWindow, ...]:
    """Without the rows whose percentage could mean either used or left."""
    known = (row for row in rows if row["percentUsed"] is not None)
    return tuple(QuotaWindow(_label(row), row["percentUsed"], row.get("resetAt")) for row in known)


def _label(row: dict[str, Any]) -> str:
    label = ", ".join(filter(None, (row["model"], row["limit"])))
    # agy's "Limit Remaining" would mislead beside a figure for what is used.
    return re.sub(r"(?i)\s+(remaining|left)\b", "", label)


def _row(model: str, limit: str | None, percent: float, basis: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {"model": model, "limit": limit, "basis": basis}
    if basis is None:
        return row | {"percentRemaining": None, "percentUsed": None, "percentShown": percent}
    left = percent if basis == "remaining" else 100 - percent
    return row | {"percentRemaining": round(left, 2), "percentUsed": round(100 - left, 2)}


def _rows_of_json(stdout: str) -> Iterator[dict[str, Any]]:
    for reply in filter(None, map(json_line_reader(_Reply), stdout.split("\n"))):
        for group in reply.command.data.groups:
            for bucket in group.buckets:
                if bucket.remaining_fraction is not None:
                    percent = bucket.remaining_fraction * 100
                    row = _row(group.name, bucket.name or bucket.window, percent, "remaining")
                    yield row | {"resetAt": bucket.reset_time}


def rows_of_screen(screen: str) -> Iterator[dict[str, Any]]:
    """A row is a label, a line with only a percentage, and perhaps a status."""
    lines = [*filter(None, map(str.strip, screen.splitlines())), "", ""]
    group = None
    for index, line in enumerate(lines):
        if heading := _HEADING.match(line):
            group = heading[0]
        elif index and (figure := _FIGURE.fullmatch(line)) and float(figure[1]) <= 100:
            label, below = lines[index - 1], lines[index + 1]
            is_status = _STATUS.search(below) and not _FIGURE.fullmatch(lines[index + 2])
            words = f"{figure[2] or ''} {label}".lower()
            basis: str | None
            if re.search(r"\bused\b", words):
                basis = "used"
            elif group or re.search(r"\b(remaining|left)\b", words):
                basis = "remaining"
            else:  # the oldest screens do not say, though a status may repeat the figure
                basis = "remaining" if is_status and "% remaining" in below else None
            row = _row(group or label, label if group else None, float(figure[1]), basis)
            yield row | {"status": below if is_status else None}


def _usage_screen(probe: Probe) -> str:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Terminal.start(
            [*probe.program, "--dangerously-skip-permissions"],
            cwd=folder,
            env=probe.environment({"PWD": folder}),
            columns=COLUMNS,
            rows=ROWS,
        ) as terminal,
    ):
        screen = Screen(terminal, time.monotonic() + probe.timeout)
        # Keys must never reach a sign-in, trust or update screen.
        if not screen.wait_for(r"\? for shortcuts"):
            raise Refused(
                "agy did not show its prompt. Run `agy` to sign in or to see what it waits for. "
                f"Its screen said: {one_line(screen.text(), 1000) or 'nothing'}"
            )
        terminal.write("/usage")
        screen.wait_for("/usage")  # the command menu eats an Enter that comes with the text
        terminal.write("\r")
        screen.wait_for(r"(?s)(Model Quota|MODELS|Limit).*\d ?%|\d ?%.*Quota available")
        return screen.text()
