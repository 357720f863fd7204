"""The jobs that are writing in a checkout, and what others put there meanwhile.

All of this is done holding the checkout's lock.
"""

import json
from contextlib import suppress
from typing import NamedTuple

from aicli_core.api import Job, Refused, replace_file
from aicli_plugin_worktree.family import Applying, Family
from aicli_plugin_worktree.relations import NAME


class Arrival(NamedTuple):
    """An apply or an undo of another job."""

    id: str
    pid: int
    before: str
    after: str


def writers(family: Family) -> list[Job]:
    """Those in the checkout that `family` comes from, oldest first."""
    jobs = family.host.jobs(family.host.load(_key(family)) or ())
    return [job for job in jobs if job.ended is None]


def enter(family: Family, job: Job) -> None:
    family.host.save(_key(family), [*(other.pid for other in writers(family)), job.pid])


def leave(family: Family, job: Job) -> None:
    family.host.save(_key(family), [it.pid for it in writers(family) if it.pid != job.pid] or None)


def announce(family: Family, pid: int, applying: Applying) -> None:
    """Tell each job that works in place that these changes are not its own. Safe to repeat."""
    arrival = Arrival(applying.stage, pid, applying.before, applying.after)
    for job in writers(family):
        theirs = Family.in_place(family.host, family.key, job.pid)
        if job.pid != pid and theirs.folder.exists():
            with suppress(OSError, Refused):  # its changes then have too much, which is safe
                family.snapshots.send(theirs.snapshots, arrival.before, arrival.after)
                known = dict.fromkeys([*arrivals(theirs), arrival])
                replace_file(theirs.folder / "arrivals.json", json.dumps([*known]).encode())


def arrivals(family: Family) -> list[Arrival]:
    try:
        return [Arrival(*it) for it in json.loads((family.folder / "arrivals.json").read_bytes())]
    except FileNotFoundError:
        return []


def _key(family: Family) -> str:
    return f"{NAME}.writers.{family.key}"
