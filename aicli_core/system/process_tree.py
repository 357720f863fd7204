"""Find and end processes. psutil checks each one's start time before it sends a signal."""

import ctypes
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from subprocess import Popen
from typing import Any

import psutil

from aicli_core import system
from aicli_core.model.job_marker import VARIABLE, JobMarker
from aicli_core.model.jobs import ProcessId
from aicli_core.system.inspection import start_time
from aicli_core.system.portable import UNREADABLE, variable_of

GRACE_SEC = 3
_GIVE_UP_SEC = 10
_PR_SET_CHILD_SUBREAPER = 36
_WINDOWS = sys.platform == "win32"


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


def processes_of(job: JobMarker, agent: ProcessId | None) -> list[psutil.Process]:
    """All that descends from this supervisor or the agent, or that carries the job's marker.

    Jobs that it started are left to their own supervisors.
    """
    me = psutil.Process()
    children = defaultdict(list)
    roots = [me]
    for os_pid in psutil.pids():
        with suppress(*UNREADABLE):
            process = psutil.Process(os_pid)
            marker = JobMarker.parse(variable_of(process, VARIABLE))
            ours = marker is not None and marker.is_of_same_job(job)
            if marker and marker.state_dir == job.state_dir and not ours:
                continue
            children[process.ppid()].append(process)
            if ours or (agent and _is_agents(process, agent)):
                roots.append(process)
    found = _with_descendants(roots, children)
    # Windows runs a virtual environment's Python under a launcher with the same marker.
    others = found - {me, *me.parents()}
    return [process for process in others if _is_running(process) and not _is_console(process)]


def is_alive(process: ProcessId) -> bool:
    return start_time(process.pid) == process.started


def stop(find: Callable[[], Iterable[psutil.Process]]) -> list[int]:
    """TERM, then KILL after the grace period, until `find` finds none. Returns any survivors."""
    began = time.monotonic()
    signalled: set[psutil.Process] = set()
    while alive := {*find(), *filter(_is_running, signalled)}:
        waited = time.monotonic() - began
        if waited > _GIVE_UP_SEC:
            return sorted(process.pid for process in alive)
        for process in alive:
            with suppress(psutil.Error):
                if waited > GRACE_SEC:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
        signalled |= alive
        _wait_until_gone(alive, 0.25)
    return []


def kill_tree(process: Popen[Any]) -> None:
    """Kill a child that leads its own process group, with that group and its descendants."""
    if process.poll() is None:
        kill_with_descendants(process.pid)
    if not system.group_is_empty(process.pid):
        for os_pid in psutil.pids():
            if system.group_of(os_pid) == process.pid:
                kill_with_descendants(os_pid)


def kill_with_descendants(os_pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(os_pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()


def _wait_until_gone(processes: set[psutil.Process], timeout: float) -> None:
    """Unlike `psutil.wait_procs`, this reaps none: the agent's exit code is someone else's."""
    deadline = time.monotonic() + timeout
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _with_descendants(
    roots: list[psutil.Process], children: dict[int, list[psutil.Process]]
) -> set[psutil.Process]:
    found = set()
    while roots:
        process = roots.pop()
        if process not in found:
            found.add(process)
            roots += [child for child in children[process.pid] if _is_child(child, process)]
    return found


def _is_child(child: psutil.Process, parent: psutil.Process) -> bool:
    """On Windows an orphan keeps its parent's pid, which a newer process may have by now."""
    try:
        return not _WINDOWS or child.create_time() >= parent.create_time()
    except psutil.Error:
        return False


def _is_agents(process: psutil.Process, agent: ProcessId) -> bool:
    if process.pid == agent.pid:
        return is_alive(agent)
    # A POSIX group's number can be reused, but a Windows Job Object is ours for certain.
    return _WINDOWS and system.group_of(process.pid) == agent.pid


def _is_console(process: psutil.Process) -> bool:
    """Windows hosts each console, the supervisor's too, in a child that ends with its users."""
    with suppress(*UNREADABLE):
        return _WINDOWS and "\\system32\\conhost.exe" in "".join(process.cmdline()[:1]).lower()
    return False


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
