"""The list of jobs. It draws only the rows in view, so their number does not matter."""

from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from aicli_core.api import STATUS_STYLES, Row, cost, duration, one_line, plain, token_count

_HEADINGS = ("PID", "STATUS", "NAME", "MODEL", "AGE", "TOKENS", "COST", "ACTIVITY")


class JobList(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"job-list--selected"}
    DEFAULT_CSS = """
    JobList { height: auto; max-height: 45%; overflow-x: hidden; scrollbar-size-vertical: 1; }
    JobList > .job-list--selected { background: $primary 20%; }
    JobList:focus > .job-list--selected { background: $primary 45%; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "page(-1000000)", show=False),
        Binding("end", "page(1000000)", show=False),
    ]

    class Moved(Message):
        """Another job is selected."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self._cursor = 0

    @property
    def selected(self) -> Row | None:
        return self.rows[self._cursor] if self.rows else None

    def show(self, rows: list[Row]) -> None:
        """The selection stays on its job, wherever that has moved to."""
        pid = self._selected_pid()
        self.rows = rows
        self.virtual_size = Size(0, len(rows) + 1)
        places = (place for place, row in enumerate(rows) if row["pid"] == pid)
        self._select(next(places, self._cursor), pid)

    def action_move(self, rows: int) -> None:
        self._select(self._cursor + rows, self._selected_pid())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 1))

    def on_click(self, event: events.Click) -> None:
        if event.y > 0:
            self._select(self.scroll_offset.y + event.y - 1, self._selected_pid())

    def _selected_pid(self) -> int | None:
        return self.selected["pid"] if self.selected else None

    def _select(self, place: int, previous_pid: int | None) -> None:
        place = max(0, min(place, len(self.rows) - 1))
        if place != self._cursor:
            self._cursor = place
            with_heading = Region(0, place, 1, 2)
            self.scroll_to_region(with_heading, animate=False, force=True)
        if self._selected_pid() != previous_pid:
            self.post_message(self.Moved())
        self.refresh()

    def render_line(self, y: int) -> Strip:
        place, width, base = self.scroll_offset.y + y - 1, self.size.width, self.rich_style
        if y == 0:
            cells = [(heading, "bold") for heading in _HEADINGS]
        elif place < len(self.rows):
            cells = _cells(self.rows[place])
            if place == self._cursor:
                base += self.get_component_rich_style("job-list--selected") + Style(bold=True)
        else:
            return Strip.blank(width, base)
        segments = [Segment(">" if y and place == self._cursor else " ", base)]
        for (text, style), room in zip(cells, _widths(width - 1), strict=True):
            segments.append(Segment(_fit(text, room) + " ", base + Style.parse(style)))
        return Strip(segments).adjust_cell_length(width, base)


def _cells(row: Row) -> list[tuple[str, str]]:
    usage = row.get("usage", {})
    return [
        (str(row["pid"]), "dim"),
        (row["status"], STATUS_STYLES[row["status"]]),
        (row.get("name", ""), ""),
        (row["model"] or row["agent"], ""),
        (duration(row["ageSec"]), ""),
        (token_count(usage), ""),
        (cost(usage), ""),
        (row.get("lastActivity") or row.get("errorKind", ""), "dim"),
    ]


def _widths(total: int) -> tuple[int, ...]:
    """Name, model and activity share what the figures leave."""
    free = max(total - 43, 12)
    name, model = min(free * 3 // 10, 24), min(free * 3 // 10, 24)
    return (7, 9, name, model, 6, 6, 7, free - name - model)


def _fit(text: str, room: int) -> str:
    text = one_line(plain(text), 400)
    return (
        set_cell_size(text, room - 1) + "…" if cell_len(text) > room else set_cell_size(text, room)
    )
