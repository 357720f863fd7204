"""Time a worktree job, a follow-up and `apply`: python benchmarks/worktrees.py FILES"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aicli_core.api import Client, Host

STANDIN = str(Path(__file__).resolve().parents[1] / "tests" / "standin")


@contextmanager
def timed(label: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{label:18}{time.perf_counter() - began:6.2f} s")


def git(repo: Path, *arguments: str) -> None:
    settings = ("-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *arguments], cwd=repo, check=True, capture_output=True)


def measure(scratch: Path, files: int) -> None:
    repo = scratch / "repo"
    for number in range(files):
        file = repo / str(number // 100) / str(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line of file {number:06}\n" * 100)
    for command in (["init"], ["add", "."], ["commit", "-m", "Files"], ["gc"]):
        git(repo, *command)
    client = Client(Host(scratch / "state", scratch / "config"))
    changes = client.tool("changes")
    assert changes
    with timed("whole job"):
        job = client.run("write('0/0')", work_folder=repo, model="standin", worktree=True, wait=600)
    with timed("follow-up"):
        job = client.run("write('0/1')", work_folder=repo, session_id=job["session_id"], wait=600)
    with timed("apply"):
        applied = changes(job["pid"], "apply")
    assert applied["changes"]["files"] == ["0/0", "0/1"]
    with timed("git worktree add"):
        git(repo, "worktree", "add", "--detach", "../plain")


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = STANDIN
    sys.path.append(STANDIN)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), int(sys.argv[1]))
