"""The other commands of the shell pipeline that this process is in."""

from contextlib import suppress

import psutil

from aicli_core import system
from aicli_core.system.portable import UNREADABLE

_TOGETHER_SEC = 2


def pipeline_cpu_seconds() -> float | None:
    """The processor time that they and their children have used. None if there are none.

    A shell starts them together with this process, and in its process group.
    """
    me = psutil.Process()
    group, ours = system.group_of(me.pid), {me, *me.parents()}
    times = []
    for process in set(psutil.process_iter()) - ours:
        with suppress(*UNREADABLE):
            together = abs(process.create_time() - me.create_time()) < _TOGETHER_SEC
            if together and system.group_of(process.pid) == group:
                for member in (process, *process.children(recursive=True)):
                    times.append(sum(member.cpu_times()[:4]))
    return sum(times) if times else None
