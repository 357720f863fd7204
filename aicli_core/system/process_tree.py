"""Find and end processes. Each one's start time is checked before it is sent a signal."""

import ctypes
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from subprocess import Popen
from typing import Any

from aicli_core import system
from aicli_core.model.job_marker import VARIABLE, JobMarker
from aicli_core.model.jobs import ProcessId
from aicli_core.system import inspection

GRACE_SEC = 3
_GIVE_UP_SEC = 10
_PR_SET_CHILD_SUBREAPER = 36
_WINDOWS = sys.platform == "win32"

Parents = dict[ProcessId, int]


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, so that none can hide.

    Only Linux can. Elsewhere orphans are found by the marker in their environment.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans(own_child: int) -> None:
    """Clear away adopted orphans that have ended. Call it when no other child is being awaited."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != own_child:
                os.waitpid(ended.si_pid, 0)


def processes_of(job: JobMarker, *known: ProcessId | None) -> list[ProcessId]:
    """All that descends from this supervisor or a `known` process, or carries the job's marker.

    Jobs that it started are left to their own supervisors.
    """
    everyone, parents, roots = inspection.parents(), {}, []
    for process, parent in everyone.items():
        marker = JobMarker.parse(inspection.variable_of(process.pid, VARIABLE))
        ours = marker is not None and marker.is_of_same_job(job)
        if marker and marker.state_dir == job.state_dir and not ours:
            continue
        parents[process] = parent
        is_known = any(it and _belongs_to(process, it) for it in known)
        if ours or is_known or process.pid == os.getpid():
            roots.append(process)
    # Windows runs a virtual environment's Python under a launcher with the same marker.
    spared = _with_ancestors(os.getpid(), everyone)
    return [
        process
        for process in _with_descendants(roots, parents)
        if process.pid not in spared and not inspection.is_console(process.pid)
    ]


def is_alive(process: ProcessId) -> bool:
    return inspection.start_time(process.pid) == process.started


def stop(find: Callable[[], Iterable[ProcessId]], *, at_once: bool = False) -> list[int]:
    """TERM, then KILL after the grace period, until `find` finds none. Returns any survivors."""
    began = time.monotonic()
    signalled: set[ProcessId] = set()
    while alive := {*find(), *filter(is_alive, signalled)}:
        waited = time.monotonic() - began
        if waited > _GIVE_UP_SEC:
            return sorted(process.pid for process in alive)
        for process in alive:
            if waited > GRACE_SEC or process not in signalled:
                inspection.end(process, force=at_once or waited > GRACE_SEC)
        signalled |= alive
        _wait_until_gone(alive, 0.25)
    return []


def kill_tree(process: Popen[Any]) -> None:
    """Kill a child that leads its own process group, with that group and its descendants."""
    if process.poll() is None:
        kill_with_descendants(process.pid)
    if not system.group_is_empty(process.pid):
        _kill_families(lambda os_pid: system.group_of(os_pid) == process.pid)


def kill_with_descendants(os_pid: int) -> None:
    _kill_families(lambda other: other == os_pid)


def _kill_families(is_root: Callable[[int], bool]) -> None:
    parents = inspection.parents()
    roots = [process for process in parents if is_root(process.pid)]
    for member in _with_descendants(roots, parents):
        inspection.end(member, force=True)


def _wait_until_gone(processes: set[ProcessId], timeout: float) -> None:
    """This reaps none: the agent's exit code is someone else's."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.01)


def _with_descendants(roots: list[ProcessId], parents: Parents) -> list[ProcessId]:
    """The roots come first."""
    children = defaultdict(list)
    for process, parent in parents.items():
        children[parent].append(process)
    found = list(roots)
    for process in found:
        found += children.pop(process.pid, [])
    return list(dict.fromkeys(found))


def _with_ancestors(os_pid: int, parents: Parents) -> set[int]:
    parent_of = {process.pid: parent for process, parent in parents.items()}
    found = {os_pid}
    while os_pid := parent_of.pop(os_pid, 0):
        found.add(os_pid)
    return found


def _belongs_to(process: ProcessId, leader: ProcessId) -> bool:
    if process.pid == leader.pid:
        return process == leader
    # A POSIX group's number can be reused, but a Windows Job Object is ours for certain.
    return _WINDOWS and system.group_of(process.pid) == leader.pid
