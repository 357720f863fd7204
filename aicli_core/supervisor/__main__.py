"""`python -m aicli_core.supervisor job|queue|sweep first|successor ID`, started with its lease.

Everything that it will need is imported here, so that an upgrade cannot take code from under it.
"""

import gc
import os
import sys

from aicli_core.supervisor.detach import detach

detach()
gc.disable()  # the imports make no garbage, and collecting during them is wasted time

from aicli_core.system.imports import import_msgspec  # noqa: E402

import_msgspec()

from aicli_core.engine.host import LocalHost, engine_of  # noqa: E402
from aicli_core.supervisor.holder import hold  # noqa: E402
from aicli_core.supervisor.lifecycle import supervise  # noqa: E402
from aicli_core.supervisor.sweeper import sweep  # noqa: E402

gc.freeze()
gc.set_threshold(20_000)  # more than loading the plugins makes
gc.enable()

work, role, number = sys.argv[1:]
engine, successor = engine_of(LocalHost()), role == "successor"
if work == "job":
    supervise(engine, int(number), successor=successor)
elif work == "queue":
    hold(engine, int(number), successor=successor)
else:
    sweep(engine, int(number))
os._exit(0)  # everything is saved, and a tidy exit would checkpoint the whole store
