"""The process that a supervisor is watching: its own child, or one left by a dead supervisor."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from aicli_core import system
from aicli_core.model.errors import Refused
from aicli_core.model.jobs import ProcessId
from aicli_core.system.binaries import child_environment
from aicli_core.system.files import open_private


def require_folder(path: str) -> None:
    if not os.path.isdir(path):
        raise Refused(f"The folder {path} no longer exists. Restore it and run again.")


class Orphan:
    """Only a parent learns an exit code."""

    exit_code: int | None = None

    def __init__(self, identity: ProcessId | None) -> None:
        self.identity = identity

    @property
    def may_have_been_killed(self) -> bool:
        return self.exit_code is None or self.exit_code > 128

    def has_ended(self, timeout: float = 0) -> bool:
        time.sleep(timeout)
        return not self.identity or system.start_time(self.identity.pid) != self.identity.started


class Child(Orphan):
    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str | None],
        stdin: Path,
        stdout: Path,
        stderr: Path,
    ) -> None:
        environment = child_environment(argv[0], {**env, "PWD": cwd})
        with (
            stdin.open("rb") as source,
            open_private(stdout, "ab") as out,
            open_private(stderr, "ab") as err,
        ):
            # On Windows two handles of one file would write over each other.
            errors = out if stderr == stdout else err
            self._process = system.start(argv, cwd, environment, source, out, errors)
        pid = self._process.pid
        super().__init__(ProcessId(pid, system.start_time(pid) or "ended"))
        self._ended = threading.Event()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        self.exit_code = system.wait_for_exit(self._process)
        self._ended.set()

    def has_ended(self, timeout: float = 0) -> bool:
        return self._ended.wait(timeout)
