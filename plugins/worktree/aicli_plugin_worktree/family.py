"""Jobs that build on each other share a folder, which goes when the last of them is cleaned up.

worktrees/REPOSITORY-FIRSTPID/
    snapshots.git   the files that each job started from and ended with
    PID.json        a job's Work
    PID/NAME/       a worktree, made by that job and perhaps taken over by its follow-ups
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from aicli_core.api import Host, Job, Refused, replace_file
from aicli_plugin_worktree.clone import set_aside, tracked
from aicli_plugin_worktree.left_out import left_out_files
from aicli_plugin_worktree.relations import NAME, worktrees_folder
from aicli_plugin_worktree.repository import Repository
from aicli_plugin_worktree.snapshots import Snapshots, View

State = Literal["unapplied", "applied", "discarded"]


class Applying(msgspec.Struct, frozen=True):
    """Saved before the user's folder is touched, so that an apply that is killed can be undone."""

    stage: str
    before: str
    after: str
    new_folders: list[str]


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """What one job started from and made. `base` and `result` are snapshots."""

    pid: int
    root: str
    tree: str
    base: str
    head: str | None = None
    submodules: tuple[str, ...] = ()
    parent: int | None = None  # the job whose unapplied changes it started with
    result: str | None = None
    attempts: int = 0  # how many had run when `result` was taken
    set_aside: tuple[str, ...] = ()  # refs in the worktree with commits that `result` lacks
    left_out: tuple[str, ...] = ()  # files in the worktree that `result` lacks
    sole_work: tuple[str, ...] = ()  # those of them that are all that some job made
    applying: Applying | None = None
    state: State = "unapplied"
    has_tree: bool = True  # until it is removed, or a follow-up takes it over
    released: bool = False


class Family:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.snapshots = Snapshots(folder / "snapshots.git")

    @staticmethod
    def of(job: Job, host: Host) -> "Family | None":
        name = job.notes.get(NAME, {}).get("family")
        return Family(worktrees_folder(host) / name) if name else None

    @property
    def repository_key(self) -> str:
        return self.folder.name.partition("-")[0]

    def lock(self) -> AbstractContextManager[Any]:
        """Guards the user's folder, and the records of all the families that come from it."""
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        return FileLock(self.folder.with_name(f"{self.repository_key}.lock"))

    def find(self, pid: int) -> Work | None:
        try:
            return msgspec.json.decode((self.folder / f"{pid}.json").read_bytes(), type=Work)
        except FileNotFoundError:
            return None

    def work(self, pid: int) -> Work:
        if work := self.find(pid):
            return work
        raise Refused(f"The worktree of job {pid} is gone from {self.folder}. Run the job again.")

    def members(self) -> list[Work]:
        return [self.work(int(file.stem)) for file in self.folder.glob("[0-9]*.json")]

    def save(self, work: Work, **changes: Any) -> Work:
        work = replace(work, **changes)
        replace_file(self.folder / f"{work.pid}.json", msgspec.json.encode(work))
        return work

    def ancestors(self, work: Work) -> Iterator[Work]:
        while work.parent:
            yield (work := self.work(work.parent))

    def span(self, work: Work) -> tuple[str, str]:
        """The snapshots that a job's changes lie between: earlier jobs' count until applied."""
        result = work.result or self.record(work, work.attempts).result
        assert result
        if work.state == "unapplied":
            for earlier in self.ancestors(work):
                if earlier.result and earlier.state == "applied":
                    return earlier.result, result
                if earlier.state == "discarded" and earlier.result == result:
                    return result, result  # such as a review of changes that were then rejected
        return work.base, result

    def is_pending(self, work: Work) -> bool:
        if work.state != "unapplied" or work.released:
            return False
        return work.result is None or len(set(self.span(work))) == 2

    def tree_view(self, work: Work) -> View:
        return self.snapshots.view(Path(work.tree), Path(work.tree).with_name(".index"))

    def folder_view(self, repository: Repository) -> View:
        return self.snapshots.view(repository.root, self.folder / "folder.index")

    def capture_folder(self, repository: Repository, paths: Iterable[str]) -> str:
        state_dir = self.folder.parent.parent.resolve()
        if state_dir.is_relative_to(repository.root):
            ours = f"{state_dir.relative_to(repository.root).as_posix()}/"
            paths = [path for path in paths if not path.startswith(ours)]
        view = self.folder_view(repository)
        if view.index.exists():
            return view.capture(paths)
        return self.snapshots.seed(view, paths, repository.git_dir)

    def record(self, work: Work, attempts: int) -> Work:
        tree, view = Path(work.tree), self.tree_view(work)
        result = view.capture_all(work.submodules, also=tracked(tree))
        left_out = left_out_files(view.git, work.submodules)
        start = self.work(work.parent).result if work.parent else work.base
        return self.save(
            work,
            result=result,
            attempts=attempts,
            set_aside=set_aside(tree),
            left_out=left_out,
            sole_work=tuple(path for path in left_out if result == start or path in work.sole_work),
        )

    def remove_tree(self, work: Work, **changes: Any) -> None:
        if work.has_tree:
            remove_folder(Path(work.tree).parent)
        self.give_up_tree(work, **changes)

    def give_up_tree(self, work: Work, **changes: Any) -> None:
        self.save(work, has_tree=False, set_aside=(), left_out=(), sole_work=(), **changes)

    def release(self, pid: int) -> None:
        if work := self.find(pid):
            self.remove_tree(work, released=True)
        if all(member.released for member in self.members()):
            remove_folder(self.folder)


def remove_folder(folder: Path) -> None:
    """Also removes what is read-only, such as git's objects on Windows or Go's module cache."""
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if not path.is_symlink():
                path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)
