"""`python -m aicli_core.supervisor job|queue first|successor ID`, started holding that lease.

Everything that it will need is imported here, so that an upgrade cannot take code from under it.
"""

import gc
import os
import sys

from aicli_core import system

system.detach()
gc.disable()  # the imports make no garbage, and collecting during them is wasted time

from aicli_core.engine.host import LocalHost, engine_of  # noqa: E402
from aicli_core.supervisor.holder import hold  # noqa: E402
from aicli_core.supervisor.lifecycle import supervise  # noqa: E402

gc.freeze()
gc.enable()

work, role, number = sys.argv[1:]
look_after = supervise if work == "job" else hold
look_after(engine_of(LocalHost()), int(number), successor=role == "successor")
os._exit(0)  # everything is saved, and a tidy exit would checkpoint the whole store
