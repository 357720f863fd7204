"""The dashboard. Every call into the engine runs in a thread, so that keys always answer."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Footer, Static

from aicli_core.api import STATUS_STYLES, Client, Job, Refused, Row, cost, one_line, plain
from aicli_plugin_top import content
from aicli_plugin_top.confirm import Confirm
from aicli_plugin_top.content import Line
from aicli_plugin_top.job_list import JobList
from aicli_plugin_top.listing import Listing
from aicli_plugin_top.pane import Pane

_REFRESH_SEC = 0.5
_SETTLE_SEC = 0.05  # a job that the cursor only passes over is not read
_TROUBLE = (Refused, OSError, sqlite3.Error)


class Top(App[None]):
    TITLE = "ai-cli top"
    ENABLE_COMMAND_PALETTE = False
    CSS = "#summary { height: 1; padding: 0 1; background: $panel; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("d", "toggle_diff", "Diff"),
        ("a", "change('apply')", "Apply"),
        ("x", "change('discard')", "Discard"),
        ("k", "kill", "Kill"),
        Binding("tab", "focus_next", "Switch pane", priority=True),
        ("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self.jobs = JobList()
        self.pane = Pane()
        self._summary = Static(self.TITLE, id="summary", markup=False)
        self._changes: Callable[..., Any] | None = client.tool("changes")
        self._wants_diff = False

    def compose(self) -> ComposeResult:
        yield from (self._summary, self.jobs, self.pane, Footer())

    def on_mount(self) -> None:
        self._follow_jobs()

    def on_resize(self) -> None:
        self._follow_selected()

    @on(JobList.Moved)
    def _selection_moved(self) -> None:
        self.pane.show([])
        self._follow_selected()

    @work()
    async def _follow_jobs(self) -> None:
        listing = Listing(self.client)
        while True:
            began = time.process_time()
            try:
                rows = await asyncio.to_thread(listing.read)
            except _TROUBLE as error:
                self._summary.update(Content.styled(plain(str(error)), "red"))
            else:
                self._summary.update(_summary(rows), layout=False)
                self.jobs.show(rows)
            await _rest(began)

    @work(exclusive=True, group="pane")
    async def _follow_selected(self) -> None:
        await asyncio.sleep(_SETTLE_SEC)
        if (row := self.jobs.selected) is None:
            self.pane.border_title = None
            self.pane.show([Line('No jobs. Start one with: ai-cli run "your task"', "dim")])
            return
        shown: Job | None = None
        while True:
            began = time.process_time()
            try:
                job = await asyncio.to_thread(self.client.host.job, row["pid"])
                # Someone who has scrolled up is reading, and the text must hold still.
                if job and job != shown and (not shown or self.pane.is_vertical_scroll_end):
                    view, lines = await asyncio.to_thread(self._read, job, self.pane.text_width)
                    self.pane.border_title = Content(f"{_label(row)}: {view}")
                    self.pane.show(lines, at_end=not self._wants_diff)
                    shown = job
            except _TROUBLE as error:
                self.pane.show([Line(one_line(plain(str(error))), "red")])
            if shown and shown.ended:
                return
            await _rest(began)

    def _read(self, job: Job, width: int) -> tuple[str, list[Line]]:
        if not (self._wants_diff and self._changes):
            lines = content.transcript(self.client.host, job)
            return "transcript", content.wrap(lines, width, words=True)
        try:
            reply = self._changes(job.pid)
        except Refused as refusal:
            reason = Line(one_line(plain(str(refusal)), 500), "dim")
            return "diff", content.wrap([reason], width, words=True)
        lines = content.diff(job.pid, reply["diff"])
        return f"diff, {reply['state']}", content.wrap(lines, width, words=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._changes is not None or action not in ("toggle_diff", "change")

    def action_toggle_diff(self) -> None:
        self._wants_diff = not self._wants_diff
        self._follow_selected()

    def action_kill(self) -> None:
        if (row := self.jobs.selected) is None:
            return
        if row["status"] in ("completed", "failed"):
            self._say(f"Job {_label(row)} has already ended.")
        else:
            question = f"Kill job {_label(row)}, and all that it started?"
            self._act(question, partial(self.client.kill_process, row["pid"]))

    def action_change(self, action: str) -> None:
        if (row := self.jobs.selected) and self._changes:
            target = f" to {row['workFolder']}" if action == "apply" else ""
            question = f"{action.capitalize()} the changes of job {_label(row)}{target}?"
            self._act(question, partial(self._changes, row["pid"], action))

    @work()
    async def _act(self, question: str, act: Callable[[], Any]) -> None:
        """`act` is tied to the job that the question names, whatever the list does meanwhile."""
        if not await self.push_screen_wait(Confirm(question)):
            return
        try:
            reply = await asyncio.to_thread(act)
        except _TROUBLE as error:
            self.notify(plain(str(error)), severity="error", timeout=15, markup=False)
        else:
            self._say(f"Job {reply['pid']}: {reply.get('message') or reply['state']}")
            for warning in reply.get("warnings", ()):
                self.notify(plain(warning), severity="warning", timeout=30, markup=False)
            self._follow_selected()

    def _say(self, text: str) -> None:
        self.notify(plain(text), markup=False)


async def _rest(began: float) -> None:
    """Pause for longer after a costly read, so that a large store does not keep a core busy."""
    await asyncio.sleep(min(max(_REFRESH_SEC, 9 * (time.process_time() - began)), 5))


def _label(row: Row) -> str:
    return one_line(plain(f"{row['pid']} {row.get('name', '')}"), 50)


def _summary(rows: list[Row]) -> Content:
    counts = Counter(row["status"] for row in rows)
    parts = [Content.styled("ai-cli", "bold")]
    for status in ("running", "queued", "completed", "failed"):
        if counts[status]:
            parts.append(
                Content.styled(f"{counts[status]} {status}", f"ansi_{STATUS_STYLES[status]}")
            )
    if dollars := sum(row.get("usage", {}).get("costUsd", 0) for row in rows):
        parts.append(Content(cost({"costUsd": dollars})))
    return Content("   ").join(parts)
