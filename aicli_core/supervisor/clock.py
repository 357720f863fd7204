"""Time as a job lives it, and the pauses between a supervisor's looks."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

_TICK_SEC = 0.5
_LONGEST_TICK_SEC = 2
_wake_ups: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler


class AwakeClock:
    """The wall clock, less the time for which this process could not run.

    A laptop that sleeps, a SIGSTOP and a clock that is set forward all look alike from here: a
    thread that wakes twice a second finds that much more time has passed.
    """

    def __init__(self) -> None:
        self.slept = 0.0
        self._last = time.time()
        self._lock = threading.RLock()
        threading.Thread(target=self._tick, daemon=True).start()

    def now(self) -> float:
        with self._lock:
            before, self._last = self._last, time.time()
            if not 0 <= (gap := self._last - before) <= _LONGEST_TICK_SEC:
                self.slept += gap
            return self._last - self.slept

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SEC)
            self.now()


def pauses(longest: float = 0.25) -> Iterator[float]:
    """Short at first, then long enough for a hundred idle supervisors to cost nothing."""
    pause = 0.005
    while True:
        yield pause
        pause = min(pause * 1.3, longest)


def nap(seconds: float) -> None:
    """Sleep, unless or until `wake` is called."""
    with suppress(Empty):
        _wake_ups.get(timeout=seconds)


def wake() -> None:
    _wake_ups.put(None)
