"""A lock between processes and threads, light enough for a supervisor to import."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aicli_core.system import Lease


@contextmanager
def locked(path: Path, timeout: float = math.inf) -> Iterator[None]:
    """Hold the lock on a file, which is made if need be. Raises TimeoutError after `timeout`.

    The system frees it if the process dies. It is not reentrant.
    """
    deadline = time.monotonic() + timeout
    while (lease := Lease.take(path)) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} is locked")
        time.sleep(0.01)
    with closing(lease):
        yield
