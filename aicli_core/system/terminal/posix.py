"""A terminal on Linux and macOS."""

import codecs
import fcntl
import os
import pty
import selectors
import subprocess
import sys
import termios
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from aicli_core import system
from aicli_core.system.process_tree import kill_tree
from aicli_core.system.terminal.base import BaseTerminal

assert sys.platform != "win32"

_EXIT_POLL_SEC = 0.1
_MAX_BYTES_AFTER_EXIT = 1 << 20  # more than a terminal holds: the rest is from a leftover child


class PosixTerminal(BaseTerminal):
    """A program on a pseudo-terminal. Get one from `start`, and use it in a `with` block."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        size: tuple[int, int],
        share_stderr: bool,
    ) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._bytes_after_exit = 0
        with ExitStack() as opened:
            self._master, device = pty.openpty()
            opened.callback(os.close, self._master)
            # Holding the device open means that only the program's exit ends the output.
            opened.callback(os.close, device)
            _configure(device, *size)
            os.set_blocking(self._master, False)
            self._selector = opened.enter_context(selectors.DefaultSelector())
            self._selector.register(self._master, selectors.EVENT_READ)
            self._process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=device,
                stdout=device,
                stderr=None if share_stderr else device,
                preexec_fn=partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0),  # for /dev/tty
                start_new_session=True,
            )
            self._opened = opened.pop_all()

    def read(self, timeout: float) -> str | None:
        deadline, pause = time.monotonic() + timeout, 0.001
        while True:
            pause = min(pause * 2, _EXIT_POLL_SEC)  # an exit mostly comes just after output
            ended = self._process.poll() is not None
            patience = 0 if ended else min(pause, deadline - time.monotonic())
            data = self._receive(patience)
            if ended:
                self._bytes_after_exit += len(data)
                if not data or self._bytes_after_exit > _MAX_BYTES_AFTER_EXIT:
                    return None
            if (text := self._decode(data)) or time.monotonic() >= deadline:
                return text

    def _receive(self, patience: float) -> bytes:
        with suppress(OSError):  # macOS revokes the terminal as the program exits
            if self._selector.select(patience):
                return os.read(self._master, 1 << 16)
        return b""

    def write(self, keys: str) -> None:
        if self._process.returncode is None:
            with suppress(OSError):
                os.write(self._master, keys.encode())

    def close(self) -> int:
        if self._selector.get_map() is not None:
            with self._opened:
                if self._process.poll() is None or not system.group_is_empty(self._process.pid):
                    kill_tree(self._process)
        code = self._process.wait()
        return code if code >= 0 else 128 - code


def _configure(device: int, columns: int, rows: int) -> None:
    """With echo on, typed keys would come back as if the program had written them."""
    termios.tcsetwinsize(device, (rows, columns))
    attributes = termios.tcgetattr(device)
    attributes[3] &= ~termios.ECHO
    termios.tcsetattr(device, termios.TCSANOW, attributes)
