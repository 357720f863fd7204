"""Run a command. Below full access, only a job in a sandbox has a shell."""

import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Annotated

from msgspec import Meta

from aicli_core import api
from aicli_plugin_direct_api.tools.workspace import MAX_RESULT_CHARS, Result, Tool, Workspace

_LONGEST_SEC = 3600
_HALF = MAX_RESULT_CHARS // 2
_KEPT_BYTES = 1 << 16
_WATCH_SEC = 0.5


class Bash(Tool, frozen=True):
    """Run a shell command in the work folder, with no input. `timeout` is in seconds."""

    command: str
    timeout: Annotated[float, Meta(ge=0)] = 600

    @staticmethod
    def is_offered(access: api.Access, sandboxed: bool) -> bool:
        return access == "full" or (sandboxed and access == "workspace")

    def run(self, workspace: Workspace) -> Result:
        workspace.check_keeps_keys("", self.command)
        timeout = min(self.timeout or _LONGEST_SEC, _LONGEST_SEC)
        return run_program(self.command, workspace, timeout, os.environ)


def run_program(
    command: str | list[str], workspace: Workspace, timeout: float, env: Mapping[str, str]
) -> Result:
    """A `command` that is a string goes to the shell."""
    shell = isinstance(command, str)
    process = subprocess.Popen(
        command,
        shell=shell,
        executable=shutil.which("bash") if shell and sys.platform != "win32" else None,
        cwd=workspace.root,
        env={**env, "PWD": str(workspace.root)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that a script's `kill 0` spares the agent
    )
    assert process.stdout
    capture = _Capture(process.stdout, workspace)
    try:
        code = process.wait(timeout)
    except subprocess.TimeoutExpired:
        api.kill_tree(process)
        process.wait()
        return Result(f"{capture.text()}\n[stopped after {timeout:g} s]".lstrip(), "failed")
    _end_leftovers_later(process, workspace)
    if code:
        return Result(f"{capture.text()}\n[exit code {code}]".lstrip("\n"), "failed", code)
    return Result(capture.text() or "(no output)", exit_code=0)


class _Capture:
    """Keeps far more of the output's head and tail than is shown, to redact before the cut."""

    def __init__(self, pipe: IO[bytes], workspace: Workspace) -> None:
        self._workspace = workspace
        self._head = self._tail = b""
        self._size = 0
        self._reader = threading.Thread(target=self._drain, args=[pipe], daemon=True)
        self._reader.start()

    def text(self) -> str:
        self._reader.join(1)  # a process left in the background keeps the pipe open
        kept = api.plain((self._head + self._tail).decode(errors="replace"))
        text = self._workspace.without_keys(kept)
        if len(text) <= MAX_RESULT_CHARS:
            return text
        return f"{text[:_HALF]}\n[cut: the output had {self._size} bytes]\n{text[-_HALF:]}"

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := os.read(pipe.fileno(), _KEPT_BYTES):
                room = _KEPT_BYTES - len(self._head)
                self._head += data[:room]
                self._tail = (self._tail + data[room:])[-_KEPT_BYTES:]
                self._size += len(data)


def _end_leftovers_later(shell: subprocess.Popen[bytes], workspace: Workspace) -> None:
    """A server started with `&` serves later commands, and ends with the job."""
    if not _group_exists(shell.pid):
        return

    def watch() -> None:
        while _group_exists(shell.pid):
            time.sleep(_WATCH_SEC)

    # Once the group has emptied, its number may pass to a stranger's, which must not be killed.
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()

    @workspace.cleanups.callback
    def end() -> None:
        if watcher.is_alive():
            api.kill_tree(shell)


def _group_exists(group: int) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(group, 0)
            return True
    return False
