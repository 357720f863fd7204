"""A terminal on Windows: ConPTY, through pywinpty."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import list2cmdline

from winpty import PTY, WinptyError  # type: ignore[import-not-found, unused-ignore]

from aicli_core.system.process_tree import kill_with_descendants
from aicli_core.system.terminal.base import BaseTerminal

_POLL_SEC = 0.02
_QUIET_AFTER_EXIT_SEC = 0.5  # ConPTY goes on painting for a moment after the program has ended
_KILLED = 137


class WindowsTerminal(BaseTerminal):
    """Uses the bare PTY: pywinpty's PtyProcess would pass the output through a TCP port."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        size: tuple[int, int],
        share_stderr: bool,
    ) -> None:
        self._quiet_since: float | None = None
        self._exit_code: int | None = None
        block = "".join(f"{name}={value}\0" for name, value in env.items())
        try:
            self._pty = PTY(*size)
            self._pty.spawn(list2cmdline(argv[:1]), list2cmdline(argv[1:]), cwd, block)
        except WinptyError as error:
            raise OSError(str(error)) from error

    def read(self, timeout: float) -> str | None:
        deadline = time.monotonic() + timeout
        while True:
            with suppress(WinptyError):  # raised once the output is closed
                if text := self._pty.read(blocking=False):
                    self._quiet_since = None
                    return str(text)
            now = time.monotonic()
            if not self._pty.isalive():
                self._quiet_since = self._quiet_since or now
                if now - self._quiet_since > _QUIET_AFTER_EXIT_SEC:
                    return None
            if now >= deadline:
                return ""
            time.sleep(_POLL_SEC)

    def write(self, keys: str) -> None:
        with suppress(WinptyError):
            self._pty.write(keys)

    def close(self) -> int:
        if self._exit_code is None:
            if self._pty.isalive():
                kill_with_descendants(self._pty.pid)
            status = self._pty.get_exitstatus()
            self._exit_code = _KILLED if status is None else int(status)
            del self._pty  # dropping it closes the console, and what is still attached to it
        return self._exit_code
