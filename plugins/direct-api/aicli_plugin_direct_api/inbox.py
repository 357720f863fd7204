"""The agent's stdin: JSON lines with its task, its prompt, and then messages that steer it."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from typing import IO

import msgspec

from aicli_plugin_direct_api.task import Said, Task


class Inbox:
    def __init__(self, lines: IO[bytes]) -> None:
        self.task = msgspec.json.decode(lines.readline(), type=Task)
        self.prompt = msgspec.json.decode(lines.readline(), type=Said)
        self._waiting: deque[Said] = deque()
        threading.Thread(target=self._read, args=[lines], daemon=True).start()

    def take(self) -> Iterator[Said]:
        """The messages that have come since the last call."""
        while self._waiting:
            yield self._waiting.popleft()

    def _read(self, lines: IO[bytes]) -> None:
        with lines:
            for line in lines:
                self._waiting.append(msgspec.json.decode(line, type=Said))


def own_stdin() -> IO[bytes]:
    """Python aborts at its exit if a thread is still reading `sys.stdin` itself."""
    return os.fdopen(os.dup(0), "rb")
