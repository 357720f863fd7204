"""The jobs that are writing in a checkout, and what others put there meanwhile.

All of this is done holding the checkout's lock.
"""

import json
from contextlib import suppress
from typing import NamedTuple

from aicli_core.api import Job, Refused, replace_file
from aicli_plugin_worktree.family import Applying, Family
from aicli_plugin_worktree.relations import NAME, is_automatic


class Arrival(NamedTuple):
    """An apply or an undo of another job."""

    id: str
    before: str
    after: str
    is_unasked: bool  # as neither the user nor the job that it reached knew of it


def writers(family: Family) -> list[Job]:
    """Those in the checkout that `family` comes from, oldest first."""
    jobs = family.host.jobs(family.host.load(_key(family)) or ())
    return [job for job in jobs if job.ended is None]


def enter(family: Family, job: Job) -> None:
    family.host.save(_key(family), sorted({job.pid, *(other.pid for other in writers(family))}))


def leave(family: Family, job: Job) -> None:
    family.host.save(_key(family), [it.pid for it in writers(family) if it.pid != job.pid] or None)


def announce(family: Family, pid: int, applying: Applying) -> None:
    """Tell each job that works in place that these changes are not its own. Safe to repeat."""
    source = family.host.job(pid)
    for job in writers(family):
        is_unasked = bool(
            source and is_automatic(source) and not source.ended and job.pid not in source.ancestors
        )
        arrival = Arrival(applying.stage, applying.before, applying.after, is_unasked)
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
