"""Talk to a running agent: offer it messages, interrupt it, and pass on what its plugin writes.

Each line is written exactly once, though a successor parses some output again. Lines go into a
draft, the checkpoint that they came from is saved, and only then does the relay get the draft.
"""

import math
import os
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from aicli_core.model.errors import Failure
from aicli_core.model.events import Delivered, Write
from aicli_core.model.jobs import Input
from aicli_core.model.messages import UserMessage
from aicli_core.storage.job_files import JobFiles
from aicli_core.supervisor.process import Process
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.recorder import Recorder
from aicli_core.supervisor.remarks import message_note
from aicli_core.system.files import write_private
from aicli_core.system.paths import text_for

CANCEL_SEC = 3  # for an agent that was asked to end its turn
_PROMPT = "prompt.json"


def open_input(files: JobFiles, attempt: int, prompt: UserMessage) -> None:
    (folder := files.input_folder(attempt)).mkdir(mode=0o700)
    write_private(folder / _PROMPT, msgspec.json.encode(prompt))


class Conversation:
    def __init__(self, record: JobRecord, recorder: Recorder, agent: Process) -> None:
        self._record = record
        self._recorder = recorder
        self._agent = agent
        self._folder = record.files.input_folder(len(record.job.attempts))
        self._input = recorder.attempt.input
        self._prompt: UserMessage | None = None
        self.stop_at = math.inf  # when an interrupted agent has had its chance to end by itself
        self.failure: Failure | None = None  # why it was interrupted, if not by a message
        if self._input:
            self._release(self._input)  # the last supervisor may have died just before that

    @property
    def is_interrupted(self) -> bool:
        return self.stop_at < math.inf

    @property
    def is_starting(self) -> bool:
        """Whether the agent is yet to be given its prompt."""
        return bool(self._input and not self._input.taken)

    def go_on(self, now: float) -> None:
        """Call it after each read of the agent's output, before anything is saved."""
        record, recorder = self._record, self._recorder
        lines = self.take_directives()
        if not self.is_interrupted:
            # A successor could not start the turn that follows.
            if record.inbox.interrupts(record.job) and not record.job.takeovers:
                record.log("A message interrupts the agent.")
                self._interrupt(now)
            else:
                self._offer_messages()
        lines += self.take_directives()
        if self._input and (lines or self._input != recorder.attempt.input):
            self._write(self._input, lines)

    def stop(self, failure: Failure, now: float) -> None:
        """End the job's last turn as an interrupt does, so that its session and usage are saved."""
        if not self.is_interrupted:
            self.failure = failure
            self._interrupt(now)
            self.go_on(now)

    def take_directives(self) -> list[str]:
        """Act on what the plugin has asked for. Gives the lines that are to be written."""
        lines = []
        for directive in self._recorder.take_directives():
            if isinstance(directive, Delivered):
                self._note_delivery(directive.id)
            elif self._input and not self._input.ended:
                if isinstance(directive, Write):
                    lines.append(directive.line)
                else:
                    self._input = replace(self._input, ended=True)
        return lines

    def _note_delivery(self, message_id: str) -> None:
        recorder = self._recorder
        for message in self._record.inbox.messages():
            if message.id == message_id and message_id not in recorder.attempt.steered_by:
                steered_by = (*recorder.attempt.steered_by, message_id)
                recorder.attempt = replace(recorder.attempt, steered_by=steered_by)
                recorder.add_note(message_note(self._record, message))

    def _interrupt(self, now: float) -> None:
        self._recorder.ignores_outcomes = True
        can_ask = self._input and self._input.taken and not self._input.ended
        asked = can_ask and self._ask(self._record.engine.hooks.interrupt_turn)
        self.stop_at = now + CANCEL_SEC if asked else now

    def _offer_messages(self) -> None:
        send_message = self._record.engine.hooks.send_message
        while self._input and not self._input.ended and (message := self._next(self._input)):
            if not self._ask(send_message, message):
                return
            self._input = replace(self._input, taken=(*self._input.taken, message.id))
            self._prompt = None
            self._recorder.expect_another_outcome()

    def _next(self, given: Input) -> UserMessage | None:
        if not given.taken:
            self._prompt = self._prompt or msgspec.json.decode(
                (self._folder / _PROMPT).read_bytes(), type=UserMessage
            )
            return self._prompt
        for message in self._record.inbox.waiting(self._record.job) if given.steers else ():
            if message.delivery == "steered" and message.id not in given.taken:
                return UserMessage(message.id, text_for(self._record.job, message.text))
        return None

    def _ask(self, hook: Callable[..., list[object] | None], *arguments: object) -> bool:
        """False if the plugin has nothing to say."""
        recorder = self._recorder
        events = hook(recorder.attempt.target.agent, *arguments, recorder.state)
        recorder.add_events(events or [])
        return events is not None

    def _write(self, given: Input, lines: list[str]) -> None:
        record, recorder = self._record, self._recorder
        assert recorder.attempt.input
        if lines or given.ended > recorder.attempt.input.ended:
            self._input = given = replace(given, batches=given.batches + 1)
            text = "".join(f"{line}\n" for line in lines)
            write_private(self._folder / f"{given.batches}.draft", text.encode(errors="replace"))
        recorder.attempt = replace(recorder.attempt, input=given)
        record.save_progress(recorder.checkpoint(record.job), insist=True)
        self._release(given)

    def _release(self, given: Input) -> None:
        batch = self._folder / str(given.batches)
        with suppress(FileNotFoundError):
            os.rename(f"{batch}.draft", f"{batch}.last" if given.ended else batch)
            self._agent.announce_input()
