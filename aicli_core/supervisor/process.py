"""A process that a supervisor watches."""

import threading
import time
from abc import ABC, abstractmethod
from subprocess import Popen

from aicli_core.model.jobs import ProcessId
from aicli_core.system import process_tree
from aicli_core.system.inspection import start_time


class Process(ABC):
    identity: ProcessId | None
    exit_code: int | None = None  # as a shell gives it: 128 and up for a signal

    @property
    def may_have_been_killed(self) -> bool:
        return self.exit_code is None or self.exit_code > 128

    @abstractmethod
    def has_ended(self, timeout: float = 0) -> bool:
        """Wait for up to `timeout` seconds, and say whether it is over."""


class Child(Process):
    """A process that this supervisor started."""

    def __init__(self, process: Popen[bytes]) -> None:
        self.identity: ProcessId = ProcessId(process.pid, start_time(process.pid) or "ended")
        self._process = process
        self._ended = threading.Event()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        code = self._process.wait()
        self.exit_code = code if code >= 0 else 128 - code
        self._ended.set()

    def has_ended(self, timeout: float = 0) -> bool:
        process_tree.reap_orphans(self._process.pid)
        return self._ended.wait(timeout)


class Orphan(Process):
    """An agent that an earlier supervisor started.

    We can watch and stop it, but the system tells an exit code only to the parent.
    """

    def __init__(self, identity: ProcessId | None) -> None:
        self.identity = identity

    def has_ended(self, timeout: float = 0) -> bool:
        time.sleep(timeout)
        return not (self.identity and process_tree.is_alive(self.identity))
