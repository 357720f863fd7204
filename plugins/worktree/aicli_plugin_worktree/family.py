"""The records of a family: jobs that build on each other's changes.

They share a folder until the last is cleaned up:

worktrees/REPOSITORY-FIRSTPID/
    snapshots.git   the files that each job started from and ended with
    PID.json        a job's Work
    PID.index       the user's git index, as that job found it
    PID/NAME/       a worktree, made by that job and perhaps taken over by its follow-ups
    PIDm/NAME/      the same, if it is mounted at the folder's own path
    PID.spare-*/    what is left of a large one, for another job to start from

A job that works in place is a family of its own, kept in the job's folder.
"""

import json
import math
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from aicli_core.api import Host, Job, Refused, locked, replace_file
from aicli_plugin_worktree.relations import NAME, tree_around, worktree_folders
from aicli_plugin_worktree.snapshots.git import Version
from aicli_plugin_worktree.snapshots.modes import Modes
from aicli_plugin_worktree.snapshots.repository import Repository, UntrustedRepository
from aicli_plugin_worktree.snapshots.seeding import seed
from aicli_plugin_worktree.snapshots.store import Snapshots

State = Literal["unapplied", "applied", "discarded"]


# Set for the git hooks that run while we hold a folder's lock.
IN_HOOK = "AI_CLI_IN_COMMIT_HOOK"
_HOOKS_WAIT_SEC = 10


class Landed(msgspec.Struct, frozen=True):
    """What a job's changes did where they landed: two snapshots of just the files that changed."""

    before: str
    after: str
    head: str | None  # the commit that was checked out there
    branch: str | None = None  # if they went to a branch, and not into the folder


class Outcome(msgspec.Struct, frozen=True):
    """What a job's record is to say once an apply or an undo has reached its end."""

    state: State
    base: str
    result: str
    landed: Landed | None


class Committing(msgspec.Struct, frozen=True):
    """An apply with commits has reached its end once `ref` has `commit`."""

    ref: str
    old: str  # empty if the ref is new
    commit: str
    index: dict[str, Version]  # what the user's index is to have then
    inner: dict[str, "Committing"] = {}  # by path, those in submodules, whose refs move first


class Applying(msgspec.Struct, frozen=True):
    """Saved before the user's folder is touched, so that a write that is killed can be undone."""

    stage: str
    before: str
    after: str
    new_folders: list[str]
    outcome: Outcome | None = None  # with None the record stays as it is, as in old ones
    committing: Committing | None = None
    done: bool = False


class Commit(msgspec.Struct, frozen=True):
    """One of an agent's commits, with those of the job's changed files that it had reached."""

    message: str
    files: dict[str, Version]


class Resolving(msgspec.Struct, frozen=True):
    """The job whose changes a step of a merge queue began with."""

    pid: int
    base: str
    result: str
    conflicts: tuple[str, ...]


class Checking(msgspec.Struct, frozen=True):
    """Checks have run since the agent last did."""

    key: str  # of the first, in the job's result
    edits: dict[str, Version]  # the files that the job had changed by then


class Output(msgspec.Struct, frozen=True):
    """An untracked file that a check wrote or deleted."""

    check: str
    version: Version | None  # None once something else has changed it


class Filled(msgspec.Struct, frozen=True, kw_only=True):
    """A worktree as its job found it."""

    files: str  # a snapshot
    head: str | None = None
    moves: int = 0  # the length of HEAD's reflog
    checked_out: int = 0  # when, by the file system's clock, in nanoseconds
    links: dict[str, tuple[Version, Version]]  # links into the folder: there, and in the worktree
    disputed: tuple[str, ...] = ()  # from the job whose result this was


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """What one job started from and made. Later fields need defaults, so that old records load."""

    pid: int
    root: str
    root_inode: int | None = None
    git_stamp: int | None = None  # tells its repository from a later one at the same path
    tree: str
    state: State = "unapplied"
    applying: Applying | None = None
    has_tree: bool = True  # until it is removed, or a follow-up takes it over
    released: bool = False
    in_place: bool = False  # then `base` and `result` have just the files that changed
    landed: Landed | None = None
    committed_as: str | None = None  # the last commit that its apply made
    carried_by: int | None = None  # the job whose apply took this one's changes along
    commits: tuple[Commit, ...] = ()
    resolves: Resolving | None = None
    merged_as: int | None = None  # the step of a merge queue that applied it
    last_step: int | None = None  # the last one that tried to

    # The user's folder, as the first job in this line found it.
    base: str  # a snapshot
    base_modes: Modes = Modes()
    head: str | None = None
    branch: str | None = None  # the ref that was checked out: "HEAD" if none, None if not known
    index: str | None = None  # a file in the family's folder
    submodules: tuple[str, ...] = ()  # those that are empty in the worktree
    inner: dict[str, str | None] = {}  # the others, and nested repositories, each with its HEAD
    is_trusted: bool = True  # False if a sandboxed job may have written the folder's `.git`
    lenders: tuple[str, ...] = ()  # the repositories whose objects the worktree reads
    readable: tuple[str, ...] = ()  # what a sandbox has to show for that
    ref: str | None = None  # what is checked out in the worktree, if it began at a `base`
    originals: tuple[str, ...] = ()  # the folders that `project` stands for, the user's first
    mounted: bool = False  # a sandbox shows the worktree at the first of those
    layers: dict[str, tuple[str, ...]] = {}  # by ignored folder, those shown through it then
    covered: tuple[str, ...] = ()  # the lenders that it then covers
    project: str = "."  # the part of the worktree that is the project

    parent: int | None = None  # the job whose unapplied changes it started with
    inherited: str | None = None  # that job's result at the time
    filled: Filled | None = None  # None in a worktree where uncommitted work is a commit
    taken_over: tuple[str, ...] = ()  # `set_aside` and `left_out` of the worktree's last job
    by_products: dict[str, float] = {}  # ignored files from the folder or a check, and by when
    checking: Checking | None = None
    output: dict[str, Output] = {}  # see `check_output.py`

    # The worktree, as it was last looked at.
    files: str | None = None  # a snapshot of it
    result: str | None = None  # `files`, less what git commands did to the user's work
    modes: Modes | None = None
    held_back: tuple[str, ...] = ()  # where those two differ
    disputed: tuple[str, ...] = ()  # where the two kinds of change could not be separated
    unfinished: str | None = None  # a git command, such as merge, that stopped half-way
    reverted: tuple[str, ...] = ()  # files in which `result` undoes unpushed commits
    undone: tuple[str, ...] = ()  # and those in which it undoes all uncommitted edits
    set_aside: tuple[str, ...] = ()  # refs with commits that `result` lacks
    left_out: tuple[str, ...] = ()  # ignored files and submodules that `result` lacks
    switched: dict[str, str] = {}  # submodules that it put at a commit that it did not make
    edited_late: tuple[str, ...] = ()  # files that changed after `result` was applied

    @property
    def seen_at(self) -> str:
        """The worktree's path for its job."""
        return self.originals[0] if self.mounted else self.tree

    def withdrawn_permissions(self) -> dict[str, int]:
        return self.modes.withdrawn_since(self.base_modes) if self.modes else {}


class Changes(NamedTuple):
    """What a job would apply: the difference between two snapshots."""

    base: str
    result: str
    discarded: int | None = None  # an earlier job, whose changes are therefore not included


class Family:
    def __init__(self, host: Host, name: str, top: Path | None = None) -> None:
        self.host = host
        self.key = name.partition("-")[0]  # of its repository
        folders = [folder / name for folder in ([top] if top else worktree_folders(host))]
        self.folder = next(filter(Path.exists, folders), folders[0])
        self.snapshots = Snapshots(self.folder / "snapshots.git")

    @staticmethod
    def of(job: Job, host: Host) -> "Family | None":
        note = job.notes.get(NAME, {})
        if key := note.get("in_place"):
            return Family.in_place(host, key, job.pid)
        return Family(host, note["family"]) if "family" in note else None

    @staticmethod
    def in_place(host: Host, key: str, pid: int) -> "Family":
        return Family(host, f"{key}-changes", host.files(pid).folder)

    @staticmethod
    def around(folder: str, host: Host) -> "tuple[Family, Work] | None":
        """The worktree that holds this folder, and the job that has it."""
        if (tree := tree_around(folder, host)) is None:
            return None
        family = Family(host, tree.parents[1].name)
        place = str(tree.relative_to(tree.parents[2]))
        users = (work for work in family.members() if work.has_tree)
        return next(((family, work) for work in users if work.tree.endswith(place)), None)

    def lock(self) -> AbstractContextManager[Any]:
        """Guards the user's folder, and the records of all the families that come from it."""
        for folder in worktree_folders(self.host):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        may_deadlock = os.environ.get(IN_HOOK) == self.key
        return locked(self.shared_file("lock"), _HOOKS_WAIT_SEC if may_deadlock else math.inf)

    def shared_file(self, kind: str) -> Path:
        """One that all the families from the same folder use."""
        return worktree_folders(self.host)[-1] / f"{self.key}.{kind}"

    def find(self, pid: int) -> Work | None:
        try:
            return msgspec.convert(json.loads((self.folder / f"{pid}.json").read_bytes()), Work)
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
        text = json.dumps(msgspec.to_builtins(work))  # unlike msgspec, it takes any file name
        replace_file(self.folder / f"{work.pid}.json", text.encode())
        return work

    def ancestors(self, work: Work) -> Iterator[tuple[Work, str]]:
        """The jobs that this one builds on, nearest first, each with the result that it passed."""
        while work.parent:
            child, work = work, self.work(work.parent)
            yield work, child.inherited or work.result or work.base

    def included(self, work: Work) -> list[Work]:
        """The job, then the earlier ones whose changes are part of its own, nearest first."""
        earlier = (it for it, _ in self.ancestors(work))
        parts = takewhile(lambda it: it.state == "unapplied" or it.carried_by == work.pid, earlier)
        return [work, *parts]

    def original_of(self, work: Work) -> "tuple[Family, Work] | None":
        """The job that `work` merges, if it is a step of a merge queue and that is still there."""
        job = self.host.job(work.resolves.pid) if work.resolves else None
        if job and (family := Family.of(job, self.host)) and (found := family.find(job.pid)):
            return family, found
        return None

    def changes(self, work: Work) -> Changes:
        """Earlier jobs' changes are part of a job's, until they are applied or discarded."""
        if work.result is None:
            raise Refused(f"The worktree {work.tree} is gone. Run `ai-cli discard {work.pid}`.")
        if work.state == "unapplied":
            for earlier, passed in self.ancestors(work):
                if earlier.state == "discarded":
                    return Changes(passed, work.result, earlier.pid)
                if earlier.state == "applied":
                    return Changes(passed, work.result)
        return Changes(work.base, work.result)

    def is_pending(self, work: Work) -> bool:
        if work.state != "unapplied" or work.released:
            return False
        if work.result is None or (work.withdrawn_permissions() and not work.parent):
            return True
        changes = self.changes(work)
        return changes.base != changes.result or bool(work.disputed)

    def repository(self, work: Work) -> Repository:
        kind = Repository if work.is_trusted else UntrustedRepository
        return kind(Path(work.root), self.folder, work.lenders)

    def capture_folder(
        self, repository: Repository, paths: Iterable[str]
    ) -> tuple[str, dict[str, int]]:
        """A snapshot of these files in the user's folder, and their modes."""
        state_dir = self.host.state_dir.resolve()
        if state_dir.is_relative_to(repository.root):
            ours = f"{state_dir.relative_to(repository.root).as_posix()}/"
            paths = [path for path in paths if not path.startswith(ours)]
        view = self.snapshots.view(repository.root, self.folder / "folder.index")
        if not repository.is_trusted:
            return view.capture(paths, guard=0), view.modes
        if view.index.exists():
            return view.capture(paths), view.modes
        return seed(self.snapshots, view, paths, repository), view.modes

    def remove_tree(self, work: Work, **changes: Any) -> None:
        """It is renamed first, so that a half-removed worktree is never taken for edits."""
        trash, folder = self.folder / f"{work.pid}.trash", Path(work.tree).parent
        remove_folder(trash)
        if work.has_tree and folder.exists():
            folder.rename(trash)
        self.give_up_tree(work, **changes)
        remove_folder(trash)

    def give_up_tree(self, work: Work, **changes: Any) -> None:
        self.save(work, has_tree=False, set_aside=(), left_out=(), edited_late=(), **changes)

    def release(self, pid: int) -> None:
        if work := self.find(pid):
            self.remove_tree(work, released=True)
            for spare in self.folder.glob(f"{pid}.spare*"):
                remove_folder(spare)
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
