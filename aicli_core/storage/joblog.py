"""Read what a supervisor has recorded in a job's folder. A damaged file reads as a short one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from aicli_core.model.events import Event, ToolEnded, ToolStarted
from aicli_core.model.jobs import Job
from aicli_core.model.redaction import Secrets
from aicli_core.storage.job_files import JobFiles
from aicli_core.system.files import read_tail

_SKIP_CHARS = 1 << 20
_MAX_BOOKMARKS = 256

# For each answer that is read in pages, where the last one began: in characters, and in the file.
_bookmarks: dict[tuple[Path, float, int], tuple[int, int]] = {}


def read_events(files: JobFiles, job: Job, offset: int = 0) -> Iterator[tuple[Event, int]]:
    """Each event after `offset`, with the offset that follows it."""
    decode = msgspec.json.Decoder(Event).decode
    with suppress(OSError), files.events.open("rb") as log:
        log.seek(offset)
        while offset < job.events_size and (line := log.readline()):
            offset += len(line)
            try:
                event = decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            yield event, offset


def read_answer(files: JobFiles, job: Job, offset: int = 0, limit: int | None = None) -> str:
    """The last attempt's answer from character `offset`, or at most `limit` characters of it."""
    if not job.attempts or offset >= job.attempts[-1].answer_chars:
        return ""
    attempt = job.attempts[-1]
    remaining = attempt.answer_chars - offset
    answer, start = (files.answer, job.created, attempt.answer_start), (0, attempt.answer_start)
    chars, position = _bookmarks.get(answer, start)
    if chars > offset:
        chars, position = start
    with (
        suppress(OSError),
        files.answer.open(encoding="utf-8", errors="replace", newline="") as text,
    ):
        text.seek(position)
        for skipped in range(chars, offset, _SKIP_CHARS):
            text.read(min(_SKIP_CHARS, offset - skipped))
        if offset:
            if len(_bookmarks) >= _MAX_BOOKMARKS:
                _bookmarks.clear()
            _bookmarks[answer] = offset, text.tell()
        return text.read(remaining if limit is None else min(limit, remaining))
    return ""


def read_tools(files: JobFiles) -> list[ToolStarted | ToolEnded]:
    """The last attempt's most recent tool calls."""
    try:
        return msgspec.json.decode(files.tools.read_bytes(), type=list[ToolStarted | ToolEnded])
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return []


def read_prompt(files: JobFiles) -> str:
    try:
        return files.prompt.read_bytes().decode(errors="replace")
    except OSError:
        return ""


def redacted_tail(log: Path, limit: int, start: int, secrets: Secrets) -> str:
    """The last `limit` bytes of a raw log after `start`, even if they begin within a secret."""
    tail = read_tail(log, limit, start)
    if not (secrets and tail):
        return tail
    wider = read_tail(log, limit + 4 * secrets.longest, start)
    return secrets.redact(wider, start=max(len(wider) - len(tail), 0))
