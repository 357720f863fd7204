"""Read what an agent has done with git from its `.git`, which it may have damaged or replaced."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.clone import FIRST_TIPS, Branches
from aicli_plugin_worktree.snapshots.git import Git, readable
from aicli_plugin_worktree.snapshots.untrusted import (
    GitDirs,
    GuardedGit,
    is_real_folder,
    is_safe_path,
    read_in,
)

MAX_CHECKOUTS = 12
_REWRITING = ("checkout", "reset", "pull", "rebase", "merge")
_LEFT_DETACHED = re.compile(r"checkout: moving from ([0-9a-f]{40,}) ")
_TIP = re.compile(r"([0-9a-f]{40,}( refs/.*)?)?")
_UNFINISHED = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
_FETCHED = re.compile(r"(fetch|pull).*: (storing|fast-forward|forced-update)", re.IGNORECASE)


class Traces:
    """`lenders` are the repositories whose objects the checkout was given.

    `seen_at` is its path for the agent, where that is another.
    """

    def __init__(
        self, tree: Path, scratch: Path, lenders: Collection[str], seen_at: str = ""
    ) -> None:
        self.tree, self.git_dir = tree, tree / ".git"
        self._scratch, self._lenders, self._seen_at = scratch, lenders, seen_at

    @cached_property
    def git(self) -> GuardedGit:
        """The history as it is when this is first used. Raises Refused if that cannot be read."""
        return self._git_for(self.tree, self.git_dir)

    def _git_for(self, checkout: Path, own: Path) -> GuardedGit:
        return GuardedGit(checkout, GitDirs(own, self.git_dir), self._scratch, self._lenders)

    def tracked(self) -> list[str]:
        """The files in the index, where `git mv` and `git add -f` put even ignored ones."""
        return self._list_index().split("\0")[:-1]

    @property
    def index(self) -> Path | None:
        with suppress(Refused):
            return self.git.git_dir / "index"
        return None

    def submodules(self) -> list[str]:
        if not (self.tree / ".gitmodules").exists():
            return []
        with suppress(Refused):
            return [f"{path}/" for path in self.git.with_mode("160000") if is_safe_path(path)]
        return []

    @cached_property
    def linked_worktrees(self) -> dict[str, Path]:
        """Those that `git worktree add` made in or beside this one, with their parts of `.git`."""
        tree, found = self.tree.resolve(), {}
        for own in self.git_dir.glob("worktrees/*"):
            pointer = os.fsdecode(read_in(self.tree, f".git/worktrees/{own.name}/gitdir")).rstrip()
            folder = Path(os.path.normpath(tree / ".git/worktrees" / own.name / pointer)).parent
            if self._seen_at and folder.is_relative_to(self._seen_at):
                folder = tree / folder.relative_to(self._seen_at)
            is_near = pointer and folder != tree and tree.parent in folder.parents
            if is_near and is_real_folder(tree.parent, folder.relative_to(tree.parent)):
                found[f"{Path(os.path.relpath(folder, tree)).as_posix()}/"] = own
        return found

    def is_clean(self, linked_worktree: str) -> bool:
        with suppress(Refused):
            git = self._git_for(self.tree / linked_worktree, self.linked_worktrees[linked_worktree])
            return not git.run("status", "--porcelain", "--ignore-submodules=all")
        return False

    @property
    def head(self) -> str | None:
        with suppress(Refused):
            return self.git.commit_id("HEAD")
        return None

    def unfinished(self) -> str | None:
        """The git command that stopped half-way, if any."""
        found = (command for name, command in _UNFINISHED.items() if (self.git_dir / name).exists())
        return next(found, None)

    def new_conflicts(self, first_index: Path) -> set[str]:
        """The files with conflicts that are not resolved, other than those that the user had."""
        entries = set(self._list_index("--unmerged").split("\0")[:-1])
        if entries:
            with suppress(Refused):
                first = self.git.with_env(GIT_INDEX_FILE=first_index)
                entries -= set(first.fields("ls-files", "--unmerged"))
        return {entry.split("\t", 1)[1] for entry in entries}

    def _list_index(self, *options: str) -> str:
        try:
            return os.fsdecode(self.git.run("ls-files", "-z", *options))
        except Refused:
            return ""

    @property
    def is_sparse(self) -> bool:
        """Whether the agent narrowed its checkout, which removes files but not their entries."""
        return (self.git_dir / "info/sparse-checkout").exists()

    @property
    def first_head(self) -> str:
        return self.first_tips[-1]

    @cached_property
    def first_tips(self) -> list[str]:
        """Lines of "COMMIT REF", then the first HEAD, which is empty if there was no commit."""
        lines = os.fsdecode(read_in(self.tree, f".git/{FIRST_TIPS}")).split("\n")[:-1]
        if not (lines and all(map(_TIP.fullmatch, lines))):
            raise Refused(f"{self.git_dir} was removed or replaced.")
        return lines

    def set_aside(self) -> tuple[str, ...]:
        """Where the agent left commits that are not checked out: branches, the stash, or ids."""
        options = ("--no-merged=HEAD", "--format=%(objectname) %(refname:short)")
        try:
            known = {line.partition(" ")[0] for line in self.first_tips}
            refs = self.git.text("for-each-ref", *options, "refs/heads", "refs/stash").splitlines()
            detached = self._left_detached(known)
        except Refused:
            return ()
        tips = (ref.partition(" ") for ref in refs)
        return (*(readable(name) for commit, _, name in tips if commit not in known), *detached)

    def branches(self, users: Git) -> Branches:
        """Those that the user's repository lacks."""
        with suppress(Refused):
            options = ("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
            ours, theirs = (
                dict(line.split(" ") for line in git.text(*options).split("\n") if line)
                for git in (self.git, users)
            )
            if tips := {ref: commit for ref, commit in ours.items() if ref not in theirs}:
                wanted = [*tips.values(), *(f"^{commit}" for commit in theirs.values()), ""]
                options = ("--quiet", "--revs", "--stdout")
                return Branches(
                    tips, self.git.run("pack-objects", *options, stdin="\n".join(wanted))
                )
        return Branches()

    def _left_detached(self, known: set[str]) -> list[str]:
        """The commits that were made on a detached HEAD, and that no ref leads to."""
        matches = (_LEFT_DETACHED.match(why) for _, why in self.moves())
        if not (left := {match[1] for match in matches if match}):
            return []
        limits = "".join(f"^{commit}\n" for commit in known if commit)
        options = ("--ignore-missing", "--stdin", *left, "--not", "--all")
        unreachable = self.git.text("rev-list", *options, stdin=limits).split()
        return [commit[:12] for commit in unreachable if commit in left]

    def moves(self, skipped: int = 0) -> list[tuple[str, str]]:
        """HEAD's reflog, without its oldest entries."""
        try:
            moves = self._reflog("HEAD")
        except Refused:  # on an orphan branch
            return []
        return moves[: max(len(moves) - skipped, 0)]

    def has_rewritten(self, skipped: int) -> bool:
        return any(why.startswith(_REWRITING) for _, why in self.moves(skipped))

    def checkouts(self, first: str | None, skipped: int) -> list[str]:
        """The commits, other than the agent's own, from which its files may have come.

        It began at `first`, after `skipped` moves. The first in the list is the one that it is
        building on now. Raises Refused if git cannot tell.
        """
        tips = [line.partition(" ")[0] for line in self.first_tips if line]
        if (head := self.git.commit_id("HEAD")) is None:
            return [self._empty_tree()]
        moves = self.moves(skipped)
        if first and self._merged_a_branch(moves) and self._includes(head, first):
            return [first]
        made = {commit for commit, why in moves if why.startswith("commit")}
        fetched = {commit for commit, why in self._reflog("--all") if _FETCHED.match(why)}
        own = made | {commit for commit, why in moves if "(pick): " in why}
        known = {*tips, *self._apart_from(fetched - made, own), *filter(None, [first])}
        limits = "".join(f"^{commit}\n" for commit in known)
        merging = self.git.commit_id("MERGE_HEAD")
        now = merging if merging and merging not in self._first_branches.values() else head
        visited = dict.fromkeys([now, *(commit for commit, _ in moves if commit not in made)])
        found = (self._bases(tip, limits, first) for tip in islice(visited, MAX_CHECKOUTS))
        commits = [base for bases in found for base in bases]
        return list(dict.fromkeys([*commits, first] if first else commits))

    def _apart_from(self, commits: set[str], own: set[str]) -> set[str]:
        """Without those that build on the agent's own, which it has pushed and fetched back."""
        for commit in own if commits else ():
            limits = "".join(f"{tip}\n" for tip in commits) + f"^{commit}\n"
            later = self.git.text("rev-list", "--ancestry-path", "--stdin", stdin=limits)
            if not (commits := commits - {commit, *later.split()}):
                break
        return commits

    def _includes(self, commit: str, other: str) -> bool:
        return not self.git.text("rev-list", "-1", other, f"^{commit}")

    def _bases(self, tip: str, limits: str, first: str | None) -> list[str]:
        """The newest commits within `limits` that `tip` builds on, or else the empty tree."""
        options = ("--boundary", "--ignore-missing", tip, "--stdin")
        if not (commits := self.git.text("rev-list", *options, stdin=limits).split()):
            return [tip]
        if not (bases := [commit[1:] for commit in commits if commit[0] == "-"]):
            return [self._empty_tree()]
        newest = self.git.text("merge-base", "--independent", *bases).split()
        return [commit for commit in newest if commit != first] or newest

    def _empty_tree(self) -> str:
        return self.git.text("hash-object", "-t", "tree", "--stdin")

    @cached_property
    def _first_branches(self) -> dict[str, str]:
        parts = (line.partition(" refs/heads/") for line in self.first_tips)
        return {name: commit for commit, _, name in parts if name}

    def _merged_a_branch(self, moves: list[tuple[str, str]]) -> bool:
        """Merging one of the user's branches is work, unlike catching up with a remote."""
        pattern = re.compile(r"merge (\S+):|commit \(merge\): Merge branch '(\S+)'(?! of )")
        merges = filter(None, (pattern.match(subject) for _, subject in moves))
        return any((match[1] or match[2]) in self._first_branches for match in merges)

    def _reflog(self, ref: str) -> list[tuple[str, str]]:
        """Commits and what led to each, newest first."""
        entries = self.git.fields("log", "-g", "--no-show-signature", "--format=%H %gs", ref, "--")
        return [(commit, subject) for commit, _, subject in (e.partition(" ") for e in entries)]
