"""Parse an attempt's output, once, into the event log and a bounded summary."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from aicli_core.model import transitions
from aicli_core.model.errors import Failure, Interruption, describe
from aicli_core.model.events import (
    Delivered,
    Details,
    EndInput,
    Event,
    Message,
    ModelUsed,
    Notice,
    Outcome,
    Quota,
    Remark,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    Waiting,
    Write,
    tool_summary,
)
from aicli_core.model.jobs import Checkpoint, Job
from aicli_core.model.json_lines import to_json, to_json_lines
from aicli_core.model.redaction import Secrets
from aicli_core.model.text import clip, one_line, plain
from aicli_core.model.updates import add_warnings
from aicli_core.plugin import answers
from aicli_core.plugin.hooks import Hooks, LineParser
from aicli_core.storage import joblog
from aicli_core.storage.job_files import JobFiles
from aicli_core.supervisor.lines import MAX_LINE_BYTES, LineReader
from aicli_core.supervisor.redactor import Redactor
from aicli_core.system.files import open_private, replace_file, size_of

MAX_TOOL_CHARS = 2000  # of a call's output, and of each text in its input; the raw log has all
MAX_TOOLS_KEPT = 100
MESSAGE_PIECE_CHARS = 3000  # so that any one event fits in a `peek` reply
BATCH_BYTES = 1024**2


class Recorder:
    """Goes on from wherever the job's last attempt says that parsing stopped."""

    def __init__(self, files: JobFiles, job: Job, hooks: Hooks, secrets: Secrets) -> None:
        attempt = job.attempts[-1]
        self.attempt = attempt
        self.state = dict(attempt.checkpoint.state)
        self.outcome = attempt.outcome
        self.waiting = attempt.checkpoint.waiting
        self.ignores_outcomes = False
        self._directives: list[Write | EndInput | Delivered] = []
        self._files = files
        self._hooks = hooks
        self._secrets = secrets
        self._redactor = Redactor(secrets, attempt.checkpoint.held)
        agent = attempt.target.agent
        self._parse = hooks.line_parser(agent, "parse_output")
        self._parse_stderr = hooks.line_parser(agent, "parse_stderr")
        self._joins_messages = hooks.plugins.agents[agent].joins_messages
        self._stdout = files.stdout.open("rb", buffering=1 << 16)
        self._lines = LineReader(self._stdout, attempt.checkpoint.stdout_offset)
        self._stderr = open_private(files.stderr, "a+b")
        stderr_offset = max(attempt.checkpoint.stderr_offset, attempt.stderr_start)
        self._stderr_lines = LineReader(self._stderr, stderr_offset)
        self._log = open_private(files.events, "ab")
        self._log.truncate(job.events_size)
        self._events_size = job.events_size
        self._events: list[Event] = []
        self._now = time.time()
        self._warnings: tuple[str, ...] = ()
        self._usage: Usage | None = None
        self._latest: Message | ToolStarted | ToolEnded | None = None

        self._in_message = attempt.checkpoint.in_message
        self._answer_chars = attempt.answer_chars
        self._answer_start = attempt.answer_start
        self._answer_is_new = not attempt.answer_chars
        self._answer_pieces: list[str] = []
        self._trim_answer_file(job)

        self._open_tools = dict(attempt.checkpoint.open_tools)
        self._tool_calls = attempt.tool_calls
        recent = joblog.read_tools(files) if attempt.tool_calls else []
        self._tools = {call.id: call for call in recent}
        self._tools_changed = len(job.attempts) > 1

    def _trim_answer_file(self, job: Job) -> None:
        """A dead supervisor may have written more than it saved."""
        offsets = range(0, self._answer_chars, BATCH_BYTES)
        pages = (joblog.read_answer(self._files, job, offset, BATCH_BYTES) for offset in offsets)
        if kept := sum(len(page.encode()) for page in pages):
            with open_private(self._files.answer, "ab") as file:
                file.truncate(self._answer_start + kept)

    def close(self) -> None:
        self._stdout.close()
        self._stderr.close()
        self._log.close()

    @property
    def position(self) -> int:
        """Grows as output is read."""
        return self._lines.position + self._stderr_lines.position

    @property
    def log_was_cut(self) -> bool:
        stdout = self._files.stdout
        return not stdout.exists() or size_of(stdout) < self._lines.position

    def read(self) -> bool:
        """Parse a batch of each stream. False if there was nothing new."""
        return self._read(size_of(self._files.stdout), size_of(self._files.stderr))

    def read_to_end(self) -> None:
        """Parse all that is there now, though a process that the agent left may go on writing."""
        sizes = size_of(self._files.stdout), size_of(self._files.stderr)
        while self._read(*sizes):
            pass
        self._parse_lines(self._parse, self._lines.rest())
        self._parse_lines(self._parse_stderr, map(plain, self._stderr_lines.rest()))
        self._record(self._redactor.rest())

    def _read(self, stdout_size: int, stderr_size: int) -> bool:
        before = self.position
        self._parse_lines(self._parse, self._lines.read(stdout_size))
        self._parse_lines(self._parse_stderr, map(plain, self._stderr_lines.read(stderr_size)))
        return self.position > before

    def _parse_lines(self, parse: LineParser | None, lines: Iterable[str]) -> None:
        if parse is None:
            return
        self._now = time.time()
        state = self.state
        events: list[object] = []
        for line in self._redactor.lines(lines):
            try:
                events += parse(line, state) or ()
            except Interruption:
                raise
            except BaseException as error:
                self._note_parser_error(error)
        self.add_events(events)

    def add_events(self, events: list[object]) -> None:
        """Record what a plugin gave."""
        if self._secrets and self.attempt.input:  # what goes to the agent is not redacted
            self._record([event for event in events if type(event) is Write])
            events = [event for event in events if type(event) is not Write]
        self._record(self._redactor.events(events))

    def add_note(self, text: str) -> None:
        self._events.append(Remark("note", text, at=time.time()))
        self._write()

    def take_directives(self) -> list[Write | EndInput | Delivered]:
        """The events since the last call that are for the Conversation, and not for the log."""
        directives, self._directives = self._directives, []
        return directives

    def expect_another_outcome(self) -> None:
        """The agent has begun another turn, which has to succeed too."""
        if self.outcome and not self.outcome.error:
            self.outcome = None

    def _record(self, events: Iterable[object]) -> None:
        handlers = _HANDLERS
        for event in events:
            try:
                handlers.get(type(event), Recorder._on_other)(self, event)
            except answers.BadAnswer as error:
                self._reject(event, error)
            except Exception as error:
                self._note_parser_error(error)
        self._write()

    def _reject(self, event: object, error: answers.BadAnswer) -> None:
        """An Outcome may have been a failure, so it cannot just be left out."""
        self._note_parser_error(error)
        if isinstance(event, Outcome):
            plugin = self._hooks.plugins.owner(self.attempt.target.agent)
            message = (
                f"Plugin {plugin} gave an Outcome that cannot be used: {error}. {event!r:.500}"
            )
            self._on_outcome(Outcome(Failure("agent", message), abort=True, at=self._now))

    def read_exit(self, exit_code: int, stderr: str) -> None:
        """Record the last events, for an agent that has ended by itself."""
        agent = self.attempt.target.agent
        self._parse_lines(
            lambda stderr, state: self._hooks.parse_exit(agent, exit_code, stderr, state), [stderr]
        )
        self._record(self._redactor.rest())

    def _note_parser_error(self, error: BaseException) -> None:
        plugin = self._hooks.plugins.owner(self.attempt.target.agent)
        start = f"Plugin {plugin} could not read some output, which is kept in the raw log"
        if not any(warning.startswith(start) for warning in self._warnings):
            self._on_notice(Notice(self._secrets.redact(f"{start}: {describe(error)}")))

    def _write(self) -> None:
        if usage := self._checked_usage():
            self.attempt = replace(self.attempt, usage=usage)
            self._events.append(replace(usage, at=self._now))
        data = to_json_lines(self._events)
        self._events.clear()
        self._log.write(data)
        self._events_size += len(data)
        if self._answer_pieces:
            with open_private(self._files.answer, "ab") as file:
                if self._answer_is_new:
                    self._answer_start, self._answer_is_new = file.tell(), False
                file.write("".join(self._answer_pieces).encode(errors="replace"))
            self._answer_pieces.clear()

    def _checked_usage(self) -> Usage | None:
        """It is a running total, so only a batch's last one matters."""
        usage, self._usage = self._usage, None
        try:
            return answers.optional(usage, Usage)
        except answers.BadAnswer as error:
            self._note_parser_error(error)
            return None

    def _checked_state(self) -> dict[str, Any]:
        try:
            return answers.checked(self.state, dict[str, Any])
        except answers.BadAnswer as error:
            self._note_parser_error(error)
            return {}

    def checkpoint(self, job: Job) -> Job:
        """The job with everything that has been read so far, ready to be saved."""
        self._log.flush()
        if self._tools_changed:
            replace_file(self._files.tools, to_json(list(self._tools.values())))
            self._tools_changed = False
        if self._lines.skipped_a_line:
            self._warn(f"An output line over {MAX_LINE_BYTES >> 20} MiB was skipped.")
        attempt = replace(
            self.attempt,
            checkpoint=Checkpoint(
                self._lines.offset,
                self._checked_state(),
                self._open_tools,
                self._in_message,
                self._stderr_lines.offset,
                self.waiting,
                self._redactor.held,
            ),
            answer_start=self._answer_start,
            answer_chars=self._answer_chars,
            tool_calls=self._tool_calls,
            outcome=self.outcome,
        )
        return replace(
            transitions.record_progress(job, attempt),
            events_size=self._events_size,
            warnings=add_warnings(job.warnings, self._warnings),
            last_activity=self._activity() or job.last_activity,
        )

    def _activity(self) -> str:
        if self.waiting and self.outcome:
            return one_line(f"waiting for {self.waiting.what}", 120)
        if isinstance(self._latest, Message):
            return "writing" if self._latest.continues else one_line(self._latest.text, 120)
        return one_line(tool_summary(self._latest), 120) if self._latest else ""

    def _on_other(self, event: object) -> None:
        """The rare kinds, which get the full check. The common ones first try a cheaper one."""
        checked = replace(answers.event(event), at=self._now)
        _RARE_HANDLERS[type(checked)](self, checked)

    def _on_message(self, message: Message) -> None:
        text = message.text
        if type(text) is not str:
            text = answers.checked(message, Message).text
        if not text:
            return
        continues = self._in_message if message.continues else False
        if continues:
            self._extend_answer(text)
        elif self._joins_messages:
            self._extend_answer(f"\n\n{text}" if self._answer_chars else text)
        else:
            self._replace_answer(text)
        self._in_message = True
        message = Message(text, continues, at=self._now)
        self._note_work(message)
        if len(text) <= MESSAGE_PIECE_CHARS:
            self._events.append(message)
            return
        for start in range(0, len(text), MESSAGE_PIECE_CHARS):
            piece = text[start : start + MESSAGE_PIECE_CHARS]
            self._events.append(Message(piece, continues or start > 0, at=self._now))

    def _extend_answer(self, text: str) -> None:
        self._answer_pieces.append(text)
        self._answer_chars += len(text)

    def _replace_answer(self, text: str) -> None:
        self._answer_pieces, self._answer_chars, self._answer_is_new = [text], len(text), True

    def _note_work(self, event: Message | ToolStarted | ToolEnded) -> None:
        self._latest = event
        if self.outcome and not isinstance(event, ToolEnded):
            self.expect_another_outcome()

    def _on_tool_started(self, call: ToolStarted) -> None:
        if not (type(call.id) is type(call.tool) is str and call.server is None):
            call = answers.checked(call, ToolStarted)
        call = replace(call, input=_clipped(call.input), at=self._now)
        _keep_recent(self._open_tools, call)
        self._on_tool(call)

    def _on_tool_ended(self, call: ToolEnded) -> None:
        if not _is_plainly_sound(call):
            call = answers.checked(call, ToolEnded)
        start = self._open_tools.pop(call.id, None)
        source = start or call
        status = call.status
        if call.exit_code is not None:
            status = "failed" if call.exit_code else "success"
        duration = call.duration_ms
        if duration is None and start:
            duration = int((self._now - start.at) * 1000)
        self._on_tool(
            ToolEnded(
                call.id,
                status,
                clip(call.output, MAX_TOOL_CHARS),
                call.exit_code,
                source.tool,
                start.input if start else _clipped(call.input),
                source.server,
                duration,
                start is not None,
                at=self._now,
            )
        )

    def _on_tool(self, call: ToolStarted | ToolEnded) -> None:
        self._tool_calls += call.id not in self._tools
        _keep_recent(self._tools, call)
        self._tools_changed = True
        self._in_message = False
        self._note_work(call)
        self._events.append(call)

    def _on_session(self, session: SessionStarted) -> None:
        attempt = self.attempt
        if attempt.in_place and session.id != attempt.resumed:
            reason = (
                f"{attempt.target.agent} does not know session {attempt.resumed}, and began a new "
                "one instead. Check the id, or leave it out."
            )
            self._on_outcome(
                Outcome(Failure("session_not_found", reason), abort=True, at=self._now)
            )
        elif session.id and session.id != attempt.session_id:
            self.attempt = replace(attempt, session_id=session.id)
            self._events.append(session)

    def _on_usage(self, usage: Usage) -> None:
        self._usage = usage

    def _on_model(self, model: ModelUsed) -> None:
        self.attempt = replace(self.attempt, model_used=one_line(model.name))

    def _on_quota(self, quota: Quota) -> None:
        self.attempt = replace(self.attempt, quota=quota.values)
        self._events.append(quota)

    def _on_details(self, details: Details) -> None:
        self.attempt = replace(self.attempt, details=self.attempt.details | details.values)

    def _on_notice(self, notice: Notice) -> None:
        self._warn(notice.text)
        self._events.append(Notice(clip(notice.text, MAX_TOOL_CHARS), at=self._now))

    def _warn(self, text: str) -> None:
        self._warnings = add_warnings(self._warnings, [text])

    def _on_outcome(self, outcome: Outcome) -> None:
        if self.ignores_outcomes or (self.outcome and self.outcome.abort):
            return
        if outcome.answer:
            if not self._in_message:
                self._on_message(Message(outcome.answer))
            self._replace_answer(outcome.answer)
        error = outcome.error and replace(outcome.error, message=clip(outcome.error.message, 4000))
        self.outcome, self.waiting = replace(outcome, error=error, answer=None), None
        self._events.append(self.outcome)

    def _on_waiting(self, waiting: Waiting) -> None:
        self.waiting = replace(waiting, what=one_line(waiting.what))
        self._events.append(self.waiting)

    def _on_directive(self, directive: Write | EndInput | Delivered) -> None:
        self._directives.append(directive)


_HANDLERS: dict[type, Callable[[Recorder, Any], None]] = {
    Message: Recorder._on_message,
    ToolStarted: Recorder._on_tool_started,
    ToolEnded: Recorder._on_tool_ended,
    Usage: Recorder._on_usage,
}
_RARE_HANDLERS: dict[type, Callable[[Recorder, Any], None]] = {
    SessionStarted: Recorder._on_session,
    ModelUsed: Recorder._on_model,
    Quota: Recorder._on_quota,
    Details: Recorder._on_details,
    Notice: Recorder._on_notice,
    Outcome: Recorder._on_outcome,
    Waiting: Recorder._on_waiting,
    **dict.fromkeys((Write, EndInput, Delivered), Recorder._on_directive),
}


def _is_plainly_sound(call: ToolEnded) -> bool:
    return (
        type(call.id) is type(call.tool) is type(call.output) is str
        and call.status in ("success", "failed", "cancelled", "unknown")
        and call.server is None
        and call.duration_ms is None
        and (call.exit_code is None or type(call.exit_code) is int)
    )


def _keep_recent(calls: dict[str, Any], call: ToolStarted | ToolEnded) -> None:
    calls[call.id] = call
    if len(calls) > MAX_TOOLS_KEPT:
        del calls[next(iter(calls))]


def _clipped(value: Any) -> Any:
    if isinstance(value, str):
        return clip(value, MAX_TOOL_CHARS)
    if isinstance(value, dict):
        return {str(key): _clipped(item) for key, item in value.items()}
    return [_clipped(item) for item in value[:50]] if isinstance(value, list) else value
