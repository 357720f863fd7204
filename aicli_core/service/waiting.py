"""Wait for jobs to end, and meanwhile replace their supervisors if those die."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from msgspec import Struct

from aicli_core.engine import leases
from aicli_core.engine.context import Engine
from aicli_core.model.errors import debug, debugging
from aicli_core.storage.waiter import Waiter

_RECOVERY_INTERVAL_SEC = 0.5

OnWait = Callable[[Sequence[int], set[int]], None]  # takes all the pids, and the unfinished ones


class Caller(Struct, frozen=True):
    """What differs between those who call. `on_wait` may raise, to cancel a wait."""

    reply_bytes: int | None = None
    default_wait: float = 180
    longest_run_wait: float = math.inf
    on_wait: OnWait | None = None
    folder: str | None = "."  # None for one whose folder is not this process's


def await_jobs(
    engine: Engine, pids: Sequence[int], timeout: float, any_one: bool, on_wait: OnWait | None
) -> bool:
    deadline, recovered_at = time.monotonic() + timeout, -math.inf
    waited, relayed = set(pids), dict.fromkeys(pids if debugging() else (), 0)
    on_wait = on_wait or (lambda *_: None)
    with closing(Waiter(engine.store, waited)) as waiter:
        while True:
            unfinished = waiter.unfinished()
            _relay_logs(engine, relayed)
            if not unfinished or (any_one and unfinished != waited):
                return True
            now = time.monotonic()
            if now - recovered_at > _RECOVERY_INTERVAL_SEC:
                if engine.store.was_removed():  # its jobs will never end there
                    engine.store.close()
                leases.recover(engine, unfinished)
                recovered_at = now
            if now >= deadline:
                return False
            on_wait(pids, unfinished)
            waiter.pause(deadline - now)
            on_wait(pids, unfinished)  # if it was cancelled meanwhile, its results stay unread


def _relay_logs(engine: Engine, offsets: dict[int, int]) -> None:
    for pid, offset in offsets.items():
        with suppress(OSError), engine.files(pid).supervisor_log.open("rb") as log:
            log.seek(offset)
            for line in log.read().decode(errors="replace").splitlines():
                debug(f"job {pid}: {line}")
            offsets[pid] = log.tell()
