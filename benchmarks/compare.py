"""Do the same work through this `ai-cli` and through another, in turns.

python -m benchmarks.compare [--rounds N] [--only TEXT] [OTHER_CLI [OTHER_SERVER]]
"""

import json
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from secrets import token_urlsafe
from typing import Any
from unittest.mock import patch

import click

from benchmarks.streams import ANSWER, SHAPES, write_stream
from benchmarks.subject import OURS, Commands, Server, Subject, medians_in_turns, milliseconds

Sample = Callable[[], float]
Case = Callable[[Subject], AbstractContextManager[Sample]]

LARGE = 50_000_000
BARE_SERVER = """
from mcp.server import MCPServer
server = MCPServer("bare")
@server.tool()
def echo(text: str) -> str:
    return text
server.run()
"""


def check_answer(results: Any) -> None:
    """A job that failed early would look fast."""
    assert results[0]["agentOutput"]["message"] == ANSWER, results


@contextmanager
def cli_reading(script: str, command: str, subject: Subject) -> Iterator[Sample]:
    pid = subject.cli_run(script)
    check_answer(subject.cli("wait", pid))
    arguments = (command, pid) if command == "result" else (command,)
    yield lambda: milliseconds(lambda: subject.output(*arguments))


@contextmanager
def cli_run(script: str, subject: Subject) -> Iterator[Sample]:
    def sample() -> float:
        pids: list[int] = []
        elapsed = milliseconds(lambda: pids.append(subject.cli_run(script)))
        check_answer(subject.cli("wait", *pids))
        return elapsed

    yield sample


def finish(subject: Subject, server: Server, script: str) -> int:
    pid = subject.mcp_run(server, script)
    check_answer(server.call("wait", pids=[pid]))
    return pid


@contextmanager
def mcp_result(script: str, subject: Subject) -> Iterator[Sample]:
    with subject.serve() as server:
        pid = finish(subject, server, script)
        yield lambda: milliseconds(lambda: server.call("get_result", pid=pid))


@contextmanager
def whole_job(script: str, subject: Subject) -> Iterator[Sample]:
    def sample() -> float:
        elapsed = milliseconds(lambda: finish(subject, server, script))
        server.call("cleanup_processes")
        return elapsed

    with subject.serve() as server:
        yield sample


@contextmanager
def with_secrets(case: Case, subject: Subject) -> Iterator[Sample]:
    """Ten keys of the usual lengths. A short one takes longest to search for."""
    lengths = (20, 32, 37, 40, 40, 40, 51, 64, 108, 164)
    keys = {f"KEY_{n}": token_urlsafe(length)[:length] for n, length in enumerate(lengths)}
    with patch.dict(subject.env, keys), case(subject) as sample:
        yield sample


@contextmanager
def peak_memory(script: str, jobs: int, subject: Subject) -> Iterator[Sample]:
    with subject.serve() as server:
        for _ in range(jobs):
            finish(subject, server, script)
        yield server.peak_mebibytes
        server.call("cleanup_processes")


@contextmanager
def failure_size(subject: Subject) -> Iterator[Sample]:
    with subject.serve() as server:
        pid = subject.mcp_run(server, "yes 'an error line' | head -c 2000000 >&2; exit 1")
        yield lambda: len(server.text("wait", pids=[pid]).encode())


@contextmanager
def tool_list_size(subject: Subject) -> Iterator[Sample]:
    with subject.serve() as server:
        yield lambda: len(
            json.dumps(server.tools, separators=(",", ":"), ensure_ascii=False).encode()
        )


@contextmanager
def run_reply(script: str, subject: Subject) -> Iterator[Sample]:
    def sample() -> float:
        pids: list[int] = []
        elapsed = milliseconds(lambda: pids.append(subject.mcp_run(server, script)))
        check_answer(server.call("wait", pids=pids))
        return elapsed

    with subject.serve() as server:
        yield sample


@contextmanager
def exit_to_wait(script: str, subject: Subject) -> Iterator[Sample]:
    def sample() -> float:
        finish(subject, server, f"sleep 0.5; {script}; exec date +%s.%N >ended")
        return (time.time() - float((subject.folder / "ended").read_text())) * 1000

    with subject.serve() as server:
        yield sample


@contextmanager
def server_start(subject: Subject) -> Iterator[Sample]:
    def sample() -> float:
        with ExitStack() as stack:
            return milliseconds(lambda: stack.enter_context(subject.serve()))

    yield sample


def sandboxed(case: Case, subject: Subject) -> AbstractContextManager[Sample]:
    subject.configure(defaultAccess=None)
    return case(subject)


def cases(scratch: Path) -> dict[str, Case]:
    small = f"cat {write_stream(scratch / 'small', 'tools', 20_000)}"
    large = {shape: f"cat {write_stream(scratch / shape, shape, LARGE)}" for shape in SHAPES}
    return {
        "CLI `ps` (ms)": partial(cli_reading, small, "ps"),
        "CLI `result` (ms)": partial(cli_reading, small, "result"),
        "CLI `run` (ms)": partial(cli_run, small),
        "CLI `run`, sandboxed (ms)": partial(sandboxed, partial(cli_run, small)),
        "CLI `models` (ms)": partial(cli_reading, small, "models"),
        "CLI `result`, 50 MB log (ms)": partial(cli_reading, large["tools"], "result"),
        "MCP `get_result`, 50 MB log (ms)": partial(mcp_result, large["tools"]),
        **{
            f"50 MB job of {shape}, `run` to `wait` returning (ms)": partial(whole_job, script)
            for shape, script in large.items()
        },
        **{
            f"50 MB job of {shape}, with ten secrets set (ms)": partial(
                with_secrets, partial(whole_job, script)
            )
            for shape, script in large.items()
        },
        "Server's peak memory after 3 such jobs (MiB)": partial(peak_memory, large["tools"], 3),
        "Server's peak memory after 9 (MiB)": partial(peak_memory, large["tools"], 9),
        "Reply for a failure with 2 MB of stderr (bytes)": failure_size,
        "Tool list (bytes)": tool_list_size,
        "MCP `run` reply (ms)": partial(run_reply, small),
        "Agent's exit to `wait` returning (ms)": partial(exit_to_wait, small),
        "Small job, `run` to `wait` returning (ms)": partial(whole_job, small),
        "Small job, sandboxed (ms)": partial(sandboxed, partial(whole_job, small)),
        "Server start to tool list (ms)": server_start,
    }


def report(title: str, case: Case, subjects: list[Subject], rounds: int) -> None:
    with ExitStack() as stack:
        samplers = [stack.enter_context(case(subject)) for subject in subjects]
        ours, *other = medians_in_turns(samplers, rounds)
    rest = f"{other[0]:,.1f} | {ours / other[0]:.2f}x" if other else " | "
    print(f"| {title} | {ours:,.1f} | {rest} |", flush=True)


@click.command()
@click.option("--rounds", default=15, show_default=True)
@click.option("--only", default="", help="Only the rows whose title has this text.")
@click.argument("other_cli", default="")
@click.argument("other_server", default="")
def main(rounds: int, only: str, other_cli: str, other_server: str) -> None:
    """Print medians, and ratios to another ai-cli. Its server is `OTHER_CLI mcp` by default."""
    other = Commands(shlex.split(other_cli), shlex.split(other_server or f"{other_cli} mcp"))
    bare = Commands([], [sys.executable, "-c", BARE_SERVER])
    print("| Work | Ours | Other | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        sides = [OURS, other] if other_cli else [OURS]
        rows = [(title, case, sides) for title, case in cases(scratch).items()]
        rows.append(
            ("Server start, beside a bare one-tool server (ms)", server_start, [OURS, bare])
        )
        for title, case, commands in rows:
            if only in title:
                homes = (Path(tempfile.mkdtemp(dir=scratch)) for _ in commands)
                report(title, case, list(map(Subject, commands, homes)), rounds)


if __name__ == "__main__":
    main()
