"""What a watcher sees of jobs' events, a page at a time, with a cursor that leaves no gaps."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from msgspec.structs import replace

from aicli_core.engine import names
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Refused
from aicli_core.model.events import Event, Message, ToolEnded, ToolStarted, tool_summary
from aicli_core.model.jobs import Job
from aicli_core.model.replies import Peeked
from aicli_core.model.text import iso_time, one_line
from aicli_core.service import paging
from aicli_core.storage import joblog

MAX_JOBS = 32
MAX_EVENTS = 50
_MAX_SCAN_BYTES = 4 * 1024**2
_MAX_TEXT_CHARS = 1024**2
_BYTES_FOR_EACH_JOB = 150  # its entry without events, and its part of the cursor


def jobs_to_watch(engine: Engine, pids: Sequence[int]) -> list[int]:
    """Of a batch that has too many for one reply, those that are running."""
    watched = []
    for pid in pids:
        jobs = names.jobs_of(engine, pid)
        if len(jobs) > MAX_JOBS:
            statuses = engine.store.statuses(jobs)
            jobs = [job for job in jobs if statuses.get(job) == "running"] or jobs
        watched += jobs[:MAX_JOBS]
    return list(dict.fromkeys(watched))


def parse_cursor(cursor: str) -> dict[int, int]:
    """Offsets by pid. A job that the cursor does not name is read from its start."""
    if cursor != "start" and not re.fullmatch(r"\d{1,18}:\d{1,18}(,\d{1,18}:\d{1,18})*", cursor):
        raise Refused("since must be the cursor of an earlier peek, or 'start'.")
    return {int(pid): int(offset) for pid, offset in re.findall(r"(\d+):(\d+)", cursor)}


def format_cursor(offsets: Mapping[int, int]) -> str:
    return ",".join(f"{pid}:{offset}" for pid, offset in offsets.items())


def join_messages(events: Iterable[Event]) -> list[Event]:
    joined: list[Event] = []
    pieces: list[list[str]] = []
    for event in events:
        if isinstance(event, Message) and event.continues and pieces and pieces[-1]:
            pieces[-1].append(event.text)
        else:
            joined.append(event)
            pieces.append([event.text] if isinstance(event, Message) else [])
    return [
        replace(event, text="".join(texts)) if texts else event
        for event, texts in zip(joined, pieces, strict=True)
    ]


def pages(
    engine: Engine, pids: Sequence[int], offsets: Mapping[int, int], tools: bool, limit: int | None
) -> tuple[list[Peeked], dict[int, int]]:
    """Each job's next page, within `limit` bytes together, and the offsets that follow them."""
    jobs = {job.pid: job for job in engine.store.jobs(pids)}
    room = limit - 200 - _BYTES_FOR_EACH_JOB * len(pids) if limit else 1 << 40
    processes: dict[int, Peeked] = {}
    following = {}
    # Room may run out, so whichever job has been read least goes first.
    for done, pid in enumerate(sorted(pids, key=lambda pid: offsets.get(pid, 0))):
        job, offset = jobs.get(pid), offsets.get(pid, 0)
        events: list[dict[str, Any]] = []
        if job:
            events, offset = _page(engine, job, offset, tools, room // (len(pids) - done), room)
            room -= paging.size(events)
        following[pid] = offset
        processes[pid] = {
            "pid": pid,
            "agent": job.target.agent if job else None,
            "status": job.status if job else "not_found",
            "events": events,
            "truncated": job is not None and offset < job.events_size,
            "error": None if job else "process not found",
        }
    return [processes[pid] for pid in pids], following


def _page(
    engine: Engine, job: Job, offset: int, tools: bool, share: int, room: int
) -> tuple[list[dict[str, Any]], int]:
    """A job keeps to its `share`, unless its next event alone needs more and there is `room`."""
    events, ends = _candidates(engine, job, offset, tools, min(share * 2, _MAX_TEXT_CHARS))

    def page_of(count: int) -> tuple[list[dict[str, Any]], int]:
        return _shown(engine, job, events[:count]), ends[count]

    page = paging.largest(
        page_of,
        len(events),
        lambda page: len(page[0]) <= MAX_EVENTS and paging.size(page[0]) <= share,
    )
    if events and page[1] == ends[0] and paging.size(page_of(1)[0]) <= room:
        return page_of(1)
    return page


def _candidates(
    engine: Engine, job: Job, offset: int, tools: bool, chars: int
) -> tuple[list[Event], list[int]]:
    """More than a page of events. `ends[n]` is the offset to go on from after the first n."""
    events: list[Event] = []
    ends = [offset]
    count = 0
    for event, end in joblog.read_events(engine.files(job.pid), job, offset):
        if isinstance(event, Message) or (tools and isinstance(event, ToolStarted | ToolEnded)):
            events.append(event)
            ends.append(end)
            count += not (isinstance(event, Message) and event.continues)
            chars -= len(event.text) if isinstance(event, Message) else 0
        ends[-1] = end
        if count > MAX_EVENTS or chars < 0 or end - offset > _MAX_SCAN_BYTES:
            return events, ends
    ends[-1] = job.events_size
    return events, ends


def visible_events(engine: Engine, agent: str, events: Iterable[Event]) -> list[Event]:
    """The messages and tool calls that the agent's plugin lets a watcher see."""
    joined = join_messages(filter(_is_work, events))
    try:
        return engine.hooks.extract_peek_events(agent, joined)
    except Refused:
        return joined


def _is_work(event: Event) -> TypeGuard[Message | ToolStarted | ToolEnded]:
    return isinstance(event, Message | ToolStarted | ToolEnded)


def _shown(engine: Engine, job: Job, events: list[Event]) -> list[dict[str, Any]]:
    return list(map(_entry, filter(_is_work, visible_events(engine, job.target.agent, events))))


def _entry(event: Message | ToolStarted | ToolEnded) -> dict[str, Any]:
    if isinstance(event, Message):
        return {"kind": "message", "ts": iso_time(event.at), "text": event.text}
    summary = " ".join(tool_summary(event).split())
    entry: dict[str, Any] = {
        "kind": "tool_call",
        "ts": iso_time(event.at),
        "phase": "started",
        "tool": one_line(event.tool),
        "summary": one_line(summary),
        "id": one_line(event.id),
        "server": event.server,
        "summary_truncated": len(summary) > 200 or None,
    }
    if isinstance(event, ToolEnded):
        entry |= {
            "phase": "completed",
            "status": event.status,
            "exit_code": event.exit_code,
            "duration_ms": event.duration_ms,
        }
    return {key: value for key, value in entry.items() if value is not None}
