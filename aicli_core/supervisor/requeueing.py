"""Put a job back into the queue until its next attempt, so that its supervisor can leave."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import takewhile
from typing import NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aicli_core.engine import queue, storing
from aicli_core.model import transitions
from aicli_core.model.errors import Interruption
from aicli_core.model.jobs import Attempt
from aicli_core.model.json_lines import to_json
from aicli_core.model.messages import InboxMessage
from aicli_core.model.text import iso_time
from aicli_core.model.updates import Quote, Retry
from aicli_core.supervisor.record import JobRecord
from aicli_core.supervisor.remarks import remark
from aicli_core.system.files import write_private

_LONGEST_WAIT_SEC = 366 * 86400  # a later time is a mistake, and may not even be a date


class Requeued(Interruption):
    """The job is a holder's now, and this process must not touch it again."""


class NextTurn(Struct, frozen=True):
    """What a supervisor knows between attempts, beyond the job's record."""

    retry: Retry
    quotes: tuple[Quote, ...] = ()  # the job's own, from when it was prepared
    messages: tuple[str, ...] = ()  # the ids of those that `retry.prompt` is made of
    retries: int = 0
    amendments: tuple[str, ...] = ()  # the ids of later ones, which go with a prompt asked again

    def after(self, verdict: Retry, attempt: Attempt) -> "NextTurn":
        """A long job may meet many limits, so a wait counts only if nothing got done before it."""
        retries = self.retries + (not (verdict.at and attempt.has_begun))
        if verdict.prompt is not None:
            return NextTurn(verdict, self.quotes, (), retries)
        if self.retry.prompt is not None:  # a follow-up was cut short
            quotes = tuple(dict.fromkeys(self.retry.quotes + verdict.quotes))
            verdict = replace(verdict, prompt=self.retry.prompt, quotes=quotes)
        amendments = tuple(dict.fromkeys(self.amendments + attempt.messages_taken))
        return replace(self, retry=verdict, retries=retries, amendments=amendments)

    def answering(self, waiting: Sequence[InboxMessage]) -> "NextTurn":
        """Messages share a turn, but for a /command, which would take the others as arguments."""
        messages = [*takewhile(lambda it: not it.text.startswith("/"), waiting)] or waiting[:1]
        retry = Retry(prompt="\n\n".join(message.text for message in messages))
        return NextTurn(retry, self.quotes, tuple(it.id for it in messages), self.retries)

    @staticmethod
    def load(record: JobRecord) -> "NextTurn":
        return msgspec.json.decode(record.files.next_turn.read_bytes(), type=NextTurn)


def requeue(record: JobRecord, plan: NextTurn, until: float) -> NoReturn:
    """Raises Requeued, or Refused if no holder can be had."""
    engine, until = record.engine, min(time.time() + _LONGEST_WAIT_SEC, until)
    write_private(record.files.next_turn, to_json(plan))
    with suppress(OSError):
        record.files.socket.unlink()
    remark(record, "note", f"waiting until {iso_time(until)}")
    record.log(f"Going back into the queue, until {iso_time(until)}.")
    job = transitions.requeue(record.job, until)
    with ExitStack() as held_leases:
        with engine.store.transaction():
            # A new holder is named by its first job's pid, and this one's may be taken.
            name = int.from_bytes(os.urandom(7))
            holder, start = storing.holder_for(engine, name, held_leases)
            engine.store.save(job)
            engine.queue.requeue(job, holder)
            queue.admit(engine)
        with suppress(OSError):  # the next call finds the holder dead, and the job is `lost`
            start()
    raise Requeued
