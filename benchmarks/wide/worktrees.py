"""A worktree job whose agent edits one file, a follow-up, and what is done with the changes."""

from benchmarks.streams import SESSION, write_stream
from benchmarks.subject import milliseconds
from benchmarks.wide.bench import Bench, Rows
from benchmarks.wide.repository import git, make_repository


def job(bench: Bench, files: int) -> Rows:
    make_repository(bench.folder, files)
    stream = write_stream(bench.subject.home / "stream", "tools", 20_000)
    script = f"echo edited >>src/0/0.py; cat {stream}"
    pids: list[int] = []

    def run(**arguments: object) -> None:
        pids.append(bench.start(script, **arguments))
        bench.finish(pids[-1])

    yield "Whole job (ms)", milliseconds(lambda: run(worktree=True))
    yield "Follow-up (ms)", milliseconds(lambda: run(session_id=SESSION))
    yield from bench.each_way("`diff`", "changes", f"diff {pids[-1]}", pid=pids[-1])
    yield "`apply`, CLI (ms)", milliseconds(lambda: bench.cli("apply", pids[-1]))
    assert (bench.folder / "src/0/0.py").read_text("utf-8").endswith("edited\nedited\n")
    yield "Whole job, reusing that copy (ms)", milliseconds(lambda: run(worktree=True))
    bench.cli("discard", pids[-1])
    yield "`cleanup`, CLI (ms)", milliseconds(lambda: bench.cli("cleanup", *pids))
    plain = ("worktree", "add", "--detach", "../plain")
    yield "`git worktree add`, for scale (ms)", milliseconds(lambda: git(bench.folder, *plain))
