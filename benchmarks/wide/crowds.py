"""Many unfinished jobs at once."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import psutil

from benchmarks.streams import write_stream
from benchmarks.subject import milliseconds
from benchmarks.wide.bench import WAYS, Bench, Rows, typical

_SETTLE_SEC = 2
_IDLE_SEC = 4


def running(bench: Bench, count: int) -> Rows:
    bench.subject.configure(maxConcurrent=count)
    with _crowd(bench, count) as pids:
        yield from _idle_cost(bench, pids)
        yield from bench.each_way("`ps`", "list_processes", "ps")
        watched = pids[: count * 32 // 100]
        command = f"peek --since start --time 1 --include-tool-calls {' '.join(map(str, watched))}"
        peek = {"since": "start", "peek_time_sec": 1, "include_tool_calls": True}
        yield from bench.each_way("`peek` on 3 or 32", "peek", command, pids=watched, **peek)
        for way in WAYS:
            pid = pids.pop()
            kill = bench.ways("kill_process", f"kill {pid}", pid=pid)[way]
            yield f"`kill`, {way} (ms)", milliseconds(kill)
    yield "All end at once, to `wait` returning (ms)", milliseconds(lambda: bench.finish(*pids))


def queued(bench: Bench, count: int) -> Rows:
    """`count` jobs behind 16 that are running. A hundred of them run, and the rest are lost."""
    client, prompt = bench.client, "Do the task."
    os.environ["AI_CLI_BREAKER_DISABLED"] = "true"  # its own cost grows with the rate of starts
    bench.subject.configure(maxQueued=count + 100)

    def start() -> int:
        return client.run(prompt, work_folder=bench.folder, model="sonnet")["pid"]

    with _crowd(bench, 16):
        pids = [start() for _ in range(count)]
        time.sleep(_SETTLE_SEC)
        [holder] = [each for each in bench.subject.supervisors() if "queue" in each.cmdline()]
        yield "The queue's one process, PSS (MiB)", holder.memory_full_info().pss / 2**20
        files = client.host.state_dir.rglob("*")
        yield "The state folder on disk (MiB)", sum(f.stat().st_blocks for f in files) / 2**11
        before = _cpu_seconds([holder])
        time.sleep(_IDLE_SEC)
        yield (
            "That process, idle (% of a core)",
            100 * (_cpu_seconds([holder]) - before) / _IDLE_SEC,
        )
        yield "Queueing one more, Python (ms)", typical(lambda: pids.append(start()))
        yield from bench.each_way("`ps`", "list_processes", "ps")
    yield "Working off the queue (ms a job)", milliseconds(lambda: bench.finish(*pids[:100])) / 100
    holder.kill()
    rest = pids[100:]
    ending = milliseconds(lambda: client.await_jobs(rest[-1:], 600))
    yield "Ending the rest as `lost` (ms a job)", ending / len(rest)


def batch(bench: Bench, count: int) -> Rows:
    """It stays in the queue behind 16 other jobs, and is killed there."""
    client = bench.client
    items = "".join(f"src/module_{number}.py\n" for number in range(count))
    (bench.folder / "items.txt").write_text(items)
    with _crowd(bench, 16):
        run = f"run --model sonnet --name all --cwd {bench.folder} --each {bench.folder}/items.txt"
        start = bench.ways("run", f"{run} Migrate:{{item}}")["CLI"]
        yield "Accepting it, CLI (ms)", milliseconds(start)
        assert client.get_result("all")["counts"] == {"queued": count}
        yield from bench.each_way("`ps`", "list_processes", "ps")
        yield from bench.each_way("`result`", "get_result", "result all", pid="all")
        yield "`kill`, Python (ms)", milliseconds(lambda: client.kill_process("all"))


@contextmanager
def _crowd(bench: Bench, count: int) -> Iterator[list[int]]:
    """Jobs that work a little, then fall silent until the block ends."""
    stream = write_stream(bench.folder / "stream", "tools", 500_000)
    script = f"head -n -1 {stream}; flock --shared gate true; tail -n 1 {stream}"
    with (bench.folder / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield [bench.start(script) for _ in range(count)]


def _idle_cost(bench: Bench, pids: list[int]) -> Rows:
    while any(map(_is_busy, bench.subject.supervisors())):
        time.sleep(0.2)
    time.sleep(_SETTLE_SEC)
    supervisors = bench.subject.supervisors()
    assert len(supervisors) == len(pids)
    yield (
        "A supervisor's PSS (MiB)",
        mean(each.memory_full_info().pss for each in supervisors) / 2**20,
    )
    relays = [child for each in supervisors for child in each.children()]
    yield "Its relay's PSS (MiB)", mean(each.memory_full_info().pss for each in relays) / 2**20
    before, waiter_before = _cpu_seconds(supervisors), time.process_time()
    bench.client.wait(pids, timeout=_IDLE_SEC)
    waiter, spent = time.process_time() - waiter_before, _cpu_seconds(supervisors) - before
    yield "All supervisors, idle (% of a core)", 100 * spent / _IDLE_SEC
    yield "A `wait` on all of them (% of a core)", 100 * waiter / _IDLE_SEC


def _is_busy(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_RUNNING
    except psutil.NoSuchProcess:  # a supervisor forks as it starts, and the parent ends
        return True


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    """psutil counts in ticks of 10 ms, which is more than one supervisor uses."""
    files = (
        file for each in processes for file in Path(f"/proc/{each.pid}").glob("task/*/schedstat")
    )
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9
