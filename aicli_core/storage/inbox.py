"""A job's inbox: the messages that `send` has accepted, one on each line."""

from contextlib import suppress

import msgspec

from aicli_core.model.jobs import Job
from aicli_core.model.messages import InboxMessage
from aicli_core.storage.job_files import JobFiles
from aicli_core.system.files import open_private, size_of


class Inbox:
    def __init__(self, files: JobFiles) -> None:
        self._path = files.inbox
        self._messages: list[InboxMessage] = []
        self._size = 0

    def add(self, message: InboxMessage) -> None:
        """Call it in a transaction of the store, so that the job cannot end meanwhile."""
        with open_private(self._path, "ab") as file:
            # The line break comes first, in case an earlier sender died in the middle of its line.
            file.write(b"\n" + msgspec.json.encode(message))

    def messages(self) -> list[InboxMessage]:
        if (size := size_of(self._path)) > self._size:
            self._messages, self._size = [], size
            for line in self._path.read_bytes().split(b"\n"):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    self._messages.append(msgspec.json.decode(line, type=InboxMessage))
        return self._messages

    def waiting(self, job: Job) -> list[InboxMessage]:
        """Those that no agent has had, and that are not in the prompt of the running one."""
        if not (messages := self.messages()):
            return []
        gone = {id for attempt in job.attempts for id in attempt.messages_taken}
        return [message for message in messages if message.id not in gone]

    def taken(self, job: Job) -> list[InboxMessage]:
        waiting = self.waiting(job)
        return [message for message in self.messages() if message not in waiting]

    def interrupts(self, job: Job) -> bool:
        return any(message.delivery == "interrupted" for message in self.waiting(job))
