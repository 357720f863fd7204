"""An `ai-cli` under measurement, ours or another, with a scratch HOME of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

import psutil

from benchmarks.streams import AGENT


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def medians_in_turns(samplers: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """After a round to warm up. The order flips, so that no side always runs in another's wake."""
    sides: list[tuple[Callable[[], float], list[float]]] = [(sample, []) for sample in samplers]
    for number in range(rounds + 1):
        for sample, samples in reversed(sides) if number % 2 else sides:
            samples.append(sample())
    return [median(samples[1:]) for _, samples in sides]


class Server:
    """A bare MCP client, so that what is timed is the server."""

    def __init__(self, command: Sequence[str], env: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        self._ids = count(1)
        client = {"name": "benchmark", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send({"method": "notifications/initialized"})
        self.tools = self.request("tools/list")["tools"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._process:
            self._process.terminate()

    def _send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()

    def request(self, method: str, /, **params: object) -> Any:
        assert self._process.stdout
        number = next(self._ids)
        self._send({"id": number, "method": method, "params": params})
        while (reply := json.loads(self._process.stdout.readline())).get("id") != number:
            pass
        assert "result" in reply and not reply["result"].get("isError"), reply
        return reply["result"]

    def text(self, tool: str, /, **arguments: object) -> str:
        return str(self.request("tools/call", name=tool, arguments=arguments)["content"][0]["text"])

    def call(self, tool: str, /, **arguments: object) -> Any:
        return json.loads(self.text(tool, **arguments))

    def peak_mebibytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024


class Commands(NamedTuple):
    cli: Sequence[str]
    server: Sequence[str]


_PROGRAMS = Path(sys.executable).parent
OURS = Commands([str(_PROGRAMS / "ai-cli")], [str(_PROGRAMS / "ai-cli-mcp")])


class Subject:
    def __init__(self, commands: Commands, home: Path) -> None:
        self.commands = commands
        self.home = home
        self.folder = home / "work"
        self._script = ""
        self.folder.mkdir(parents=True)
        agent = home / "claude"
        agent.write_text(AGENT)
        agent.chmod(0o700)
        # Nothing else is inherited: PYTHONDONTWRITEBYTECODE, for one, would distort every figure.
        self.env = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "CLAUDE_CLI_NAME": str(agent),
            "AI_CLI_STATE_DIR": str(home / "state"),
            "AI_CLI_CONFIG_DIR": str(home / "config"),
            "AI_CLI_BREAKER_MAX_STARTS": "1000000",
            "AI_CLI_BREAKER_DUP_LIMIT": "1000000",
        }
        self.configure()

    def task(self, script: str) -> str:
        """Make the stand-in run this shell script from now on. Returns a prompt."""
        if script != self._script:
            self._script = script
            (self.folder / "task").write_text(script)
        return "Do the task."

    def output(self, *arguments: object) -> bytes:
        return subprocess.check_output(
            [*self.commands.cli, *map(str, arguments)], env=self.env, stdin=subprocess.DEVNULL
        )

    def cli(self, *arguments: object) -> Any:
        return json.loads(self.output(*arguments))

    def cli_run(self, script: str) -> int:
        return int(
            self.cli(
                "run", "--cwd", self.folder, "--model", "sonnet", "--prompt", self.task(script)
            )["pid"]
        )

    def serve(self) -> Server:
        return Server(self.commands.server, self.env)

    def mcp_run(self, server: Server, script: str, **more: object) -> int:
        job = {"workFolder": str(self.folder), "model": "sonnet", "prompt": self.task(script)}
        return int(server.call("run", **job | more)["pid"])

    def configure(self, **settings: object) -> None:
        """Unless they say otherwise, jobs have `full` access, as the Node tools' do."""
        settings = {"defaultAccess": "full"} | settings
        (self.home / "config").mkdir(exist_ok=True)
        (self.home / "config/config.json").write_text(json.dumps(settings))

    def supervisors(self) -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["cmdline", "environ"])
            if "aicli_core.supervisor" in (process.info["cmdline"] or ())
            and (process.info["environ"] or {}).get("HOME") == str(self.home)
        ]
