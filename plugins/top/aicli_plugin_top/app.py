"""The dashboard. Every call into the engine runs in a thread, so that keys always answer."""

import asyncio
import sqlite3
import time
from collections import Counter
from typing import ClassVar

from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Footer, Static

from aicli_core.api import (
    STATUS_STYLES,
    ActionReport,
    Client,
    Job,
    JobAction,
    JobView,
    Refused,
    Row,
    cost,
    one_line,
    plain,
)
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
        Binding("tab", "focus_next", "Switch pane", priority=True),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self.jobs = JobList()
        self.pane = Pane()
        self._summary = Static(self.TITLE, id="summary", markup=False)
        self._view: JobView | None = None  # None for the transcript
        kill = JobAction("kill", "k", _kill, "Kill job {job}, and all that it started?")
        self._controls = {control.key: control for control in [*client.job_controls(), kill]}
        for key, control in self._controls.items():
            self.bind(key, f"use({key!r})", description=plain(control.name).capitalize())
        self.bind("q", "quit", description="Quit")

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
                    title, lines = await asyncio.to_thread(self._read, job, self.pane.text_width)
                    self.pane.border_title = Content(f"{_label(row)}: {title}")
                    self.pane.show(lines, at_end=self._view is None)
                    shown = job
            except _TROUBLE as error:
                self.pane.show([Line(one_line(plain(str(error))), "red")])
            if shown and shown.ended:
                return
            await _rest(began)

    def _read(self, job: Job, width: int) -> tuple[str, list[Line]]:
        if (view := self._view) is None:
            lines = content.transcript(self.client.host, job)
            return "transcript", content.wrap(lines, width, words=True)
        try:
            page = view.function(self.client, job)
        except Refused as refusal:
            reason = Line(one_line(plain(str(refusal)), 500), "dim")
            return plain(view.name), content.wrap([reason], width, words=True)
        return one_line(plain(page.title)), content.wrap(content.page(page), width, words=False)

    def action_use(self, key: str) -> None:
        control = self._controls[key]
        if isinstance(control, JobView):
            self._view = None if self._view is control else control
            self._follow_selected()
        elif row := self.jobs.selected:
            if control.function is _kill and row["status"] in ("completed", "failed"):
                self._say(f"Job {_label(row)} has already ended.")
            else:
                self._act(control, row)

    @work()
    async def _act(self, action: JobAction, row: Row) -> None:
        """Act on the job that the question names, even if the selection moves meanwhile."""
        question = action.question.format(job=_label(row), folder=row["workFolder"])
        if not await self.push_screen_wait(Confirm(question)):
            return
        try:
            job = await asyncio.to_thread(self.client.find, row["pid"])
            report = await asyncio.to_thread(action.function, self.client, job)
        except _TROUBLE as error:
            self.notify(plain(str(error)), severity="error", timeout=15, markup=False)
        else:
            self._say(f"Job {job.pid}: {report.message}")
            for warning in report.warnings:
                self.notify(plain(warning), severity="warning", timeout=30, markup=False)
            self._follow_selected()

    def _say(self, text: str) -> None:
        self.notify(plain(text), markup=False)


def _kill(client: Client, job: Job) -> ActionReport:
    return ActionReport(client.kill_process(job.pid)["message"])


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
        is_estimate = any("costIsEstimate" in row.get("usage", {}) for row in rows)
        parts.append(Content(cost({"costUsd": dollars, "costIsEstimate": is_estimate})))
    return Content("   ").join(parts)
