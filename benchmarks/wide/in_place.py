"""What a job pays for its snapshots when it works in a repository itself."""

from benchmarks.streams import write_stream
from benchmarks.subject import milliseconds
from benchmarks.wide.bench import Bench, Rows
from benchmarks.wide.repository import git, make_repository

ROUNDS = 7


def job(bench: Bench, files: int) -> Rows:
    make_repository(bench.folder, files)
    stream = write_stream(bench.subject.home / "stream", "tools", 20_000)
    script, pids = f"echo edited >>src/0/0.py; cat {stream}", list[int]()

    def run() -> None:
        pids.append(bench.start(script))
        bench.finish(pids[-1])

    def least_with(git_dir: str) -> float:
        (bench.folder / ".git").rename(bench.folder / git_dir)
        try:
            return min(milliseconds(run) for _ in range(ROUNDS))
        finally:
            (bench.folder / git_dir).rename(bench.folder / ".git")

    yield "Whole job, outside git (ms)", least_with("not-git")
    status = (milliseconds(lambda: git(bench.folder, "status")) for _ in range(ROUNDS))
    yield "`git status`, for scale (ms)", min(status)
    yield "Whole job, in git (ms)", least_with(".git")
    yield "`undo`, CLI (ms)", milliseconds(lambda: bench.cli("undo", pids[-1]))
