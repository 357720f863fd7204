"""One scratch installation, reached through the CLI, MCP and Python."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from aicli_core.api import Client
from benchmarks.subject import OURS, Server, Subject, milliseconds

Rows = Iterator[tuple[str, float]]

WAYS = ("CLI", "MCP", "Python")
_MOST_SAMPLES = 7
_SAMPLING_MS = 600


def typical(work: Callable[[], object]) -> float:
    """The median time in milliseconds. Slow work is timed only once."""
    samples: list[float] = []
    while len(samples) < _MOST_SAMPLES and sum(samples) < _SAMPLING_MS:
        samples.append(milliseconds(work))
    return median(samples)


class Bench:
    def __init__(self, subject: Subject, server: Server) -> None:
        self.subject = subject
        self.server = server
        self.client = Client()
        self.folder = subject.folder

    def cli(self, *arguments: object) -> None:
        command = [*OURS.cli, *map(str, arguments)]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)

    def start(self, script: str, **more: object) -> int:
        return self.subject.mcp_run(self.server, script, **more)

    def finish(self, *pids: int) -> None:
        assert self.client.await_jobs(pids, 600)
        for job in self.client.host.jobs(pids):
            assert job.status == "completed", job.error

    def ways(self, tool: str, command: str, **arguments: Any) -> dict[str, Callable[[], object]]:
        """The same call through each interface."""
        function = self.client.tool(tool)
        assert function
        return {
            "CLI": lambda: self.cli(*command.split()),
            "MCP": lambda: self.server.text(tool, **arguments),
            "Python": lambda: function(**arguments),
        }

    def each_way(self, title: str, tool: str, command: str, **arguments: Any) -> Rows:
        for way, work in self.ways(tool, command, **arguments).items():
            yield f"{title}, {way} (ms)", typical(work)


@contextmanager
def scratch_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        subject = Subject(OURS, Path(home))
        subject.env["GEMINI_CLI_NAME"] = subject.env["CLAUDE_CLI_NAME"]
        subject.env["PATH"] = os.defpath  # so that no real agent is found
        with patch.dict(os.environ, subject.env, clear=True), subject.serve() as server:
            bench = Bench(subject, server)
            try:
                yield bench
            finally:
                for pid in reversed([job.pid for job in bench.client.host.unfinished_jobs()]):
                    bench.client.kill_process(pid)
