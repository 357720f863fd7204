"""Learn that jobs have ended. Of all the threads that wait on a store, only the first polls it."""

import threading
import time

from aicli_core.storage.store import Store

_POLLERS_PAUSE_SEC = 0.2  # often enough to redraw a terminal
_OTHERS_PAUSE_SEC = 2
_POLL_SEC_A_JOB = 0.00002  # a look at a large batch takes long

_waiters: list["Waiter"] = []


class Waiter:
    """One thread's wait for some jobs. It has to be closed."""

    def __init__(self, store: Store, pids: set[int]) -> None:
        self._store = store
        self._pids = pids
        self._woken = threading.Event()
        self._began = time.monotonic()
        _waiters.append(self)

    def close(self) -> None:
        _waiters.remove(self)
        for successor in self._line()[:1]:
            successor._woken.set()

    def unfinished(self) -> set[int]:
        self._woken.clear()
        self._pids = self._store.unfinished_among(self._pids)
        return self._pids

    def pause(self, longest: float) -> None:
        """Returns when another of the jobs has ended, and within two seconds in any case."""
        if self._line()[0] is self:
            self._poll(min(longest, _POLLERS_PAUSE_SEC))
        else:
            self._woken.wait(min(longest, _OTHERS_PAUSE_SEC))

    def _poll(self, seconds: float) -> None:
        deadline, seen = time.monotonic() + seconds, None
        while not self._woken.is_set() and time.monotonic() < deadline:
            interval = _poll_interval(time.monotonic() - _waiters[-1]._began)
            time.sleep(max(interval, len(self._pids) * _POLL_SEC_A_JOB))
            if (version := self._store.value("PRAGMA data_version")) != seen:  # someone wrote
                seen = version
                self._wake_those_with_news()

    def _wake_those_with_news(self) -> None:
        awaited = {waiter: waiter._pids for waiter in self._line()}
        unfinished = self._store.unfinished_among(set().union(*awaited.values()))
        for waiter, pids in awaited.items():
            if not pids <= unfinished:
                waiter._woken.set()

    def _line(self) -> list["Waiter"]:
        return [waiter for waiter in _waiters.copy() if waiter._store is self._store]


def _poll_interval(age: float) -> float:
    """By the age of the newest wait: 1 ms at first, as a small job is soon over, and at most 10."""
    return min(0.001 + age / 200, 0.01)
