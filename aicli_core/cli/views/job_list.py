"""`ps` on a terminal."""

from aicli_core.cli.views import display
from aicli_core.cli.views.display import console, text
from aicli_core.model.replies import Row
from aicli_core.model.text import one_line

_SHORT_KINDS = {"session_not_found": "no_session"}  # the status column is 10 wide


def ps(rows: list[Row]) -> None:
    if not rows:
        console().print('No jobs. Start one with: ai-cli run "your task"')
        return
    screen = console()
    headings = ("PID", "STATUS", "MODEL", "AGE", "TOKENS", "COST", "NAME OR FOLDER")
    listing = display.table(headings, [_row(row, screen.width - 62) for row in rows])
    screen.print(listing)


def _row(row: Row, room: int) -> list[object]:
    usage = row.get("usage", {})
    kind = row.get("errorKind", "agent")
    folder = display.short_path(row["workFolder"])
    room = max(room, 12)
    title = one_line(" ".join(filter(None, [row.get("name"), row.get("item")])), room)
    if "counts" in row:
        title += f" ({display.progress(row['counts'])})"
    if "resumesAt" in row:
        title = f"{title} ({row.get('lastActivity')})".strip()
    return [
        row["pid"],
        display.status(row["status"])
        if kind == "agent"
        else text(_SHORT_KINDS.get(kind, kind), "red"),
        one_line(row["model"] or row["agent"], 16),
        display.duration(row["ageSec"]),
        display.token_count(usage),
        display.cost(usage),
        title or text(folder if len(folder) <= room else "..." + folder[3 - room :], "dim"),
    ]
