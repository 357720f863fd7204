"""Add to a job's transcript while no agent runs: what ai-cli does, and what a check prints."""

import os
import time
from collections.abc import Iterable
from typing import IO, Literal

from msgspec.structs import replace

from aicli_core.model.events import Remark
from aicli_core.model.json_lines import to_json_lines
from aicli_core.model.messages import InboxMessage
from aicli_core.model.text import one_line, plain
from aicli_core.storage.joblog import redacted_tail
from aicli_core.supervisor.lines import LineReader
from aicli_core.supervisor.record import JobRecord
from aicli_core.system.files import open_private

MAX_LINE_CHARS = 2000  # the raw log has all
LINES_IN_EVENT = 20
MAX_BACKLOG_BYTES = 2 * 1024**2
FLOOD_END_BYTES = 64 * 1024


def remark(
    record: JobRecord, kind: Literal["tool", "output", "note", "warning"], *texts: str
) -> None:
    """Readers see it once the record is saved. The texts must be redacted already."""
    data = to_json_lines([Remark(kind, text, at=time.time()) for text in texts])
    with open_private(record.files.events, "ab") as log:
        log.truncate(record.job.events_size)
        log.write(data)
    record.job = replace(record.job, events_size=record.job.events_size + len(data))


def message_note(record: JobRecord, message: InboxMessage) -> str:
    return one_line(f"message: {record.secrets.redact(message.text)}", MAX_LINE_CHARS)


class OutputCopier:
    """Copies the lines of a growing log to the transcript, indented and redacted."""

    def __init__(self, record: JobRecord, log: IO[bytes], start: int) -> None:
        self._record = record
        self._log = log
        self._lines = LineReader(log, start)
        self._held = ""  # what may be the first lines of a secret

    def copy(self) -> bool:
        """Copy a batch. False if there was nothing new."""
        return self._copy_batch(self._size())

    def copy_rest(self) -> None:
        """Of a flood only the end is copied, as catching up would hold up a kill."""
        size, log = self._size(), self._record.files.check_output
        if size - self._lines.position > MAX_BACKLOG_BYTES:
            remark(self._record, "note", f"  [Some output is only in {log}]")
            self._held = ""
            end = redacted_tail(log, FLOOD_END_BYTES, 0, self._record.secrets)
            self._add(end.splitlines(), is_last=True)
            return
        while self._copy_batch(size):
            pass
        self._add(self._lines.rest(), is_last=True)

    def _size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def _copy_batch(self, size: int) -> bool:
        before = self._lines.position
        self._add(self._lines.read(size), is_last=False)
        return self._lines.position > before

    def _add(self, lines: Iterable[str], *, is_last: bool) -> None:
        secrets = self._record.secrets
        # A progress bar draws over its line after each carriage return.
        text = self._held + plain("".join(line.rpartition("\r")[2] + "\n" for line in lines))
        cut = len(text) if is_last else secrets.safe_length(text)
        text, self._held = secrets.redact(text[:cut]), text[cut:]
        if shown := [f"  {_shortened(line)}" for line in text.splitlines()]:
            starts = range(0, len(shown), LINES_IN_EVENT)
            texts = ("\n".join(shown[at : at + LINES_IN_EVENT]) for at in starts)
            remark(self._record, "output", *texts)


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARS else one_line(line, MAX_LINE_CHARS)
