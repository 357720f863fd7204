"""Get the attention of a thread that runs code which may never return."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def interrupting(seconds: float, interruption: Callable[[], None]) -> Iterator[None]:
    """Call a function this often in the main thread, even while that waits. Windows cannot."""
    if sys.platform == "win32":
        yield
    else:
        signal.signal(signal.SIGALRM, lambda *_: interruption())
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
