"""Find and end processes. psutil checks each one's start time before it sends a signal."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from subprocess import Popen
from typing import Any

import psutil

from aicli_core import system
from aicli_core.model.jobs import ProcessId
from aicli_core.system.job_marker import VARIABLE, Mark
from aicli_core.system.kinship import is_child, is_console, is_surely_in_group

GRACE_SEC = 3
_GIVE_UP_SEC = 10


def processes_of(job: Mark, agent: ProcessId | None) -> list[psutil.Process]:
    """All that descends from this supervisor or the agent, or that carries the job's mark.

    Jobs that it started are left to their own supervisors.
    """
    me = psutil.Process()
    children = defaultdict(list)
    roots = [me]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            process = psutil.Process(process.pid)  # process_iter's own are cached
            mark = _mark_of(process)
            ours = mark is not None and mark.state_dir == job.state_dir
            if mark and ours and mark.pid != job.pid:
                continue
            children[process.ppid()].append(process)
            if ours or (agent and _is_agents(process, agent)):
                roots.append(process)
    found = _with_descendants(roots, children)
    # Windows runs a virtual environment's Python under a launcher with the same mark.
    others = found - {me, *me.parents()}
    return [process for process in others if _is_running(process) and not is_console(process)]


def is_alive(process: ProcessId) -> bool:
    return system.start_time(process.pid) == process.started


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
    doomed = []
    if process.poll() is None:
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            doomed = [root, *root.children(recursive=True)]
    if not system.group_is_empty(process.pid):
        doomed += [p for p in psutil.process_iter() if system.group_of(p.pid) == process.pid]
    for member in doomed:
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
            roots += [child for child in children[process.pid] if is_child(child, process)]
    return found


def _is_agents(process: psutil.Process, agent: ProcessId) -> bool:
    return is_alive(agent) if process.pid == agent.pid else is_surely_in_group(process, agent.pid)


def _mark_of(process: psutil.Process) -> Mark | None:
    try:
        return Mark.parse(process.environ().get(VARIABLE))
    except (psutil.Error, OSError):
        return None


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
