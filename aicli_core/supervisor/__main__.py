"""`python -m aicli_core.supervisor run|recover PID`, holding the job's lease."""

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
    supervise(int(pid), successor=role == "recover")
    os._exit(0)  # everything is saved, and a tidy exit would checkpoint the whole store


main()
