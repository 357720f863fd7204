"""What the lower pane shows. Everything here may block, and runs outside the interface's thread."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from aicli_core.api import Host, Job, Page, TranscriptLine, clip, one_line, plain, transcript_lines

# How much of the log's end is read. The second is for a log that ends in one huge event.
_TAIL_BYTES = (256 << 10, 80 << 20)
_TRANSCRIPT_LINES = 2000
_LINE_CHARS = 10_000

_KIND_STYLES = {"tool": "cyan", "output": "dim", "warning": "yellow", "error": "red"}


class Line(NamedTuple):
    text: str
    style: str = ""


def transcript(host: Host, job: Job) -> Iterator[Line]:
    yield from _lines(one_line(host.prompt(job), 500), "bold")
    lines, whole = _tail(host, job)
    if not whole:
        yield Line(f"Only the end is shown. For all of it: ai-cli logs {job.pid}", "dim italic")
    for line in lines:
        if line.kind != "note" and not (job.error and line.kind == "error"):
            yield from _lines(line.text, _KIND_STYLES.get(line.kind, ""))
    for warning in job.warnings:
        if all(one_line(warning, 500) not in line.text for line in lines):
            yield from _lines(f"warning: {warning}", "yellow")
    if job.error:
        yield from _lines(f"{job.error.kind}: {job.error.message}", "red")


def _tail(host: Host, job: Job) -> tuple[deque[TranscriptLine], bool]:
    """The last lines, and whether they are all. An event that the offset splits is skipped."""
    for size in _TAIL_BYTES:
        offset = max(0, job.events_size - size)
        events = (event for event, _ in host.events(job, offset))
        lines = deque(transcript_lines(events), _TRANSCRIPT_LINES)
        if lines:
            break
    return lines, offset == 0 and len(lines) < _TRANSCRIPT_LINES


def _lines(text: str, style: str) -> Iterator[Line]:
    return (Line(line, style) for line in plain(clip(text, _LINE_CHARS)).split("\n"))


def page(shown: Page) -> Iterator[Line]:
    return (Line(_visible(line.text.expandtabs(4)), line.style) for line in shown.lines)


def _visible(line: str) -> str:
    """Spell out control codes: whoever reviews a job's work must see that they are there."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def wrap(lines: Iterable[Line], width: int, *, words: bool) -> list[Line]:
    console = Console(width=width)
    wrapped = []
    for text, style in lines:
        text = text.expandtabs(4)
        if cell_len(text) <= width:
            parts = [text]
        elif words:
            parts = [part.plain for part in Text(text).wrap(console, width)]
        else:
            parts = chop_cells(text, width)
        wrapped += [Line(part, style) for part in parts]
    return wrapped
