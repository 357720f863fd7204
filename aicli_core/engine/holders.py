"""Choose the process that holds a queued job's environment, which is never written to disk.

Jobs share a holder only if it would start them just as their own caller would have.
"""

import os
import sys

from aicli_core import system
from aicli_core.engine import leases
from aicli_core.engine.context import Engine
from aicli_core.model.errors import Refused
from aicli_core.system.inspection import inherited_settings

MAX_HOLDERS = 256
_SHELLS_OWN = ("_", "OLDPWD", "PWD", "SHLVL")  # they differ from one command to the next


def choose_holder(engine: Engine, pid: int) -> tuple[int, system.Lease | None]:
    """The holder for a job that is being queued. With a lease, the caller has to start it.

    Call this in the transaction that adds the job, as a holder leaves in one when it has no jobs.
    """
    environment = _fingerprint(engine)
    if holder := engine.queue.holder_with(environment):
        if (abandoned := leases.take(leases.holder_lease(engine, holder))) is None:
            return holder, None
        abandoned.close()
        engine.queue.close_holder(holder)
    if len(engine.queue.holders()) >= MAX_HOLDERS:
        raise Refused(
            f"The queue is full: its jobs have {MAX_HOLDERS} different environments, and each "
            "takes a process. Wait for jobs, or start them all with the same variables."
        )
    engine.queue.add_holder(pid, environment)
    lease = leases.take(leases.holder_lease(engine, pid))
    assert lease, "a new pid's lease is free"
    return pid, lease


def _fingerprint(engine: Engine) -> str:
    from hashlib import sha256  # late, as every supervisor has this module, and few need it

    # Those of the marker are set anew for each process, so a supervisor's are as its caller's.
    ignored = {*_SHELLS_OWN, *leases.variables_for(leases.marker_of(engine, None))}
    variables = sorted(item for item in os.environ.items() if item[0] not in ignored)
    python = (sys.executable, sys.flags.ignore_environment)
    traits = (variables, python, engine.chosen_config_dir, inherited_settings())
    return sha256(ascii(traits).encode()).hexdigest()
