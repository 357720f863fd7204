"""`python -m aicli_core.supervisor run|recover PID`, started holding the job's lease."""

import gc
import os
import sys

from aicli_core import system


def main() -> None:
    system.detach()
    gc.disable()  # the imports make no garbage, and collecting during them is wasted time
    from aicli_core.supervisor.lifecycle import supervise

    gc.freeze()
    gc.enable()
    role, pid = sys.argv[1:]
    if sys.platform == "linux" and not pid.isdigit():
        from aicli_core.supervisor.nursery import await_job

        pid = str(await_job())
    supervise(int(pid), successor=role == "recover")
    os._exit(0)  # everything is saved, and a tidy exit would checkpoint the whole store


main()
