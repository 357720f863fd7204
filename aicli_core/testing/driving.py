"""Drive the product as its users do, and look at the processes that it runs."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from aicli_core.model.job_marker import VARIABLE, JobMarker
from aicli_core.system.portable import UNREADABLE, start_time, variable_of

T = TypeVar("T")

AI_CLI = [sys.executable, "-P", "-m", "aicli_core"]


class Completed(subprocess.CompletedProcess[str]):
    @property
    def json(self) -> Any:
        """What the command printed, as data. None if that was no object or list."""
        return json.loads(self.stdout) if self.stdout[:1] in ("{", "[") else None


def ai_cli(*arguments: object, **options: Any) -> Completed:
    """Run the `ai-cli` command in a process of its own. `options` go to `subprocess.run`."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    argv = [*AI_CLI, *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, encoding="utf-8", **options)
    return Completed(argv, done.returncode, done.stdout, done.stderr)


def answer(result: Mapping[str, Any]) -> str:
    """The agent's answer in a job's result."""
    message: str = result["agentOutput"]["message"]
    return message


def eventually(condition: Callable[[], T], timeout: float = 60) -> T:
    """The first true value of `condition()`. Fails if there is none in `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_alive(os_pid: int) -> bool:
    """Whether a process exists and has not ended."""
    return start_time(os_pid) is not None


def processes_using(state_dir: Path) -> list[psutil.Process]:
    """The supervisors, holders, agents and other processes of the jobs in a state folder."""
    found = []
    for os_pid in psutil.pids():
        with suppress(*UNREADABLE):
            process = psutil.Process(os_pid)
            marker = JobMarker.parse(variable_of(os_pid, VARIABLE))
            if marker and marker.state_dir == str(state_dir):
                found.append(process)
    return found
