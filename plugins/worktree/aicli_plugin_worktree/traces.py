"""Read what an agent has done with git from its `.git`, which it may have damaged or replaced."""

import os
import re
from functools import cached_property
from itertools import islice
from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.clone import FIRST_TIPS
from aicli_plugin_worktree.git import Git, readable

MAX_CHECKOUTS = 12
_INDEX_ENTRY = re.compile(r"(\d+ \w+) \d\t([^\0]*)\0.*\n +mtime: (.*)\n")
_FETCHED = re.compile(r"(fetch|pull).*: (storing|fast-forward|forced-update)", re.IGNORECASE)


class Traces:
    def __init__(self, tree: Path) -> None:
        self.git_dir = tree / ".git"
        # The agent may have rewritten this repository's config, so git must not try to fetch.
        env = {"GIT_DIR": str(self.git_dir), "GIT_ALLOW_PROTOCOL": "none"}
        self.git = Git(tree, env, own_config=True)

    def tracked(self) -> list[str]:
        """The files in the index, where `git mv` and `git add -f` put even ignored ones."""
        return self._list_index().split("\0")[:-1]

    def submodules(self) -> list[str]:
        if not (self.git.folder / ".gitmodules").exists():
            return []
        entries = self._list_index("--stage").split("\0")
        return [entry.split("\t", 1)[1] + "/" for entry in entries if entry.startswith("160000")]

    def stamps(self, paths: set[str]) -> dict[str, str]:
        """For those of `paths` in the index, a text that changes when git writes or stages it."""
        entries = _INDEX_ENTRY.findall(self._list_index("--stage", "--debug")) if paths else []
        return {path: f"{version} {time}" for version, path, time in entries if path in paths}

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
        try:
            return os.fsdecode((self.git_dir / FIRST_TIPS).read_bytes()).split("\n")[:-1]
        except OSError:
            raise Refused(f"{self.git_dir} was removed or replaced.") from None

    def set_aside(self) -> tuple[str, ...]:
        """The branches, and the stash, where the agent left commits that are not checked out."""
        options = ("--no-merged=HEAD", "--format=%(objectname) %(refname:short)")
        try:
            known = {line.partition(" ")[0] for line in self.first_tips}
            refs = self.git.text("for-each-ref", *options, "refs/heads", "refs/stash").splitlines()
        except Refused:
            return ()
        tips = (ref.partition(" ") for ref in refs)
        return tuple(readable(name) for commit, _, name in tips if commit not in known)

    def checkouts(self) -> list[str]:
        """The commits, other than the agent's own, from which its files may have come.

        The first is the one that it is building on now. Raises Refused if git cannot tell.
        """
        first, head = self.first_head, self.git.commit_id("HEAD")
        tips = [line.partition(" ")[0] for line in self.first_tips if line]
        if head is None:  # on an orphan branch, which has no reflog
            return [self._empty_tree(), *tips[:MAX_CHECKOUTS]]
        moves = self._reflog("HEAD")
        while moves and not moves[-1][1]:  # ours, from making the clone
            moves.pop()
        if all(why.startswith("commit") for _, why in moves) and (moves or head == first):
            return [first]
        if self._merged_a_branch(moves) and not self.git.text("rev-list", "-1", first, f"^{head}"):
            return [first]
        made = {commit for commit, why in moves if why.startswith("commit")}
        fetched = {commit for commit, why in self._reflog("--all") if _FETCHED.match(why)}
        known = {*tips, *(fetched - made)}
        visited = dict.fromkeys([head, *(commit for commit, _ in moves if commit not in made)])
        limits = "".join(f"^{commit}\n" for commit in known)
        found = [
            base for tip in islice(visited, MAX_CHECKOUTS) for base in self._bases(tip, limits)
        ]
        return list(dict.fromkeys(found))

    def _bases(self, tip: str, limits: str) -> list[str]:
        """The newest commits within `limits` that `tip` builds on, or else the empty tree."""
        options = ("--boundary", "--ignore-missing", tip, "--stdin")
        if not (commits := self.git.text("rev-list", *options, stdin=limits).split()):
            return [tip]
        if not (bases := [commit[1:] for commit in commits if commit[0] == "-"]):
            return [self._empty_tree()]
        newest = self.git.text("merge-base", "--independent", *bases).split()
        return [commit for commit in newest if commit != self.first_head] or newest

    def _empty_tree(self) -> str:
        return self.git.text("hash-object", "-t", "tree", "--stdin")

    def _merged_a_branch(self, moves: list[tuple[str, str]]) -> bool:
        """Merging one of the user's branches is work, unlike catching up with a remote."""
        branches = {line.partition(" refs/heads/")[2] for line in self.first_tips}
        pattern = re.compile(r"merge (\S+):|commit \(merge\): Merge branch '(\S+)'(?! of )")
        merges = filter(None, (pattern.match(subject) for _, subject in moves))
        return bool(self.first_head) and any((m[1] or m[2]) in branches for m in merges)

    def _reflog(self, ref: str) -> list[tuple[str, str]]:
        """Commits and what led to each, newest first."""
        entries = self.git.fields("log", "-g", "--no-show-signature", "--format=%H %gs", ref, "--")
        return [(commit, subject) for commit, _, subject in (e.partition(" ") for e in entries)]
