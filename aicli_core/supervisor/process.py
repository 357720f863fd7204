"""A command that a supervisor watches, and the relay (`system/relay.py`) that runs it."""

import marshal
import os
import sys
import threading
import time
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from subprocess import PIPE

from aicli_core import system
from aicli_core.model.jobs import ProcessId
from aicli_core.supervisor.clock import nap, wake
from aicli_core.system import process_tree, relay
from aicli_core.system.inspection import start_time

# Not a virtual environment's Python, which on Windows is a launcher and one more process.
_PYTHON = getattr(sys, "_base_executable", sys.executable)
_BOOTSTRAP = "import marshal, sys; sys.stdin.buffer.peek() and exec(marshal.load(sys.stdin.buffer))"
_SAME_ENCODING = f"-Xutf8={sys.flags.utf8_mode}"  # or paths and variables could change on the way
_RELAY = [_PYTHON, "-I", "-S", _SAME_ENCODING, "-c", _BOOTSTRAP, relay.__name__]
# Read now, as an upgrade may remove the file before the job's last command.
_RELAY_CODE = marshal.dumps(SourceFileLoader("relay", relay.__file__).get_code("relay"))


class Process:
    """A command that is known only from the job's record, as it is to a successor."""

    def __init__(
        self, identity: ProcessId | None, relay: ProcessId | None, exit_file: Path
    ) -> None:
        self.identity = identity
        self.relay = relay
        self.exit_code: int | None = None  # as a shell gives it: 128 and up for a signal
        self._exit_file = exit_file

    @property
    def leader(self) -> ProcessId | None:
        """The leader of its process group."""
        return self.relay or self.identity

    @property
    def may_have_been_killed(self) -> bool:
        return self.exit_code is None or self.exit_code > 128

    def has_ended(self, timeout: float = 0) -> bool:
        """Wait for up to `timeout` seconds, or until woken, and say whether it is over."""
        if self._is_running() and timeout:
            nap(timeout)
        if self._is_running():
            return False
        if self.exit_code is None:
            with suppress(OSError, ValueError):  # the relay was killed
                self.exit_code = int(self._exit_file.read_bytes())
        return True

    def await_end(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not self.has_ended(0.01):
            if time.monotonic() > deadline:
                return False
        return True

    def announce_input(self) -> None:
        """A relay whose first supervisor has died looks for input by itself."""

    def _is_running(self) -> bool:
        return any(it and process_tree.is_alive(it) for it in (self.relay, self.identity))


class Child(Process):
    """A command of this supervisor's own. Its relay starts at once, and waits for `start`."""

    relay: ProcessId

    def __init__(self, exit_file: Path) -> None:
        exit_file.unlink(missing_ok=True)
        self._relay = system.start(_RELAY, str(exit_file.parent), os.environ, PIPE, PIPE, 2)
        self._relay_ended = False
        self._send(_RELAY_CODE)
        super().__init__(None, _identify(self._relay.pid), exit_file)

    def start(self, **arguments: object) -> ProcessId:
        """Takes the arguments of the relay's `run`. Raises OSError if it cannot be started."""
        assert self._relay.stdout
        self._send(marshal.dumps({**arguments, "exit_code": str(self._exit_file)}))
        reply = self._relay.stdout.readline().decode().strip()
        threading.Thread(target=self._await_relay, daemon=True).start()
        if not reply.isdigit():
            raise OSError(reply.removeprefix("!") or "its relay died")
        self.identity = _identify(int(reply))
        return self.identity

    def announce_input(self) -> None:
        self._send(b".")

    def _send(self, data: bytes) -> None:
        assert self._relay.stdin
        with suppress(OSError):  # it has died, which shows elsewhere
            self._relay.stdin.write(data)
            self._relay.stdin.flush()

    def _await_relay(self) -> None:
        assert self._relay.stdout
        with suppress(ValueError):
            self.exit_code = int(self._relay.stdout.readline())
        self._relay.wait()
        self._relay_ended = True
        wake()

    def _is_running(self) -> bool:
        process_tree.reap_orphans(self._relay.pid)
        return not self._relay_ended or (self.exit_code is None and super()._is_running())


def _identify(os_pid: int) -> ProcessId:
    return ProcessId(os_pid, start_time(os_pid) or "ended")
