"""Turn a job's changes into commits that have nothing of the user's uncommitted work.

Snapshots hold files as they are on disk, and commits as git stores them. So the changes are first
put in git's form, and then merged onto the parent commit, which takes the user's own edits out.
A submodule with changes gets a commit in the same way, and the last commit around it points there.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from aicli_core.api import Refused, name_some
from aicli_plugin_worktree.family import Commit, Committing, Family
from aicli_plugin_worktree.landing.hooks import User
from aicli_plugin_worktree.landing.merge import Conflict
from aicli_plugin_worktree.landing.stored import as_stored
from aicli_plugin_worktree.landing.submodules import by_submodule
from aicli_plugin_worktree.snapshots.git import ABSENT, Version, readable
from aicli_plugin_worktree.snapshots.repository import Repository

Versions = Mapping[str, Version]

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_BY_HAND = "Apply without committing, and commit it yourself."


class Planned(NamedTuple):
    message: str
    tree: str


class Committer:
    """Commits to `branch`, which is not checked out, or else to what is.

    A branch that is new begins at the commit `start`. `prefix` is a submodule's path, with a slash.
    """

    def __init__(
        self,
        family: Family,
        repository: Repository,
        branch: str | None,
        start: str | None,
        scratch: Path,
        prefix: str = "",
    ) -> None:
        self.family, self.repository, self.prefix = family, repository, prefix
        if not repository.is_trusted:
            raise Refused(
                f"A sandboxed job may have written the hooks and settings of {repository.root}, so "
                "ai-cli does not commit there. Apply without committing."
            )
        self.git, self.branch, self.scratch = repository.git, branch, scratch
        self.snapshots = family.snapshots.reading(repository.git_dir / "objects")
        self.user = User(repository, scratch / "index", family.key)
        self.ref = _branch_ref(repository, branch) if branch else _checked_out_ref(repository)
        self.old = self.git.commit_id(self.ref)
        self.parent = self.old
        if branch and not self.old:
            self.parent = self.git.commit_id(start) or self.git.commit_id("HEAD")
        self.tree = self.git.text("rev-parse", f"{self.parent}^{{tree}}") if self.parent else ""
        self.tree = self.tree or self.snapshots.tree_of({})
        self.committed = self.snapshots.git.tree_versions(self.tree)
        self.planned: list[Planned] = []
        self.inner: dict[str, Committer] = {}  # by path, the submodules that get a commit
        self.made: list[dict[str, str]] = []  # theirs too
        self.tip: str | None = None  # the last that was made here
        self._edited: set[str] = set()

    def plan(self, old: str, new: str, base: str, steps: Sequence[Commit], message: str) -> None:
        """Raises Conflict unless the change from `old` to `new` can be made to the parent.

        `steps` lead from the snapshot `base` towards it. `message` is for whatever they leave.
        """
        paths = self._plan_submodules(old, new, message)
        stored = partial(as_stored, self.snapshots, self.repository, self.tree)
        before = stored(old, paths)
        last = self._onto_parent(before, stored(new, paths))
        start = stored(base, {path for step in steps for path in step.files})
        tree, unused = self.tree, list[str]()
        for step in steps:
            try:
                reached = self._onto_parent({path: start[path] for path in step.files}, step.files)
            except Conflict:  # it joins the next
                unused.append(step.message)
                continue
            if reached != tree and tree != last:
                self.planned.append(Planned("\n".join([*unused, step.message]), tree := reached))
                unused = []
        if tree != last or self.inner:
            self.planned.append(Planned("\n".join(unused) or message, last))
        if self.planned:
            self.user.require_identity()
        if self.planned and not self.branch:
            self._index_for(last)
            if self.user.has_hooks:
                mine = {path for path in paths if before[path] != self.committed.get(path, ABSENT)}
                self._edited = mine | (self._uncommitted() - paths)

    def _plan_submodules(self, old: str, new: str, message: str) -> set[str]:
        """Gives the changed paths that are in none."""
        paths = set(self.snapshots.changed(old, new))
        links = {p: v.split()[-1] for p, v in self.committed.items() if v.startswith("160000")}
        found = by_submodule(self.repository.root, paths, links)
        # Git takes a folder that it has files in for an ordinary one, even if it has a `.git`.
        folders = [it for it in found if not any(p.startswith(f"{it}/") for p in self.committed)]
        for path, inner in [(it, self._for_submodule(it, links.get(it))) for it in sorted(folders)]:
            paths.difference_update(f"{path}/{name}" for name in found[path])
            before, after = (self._subtree(snapshot, path) for snapshot in (old, new))
            try:
                inner.plan(before, after, before, (), message)
            except Conflict as conflict:
                raise Conflict([f"{path}/{name}" for name in conflict.paths]) from None
            if inner.planned and inner.planned[-1].tree == self.snapshots.tree_of({}):
                raise Refused(
                    f"the job removes or moves the submodule {self.prefix}{path}. {_BY_HAND}"
                )
            if inner.planned:
                self.inner[path] = inner
        return paths

    def _for_submodule(self, path: str, recorded: str | None) -> "Committer":
        """Its commit goes on top of the `recorded` one, or it would bring other work along."""
        name = self.prefix + path
        if not (recorded and os.path.lexists(self.repository.root / path / ".git")):
            raise Refused(f"{name} is not a committed and checked-out submodule. {_BY_HAND}")
        repository, scratch = self.repository.inner(path), Path(mkdtemp(dir=self.scratch))
        inner = Committer(self.family, repository, self.branch, recorded, scratch, f"{name}/")
        if inner.parent != recorded:
            what = f"the branch {self.branch} of the" if self.branch else "the"
            advice = "Choose another branch." if self.branch else "Commit or update it first."
            raise Refused(
                f"{what} submodule {name} is not at the commit {recorded[:12]}, which the "
                f"repository around it records. {advice}"
            )
        return inner

    def _subtree(self, snapshot: str, path: str) -> str:
        found = self.snapshots.git.text(
            "rev-parse", "-q", "--verify", f"{snapshot}:{path}", ok=(0, 1)
        )
        return found or self.snapshots.tree_of({})

    def commit(self) -> Committing | None:
        """Make the planned commits, with the user's hooks. No ref leads to them yet."""
        if not self.planned:
            return None
        inner = {path: done for path, it in self.inner.items() if (done := it.commit())}
        self.made = [commit for it in self.inner.values() for commit in it.made]
        user, tip, tree = self.user, self.parent, self.tree
        if user.has_hooks and self.branch:
            user.move_to_checkout(self.scratch.resolve() / "checkout", tip)
        elif user.has_hooks:
            self.repository.copy_index(user.index)
        links = {path: f"160000 {it.commit}" for path, it in inner.items()}
        where = {"submodule": readable(self.prefix[:-1])} if self.prefix else {}
        for step in self.planned:
            message = self.scratch / "COMMIT_EDITMSG"
            message.write_bytes(step.message.encode(errors="replace"))
            moved = links if step is self.planned[-1] else {}
            checked = self._sent(step.tree, moved)
            if user.has_hooks:  # one that runs `git add -u` stages the submodules' old commits
                checked = self._sent(self._through_hooks(checked, message), moved)
            if checked != tree:
                tip, tree = user.commit(checked, tip, message), checked
                subject = message.read_bytes().decode(errors="replace").strip().partition("\n")[0]
                self.made.append({"id": tip, "subject": subject} | where)
        if tip is None or tip == self.parent:
            return None
        self.tip, index = tip, {} if self.branch else self._index_for(tree)
        self._sent(self.snapshots.tree_of(index), {})
        return Committing(self.ref, self.old or "", tip, index, inner)

    def announce(self) -> None:
        """As in git, the commits stand whatever this hook makes of them."""
        for inner in self.inner.values():
            inner.announce()
        if self.tip:
            with suppress(Refused):
                self.user.note_head(self.tip)
                self.user.run_hook("post-commit")

    def _through_hooks(self, tree: str, message: Path) -> str:
        """The tree as the hooks leave it: one may format files and stage them again."""
        self.user.show(tree)
        self.user.run_hook("pre-commit")
        self.user.run_hook("prepare-commit-msg", str(message), "message")
        self.user.run_hook("commit-msg", str(message))
        staged = self.user.staged()
        if mine := sorted(self._edited.intersection(self.snapshots.changed(tree, staged))):
            raise Refused(
                f"your hook staged your own edits in {self.prefix}{name_some(mine, 20)}. "
                "Commit or stash those first, or apply without committing."
            )
        return staged

    def _onto_parent(self, old: Versions, new: Versions) -> str:
        parent = {path: self.committed.get(path, ABSENT) for path in old}
        tree = self.snapshots.overlay(self.tree, self._merge(old, parent, new))
        if displaced := self.snapshots.changed(self.tree, tree).keys() - old.keys():
            raise Conflict(sorted(displaced))  # a file took the place of a folder, or the reverse
        return tree

    def _merge(self, base: Versions, ours: Versions, theirs: Versions) -> dict[str, Version]:
        """The versions in which the result differs from `ours`."""
        if base == ours:
            return {path: new for path, new in theirs.items() if new != ours[path]}
        trees = [self.snapshots.tree_of(versions) for versions in (base, ours, theirs)]
        merged, conflicts = self.snapshots.merge(*trees)
        if conflicts:
            raise Conflict(conflicts)
        return {p: new for p, (_, new) in self.snapshots.git.versions(trees[1], merged).items()}

    def _index_for(self, tree: str) -> dict[str, Version]:
        """The entries that have to change, so that just what was staged is staged afterwards."""
        edits = self.snapshots.git.versions(self.tree, tree)
        staged = dict.fromkeys(edits, ABSENT)
        for details, path in (e.split("\t", 1) for e in self.git.fields("ls-files", "--stage")):
            if path in edits:
                if not details.endswith(" 0"):
                    raise Conflict([path])
                staged[path] = details[:-2]
        old, new = ({path: pair[side] for path, pair in edits.items()} for side in (0, 1))
        return self._merge(old, staged, new)

    def _uncommitted(self) -> set[str]:
        options = ("--porcelain", "--no-renames", "--ignore-submodules=all", "-uall")
        return {entry[3:] for entry in self.git.fields("status", *options)}

    def _sent(self, tree: str, more: Versions) -> str:
        """The tree with `more`, once the user's repository has all its objects."""
        tree = self.snapshots.overlay(tree, more)
        wanted = f"{tree}\n^{self.tree}\n" if self.parent else f"{tree}\n"
        pack = self.snapshots.git.run("pack-objects", "--quiet", "--revs", "--stdout", stdin=wanted)
        self.git.run("unpack-objects", "-q", stdin=pack)
        return tree


def _checked_out_ref(repository: Repository) -> str:
    git_dir = repository.dirs.own
    if found := [name for name in (*_UNFINISHED, "index.lock") if (git_dir / name).exists()]:
        raise Refused(f"git is in the middle of something: see {git_dir / found[0]}.")
    return repository.branch()


def _branch_ref(repository: Repository, branch: str) -> str:
    """Refuses a name that is not valid, and a branch that is checked out."""
    ref = f"refs/heads/{branch}"
    valid = repository.git.text("check-ref-format", "--normalize", ref, ok=(0, 1))
    if valid != ref or branch.startswith("-") or branch == "HEAD":
        raise Refused(f"{branch[:100]!r} is not a valid name for a branch. Choose another.")
    if f"branch {ref}" in repository.git.text("worktree", "list", "--porcelain", "-z").split("\0"):
        raise Refused(f"The branch {branch} is checked out. Use commit there, or another name.")
    return ref
