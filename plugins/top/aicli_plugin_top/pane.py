"""A scrolling view of ready-made lines, which are never read as markup."""

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from aicli_plugin_top.content import Line


class Pane(ScrollView, can_focus=True):
    DEFAULT_CSS = """
    Pane {
        height: 1fr; padding-left: 1; overflow-x: hidden; scrollbar-size-vertical: 1;
        border-top: solid $foreground 30%; border-title-color: $foreground;
    }
    Pane:focus { border-top: heavy $primary; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    @property
    def text_width(self) -> int:
        return max(self.app.size.width - 2, 10)  # less the padding and the scroll bar

    def show(self, lines: list[Line], *, at_end: bool = False) -> None:
        self.lines = lines
        self.virtual_size = Size(0, len(lines))
        self.scroll_to(y=len(lines) if at_end else 0, animate=False, force=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        at = self.scroll_offset.y + y
        text, style = self.lines[at] if at < len(self.lines) else Line("")
        strip = Strip([Segment(text, self.rich_style + Style.parse(style))])
        return strip.adjust_cell_length(self.size.width, self.rich_style)
