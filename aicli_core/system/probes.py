"""Ask an agent's CLI something quickly, outside any job: for `doctor`, `models` and `usage`."""

import math
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

import msgspec

from aicli_core import system
from aicli_core.model.agents import Agent
from aicli_core.model.errors import Refused
from aicli_core.model.json_lines import json_line_reader
from aicli_core.model.text import one_line, plain
from aicli_core.system.binaries import environment_with, node_path, program_of
from aicli_core.system.process_tree import kill_tree

T = TypeVar("T")

_TIDY_UP_SEC = 3
_read_object = json_line_reader(dict[str, Any])


class Reply(msgspec.Struct, frozen=True):
    exit_code: int
    stdout: str
    stderr: str


class Dialogue:
    """JSON lines to and from a running CLI."""

    def __init__(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._stdin, self._stdout = stdin, stdout

    def send(self, message: object) -> None:
        with suppress(OSError):  # if it has ended, `receive` says so
            self._stdin.write(msgspec.json.encode(message) + b"\n")
            self._stdin.flush()

    def receive(self, **wanted: object) -> dict[str, Any]:
        """The next message that has these keys and values."""
        for line in self._stdout:
            message = _read_object(line.decode(errors="replace"))
            if message is not None and wanted.items() <= message.items():
                return message
        raise EOFError


class Probe:
    """Asks an agent's CLI a quick question, for the hooks `check_agent` and `query_usage`.

    Each command runs in an empty folder, has `timeout` seconds, and leaves no process behind.
    Making a Probe raises Refused if the CLI is not installed.
    """

    def __init__(self, agent: Agent, timeout: float = 20) -> None:
        self.program = program_of(agent.binary)
        self._agent, self._timeout = agent.id, timeout
        self._command = agent.binary.name if agent.binary else agent.id
        self._ends = math.inf

    @property
    def timeout(self) -> float:
        """The seconds that the next command may take."""
        return max(0, min(self._timeout, self._ends - time.monotonic()))

    def within_deadline(self, ask: Callable[[], T]) -> T:
        """Call a function that uses this probe. Past the time of two commands, TimeoutError."""
        allowed = 2 * self._timeout
        self._ends = time.monotonic() + allowed
        answer: Future[T] = Future()

        def call() -> None:
            try:
                answer.set_result(ask())
            except BaseException as error:
                answer.set_exception(error)

        # Python code cannot be stopped. Unlike a pool's thread, this one will not delay the exit.
        threading.Thread(target=call, daemon=True).start()
        try:
            return answer.result(allowed + _TIDY_UP_SEC)
        except TimeoutError:
            raise TimeoutError(f"{allowed:g} s") from None

    def version(self, env: Mapping[str, str | None] = {}) -> str:
        """The number that the CLI prints for `--version`. Raises Refused if it gives none."""
        reply = self.run("--version", env=env)
        if reply.exit_code == 0 and (found := re.search(r"\d+\.\d+[\w.+-]*", reply.stdout)):
            return found[0]
        said = one_line(reply.stderr or reply.stdout, 300) or "nothing"
        raise Refused(f"`{self._command} --version` failed. Reinstall it. It said: {said}")

    def environment(self, changes: Mapping[str, str | None] = {}) -> dict[str, str]:
        """The variables that the CLI would be given, for starting it in some other way."""
        return environment_with(changes) | node_path(self.program[0], changes)

    def run(self, *arguments: str, env: Mapping[str, str | None] = {}) -> Reply:
        """Run the CLI to its end. The reply has `exit_code`, `stdout` and `stderr`."""
        # Files, because some CLIs exit before they have flushed a pipe.
        with (
            tempfile.TemporaryFile() as stdout,
            self._started(arguments, env, subprocess.DEVNULL, stdout) as (process, stderr),
        ):
            return Reply(process.wait(), _text(stdout), _text(stderr))

    @contextmanager
    def talk(self, *arguments: str, env: Mapping[str, str | None] = {}) -> Iterator[Dialogue]:
        """Start the CLI, and exchange JSON lines with it for the length of a `with` block."""
        with self._started(arguments, env, subprocess.PIPE, subprocess.PIPE) as (process, stderr):
            assert process.stdin and process.stdout
            try:
                yield Dialogue(process.stdin, process.stdout)
            except EOFError:
                said = one_line(_text(stderr)[-400:]) or "nothing"
                raise Refused(f"{self._agent} ended without answering. It said: {said}") from None

    @contextmanager
    def _started(
        self, arguments: tuple[str, ...], env: Mapping[str, str | None], stdin: int, stdout: Any
    ) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
        timeout = self.timeout
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            tempfile.TemporaryFile() as stderr,
            suppress(BrokenPipeError),
            self._start(arguments, folder, env, stdin, stdout, stderr) as process,
        ):
            expired = threading.Event()

            def expire() -> None:
                expired.set()
                kill_tree(process)

            deadline = threading.Timer(timeout, expire)
            deadline.daemon = True
            deadline.start()
            try:
                yield process, stderr
            finally:
                deadline.cancel()
                kill_tree(process)
                if expired.is_set():
                    raise Refused(
                        f"`{' '.join([self._command, *arguments])}` gave no answer in "
                        f"{timeout:.3g} s. Run it in a terminal to see what it waits for."
                    )

    def _start(
        self, arguments: tuple[str, ...], folder: str, env: Mapping[str, str | None], *streams: Any
    ) -> subprocess.Popen[bytes]:
        environment = self.environment({**env, "PWD": folder})
        try:
            return system.start([*self.program, *arguments], folder, environment, *streams)
        except OSError as error:
            raise Refused(
                f"{self.program[0]} could not be started: {error.strerror}. "
                "Reinstall it, and the interpreter that its first line names, if any."
            ) from None


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return plain(file.read().decode(errors="replace"))
