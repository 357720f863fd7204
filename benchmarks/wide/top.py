"""`ai-cli top` on a real terminal."""

import os
import pty
import select
import subprocess
import time

import psutil

from benchmarks.subject import OURS
from benchmarks.wide.bench import Rows

_SETTLE_SEC = 1
_WATCH_SEC = 4


def watch(newest_pid: int) -> Rows:
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
    began = time.perf_counter()
    with subprocess.Popen(
        [*OURS.cli, "top"], stdin=terminal, stdout=terminal, stderr=terminal, env=env
    ) as process:
        os.close(terminal)
        try:
            shown = b""
            while str(newest_pid).encode() not in shown:
                shown += os.read(screen, 1 << 16)
            yield "`top`, first screen (ms)", (time.perf_counter() - began) * 1000
            _discard_output(screen, _SETTLE_SEC)
            meter = psutil.Process(process.pid)
            meter.cpu_percent()
            _discard_output(screen, _WATCH_SEC)
            yield "`top`, refreshing (% of a core)", meter.cpu_percent()
        finally:
            process.kill()
            os.close(screen)


def _discard_output(screen: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select([screen], [], [], left)[0]:
            os.read(screen, 1 << 16)
