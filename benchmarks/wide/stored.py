"""A store that nobody has cleaned up for a long time."""

import os
import shutil
import subprocess
from functools import partial

from msgspec.structs import replace

from aicli_core.api import Host, Job
from aicli_core.engine.host import engine_of
from benchmarks.streams import write_stream
from benchmarks.subject import OURS, milliseconds
from benchmarks.wide import top
from benchmarks.wide.bench import WAYS, Bench, Rows, typical


def jobs(bench: Bench, count: int) -> Rows:
    host = bench.client.host
    script = f"cat {write_stream(bench.folder / 'stream', 'tools', 200_000)}"
    bench.finish(first := bench.start(script))
    [original] = host.jobs([first])
    pids = _copy(host, original, count)
    pid = pids[count // 2]

    yield from bench.each_way("`ps`", "list_processes", "ps")
    unmatched = {"status": "failed"}
    yield from bench.each_way(
        "`ps`, none match", "list_processes", "ps --status failed", **unmatched
    )
    yield from bench.each_way("`result`", "get_result", f"result {pid}", pid=pid)
    many = pids[: count * 3 // 100]
    words = " ".join(map(str, many))
    yield from bench.each_way("`wait` on 30 or 300", "wait", f"wait {words}", pids=many)
    yield from bench.each_way(
        "`wait`, the same but verbose", "wait", f"wait --verbose {words}", pids=many, verbose=True
    )
    yield from bench.each_way("`usage`", "query_usage", "usage --agent gemini", agents=["gemini"])
    yield "Completion of a pid, CLI (ms)", typical(_complete)
    yield from top.watch(pids[-1])

    run = partial(bench.client.run, "Go.", model="sonnet", work_folder=bench.folder, wait=50)
    yield (
        "`run --wait`, CLI (ms)",
        typical(
            partial(bench.cli, "run", "--wait", "--cwd", bench.folder, "--model", "sonnet", "Go.")
        ),
    )
    yield "`run` and wait, MCP (ms)", typical(partial(bench.start, script, wait=50))
    yield "`run` and wait, Python (ms)", typical(run)

    yield from bench.each_way("`cleanup` that keeps all, unread", "cleanup_processes", "cleanup")
    for third, way in enumerate(WAYS):
        doomed = pids[third::3]
        command = f"cleanup {' '.join(map(str, doomed))}"
        clean_up = bench.ways("cleanup_processes", command, pids=doomed)[way]
        yield f"`cleanup` of a third, {way} (ms)", milliseconds(clean_up)
    assert not host.jobs(pids)


def _copy(host: Host, original: Job, count: int) -> list[int]:
    """Running this many would take half an hour."""
    store, session = engine_of(host).store, host.session(original.session_id)
    assert session
    first = store.next_pid()
    pids = list(range(first, first + count))
    with host.transaction():
        for pid in pids:
            job = replace(original, pid=pid, request=replace(original.request, name=f"task-{pid}"))
            store.add(job)
            store.save(job)
            store.save_session(replace(session, id=f"session-{pid}", pid=pid))
            source, target = host.files(original.pid).folder, host.files(pid).folder
            shutil.copytree(source, target, copy_function=os.link)
    return pids


def _complete() -> None:
    asked = {
        "_AI_CLI_COMPLETE": "bash_complete",
        "COMP_WORDS": "ai-cli result 5",
        "COMP_CWORD": "2",
    }
    assert subprocess.check_output(OURS.cli, env=os.environ | asked)
