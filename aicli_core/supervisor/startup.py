"""A supervisor's first steps: load its job's plugins, and take the job from the queue's holder."""

import os
import sys
import time
from contextlib import suppress

from msgspec.structs import replace

from aicli_core.engine import queue
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import DamagedJob
from aicli_core.plugin.discovery import discover
from aicli_core.supervisor import terminal_wrapper
from aicli_core.supervisor.record import JobRecord

UPGRADE_SEC = 20  # a plugin that will not load this soon after an install may be back shortly


def load_plugins(record: JobRecord) -> None:
    builtin = {terminal_wrapper.NAME: terminal_wrapper.__name__}
    record.engine.load_plugins(builtin | record.job.plugins).import_job_hooks(record.job.plugins)


def take_from_holder(record: JobRecord) -> bool:
    """False leaves the job with its holder, which tries again."""
    engine, job = record.engine, record.job
    if engine.plugins.errors and _seconds_since_install() < UPGRADE_SEC:
        record.log(f"Waiting, as an upgrade may be under way: {engine.plugins.errors}.")
        return False
    if job.attempts:
        record.log("Back from the queue.")
    else:
        causes = queue.causes_of_past_wait(engine, job)
        record.log(f"Waited {time.time() - job.created:.1f} s in the queue, for {causes}.")
        if not isinstance(job, DamagedJob):
            record.job = replace(job, started=time.time())
    record.insist_on_saving(lambda: engine.queue.hand_over(job.pid))
    return True


def require_plugins(record: JobRecord) -> None:
    """Go on without a plugin only if it was uninstalled, and this job makes no use of it."""
    engine, job = record.engine, record.job
    if not (missing := dict(engine.plugins.errors)):
        return
    installed = {plugin.name for plugin in discover(engine.state_dir)}
    known_options = {option.name for option in engine.load_plugins().run_options()}
    can_do_without = (
        missing.keys().isdisjoint([*installed, *job.notes])
        and job.target.agent in engine.agents
        and job.request.options.keys() <= known_options
    )
    if not can_do_without:
        raise Refused(f"Plugins that this job needs failed to load: {missing}.")
    record.warn(f"It ran without {', '.join(missing)}, which was uninstalled while it was queued.")


def _seconds_since_install() -> float:
    """Installers add and remove entries in a folder on the import path."""
    changes = [0.0]
    for folder in sys.path:
        with suppress(OSError):
            changes.append(os.stat(folder).st_mtime)
    return abs(time.time() - max(changes))
