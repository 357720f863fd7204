"""One job with a very large output."""

import json
import random
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.streams import SESSION, source_text, write_stream
from benchmarks.subject import milliseconds
from benchmarks.wide.bench import Bench, Rows, typical

_PART_MB = 2  # a log is this much, over and over


def tool_calls(bench: Bench, megabytes: int) -> Rows:
    stream = write_stream(bench.folder / "stream", "tools", _PART_MB * 10**6)
    pid = bench.start(_repeating(stream, megabytes))
    yield from _job(bench, pid)
    yield from bench.each_way("`result`", "get_result", f"result {pid}", pid=pid)
    yield from _watching(bench, pid)
    yield "`logs --raw`, CLI (ms)", typical(lambda: bench.cli("logs", "--raw", pid))


def deltas(bench: Bench, megabytes: int) -> Rows:
    pid = _start_deltas(bench, megabytes, longest=400)
    yield from _job(bench, pid)
    yield "`result`, whole, CLI (ms)", typical(lambda: bench.cli("result", pid))
    yield (
        "`result`, first page, MCP (ms)",
        typical(lambda: bench.server.text("get_result", pid=pid)),
    )
    yield from _watching(bench, pid)


def paged_answer(bench: Bench, megabytes: int) -> Rows:
    bench.finish(pid := _start_deltas(bench, megabytes, longest=20_000))
    pages: list[str] = []

    def read_all() -> None:
        page = {"nextOffset": 0}
        while "nextOffset" in page:
            page = reply = bench.server.call("get_result", pid=pid, offset=page["nextOffset"])
            pages.append(reply["agentOutput"]["message"])

    yield "`get_result`, MCP (ms a page)", milliseconds(read_all) / len(pages)
    assert "".join(pages) == bench.client.get_result(pid)["agentOutput"]["message"]
    yield "Server's peak memory (MiB)", bench.server.peak_mebibytes()


def _job(bench: Bench, pid: int) -> Rows:
    began, peak = time.perf_counter(), 0
    while not bench.client.await_jobs([pid], 0.05):
        with suppress(OSError, IndexError):  # not yet started, or already gone
            supervisor = (bench.folder / "supervisor").read_text().strip()
            peak = int(Path(f"/proc/{supervisor}/status").read_text().split("VmHWM:")[1].split()[0])
    bench.finish(pid)
    yield "Whole job (ms)", (time.perf_counter() - began) * 1000
    yield "Supervisor's peak RSS (MiB)", peak / 1024


def _watching(bench: Bench, pid: int) -> Rows:
    command = f"peek --since start {pid}"
    yield from bench.each_way("`peek` from the start", "peek", command, pids=[pid], since="start")
    yield "`logs`, CLI (ms)", typical(lambda: bench.cli("logs", pid))


def _repeating(stream: Path, megabytes: int) -> str:
    """A script that prints the first and the last line once, and those between many times."""
    return (
        f"echo $PPID >supervisor; head -n 1 {stream}; sed '1d;$d' {stream} >middle\n"
        f"for _ in $(seq {megabytes // _PART_MB}); do cat middle; done; tail -n 1 {stream}"
    )


def _start_deltas(bench: Bench, megabytes: int, longest: int) -> int:
    """Gemini prints its answer in pieces, which have to be joined."""
    rng, stream = random.Random(megabytes), bench.folder / "stream"
    delta = {"type": "message", "timestamp": "2027-01-01T00:00:00.000Z", "role": "assistant"}
    with stream.open("w", encoding="utf-8") as file:
        print(json.dumps({"type": "init", "session_id": SESSION}), file=file)
        while file.tell() < _PART_MB * 10**6:
            text = source_text(rng, rng.randint(1, longest)) + rng.choice(["", "", "", " \u2014 "])
            print(json.dumps(delta | {"content": text, "delta": True}), file=file)
        print(json.dumps({"type": "result", "status": "success"}), file=file)
    return bench.start(_repeating(stream, megabytes), model="gemini")
