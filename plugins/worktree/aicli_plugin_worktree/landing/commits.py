"""Turn a job's changes into commits that have nothing of the user's uncommitted work.

Snapshots hold files as they are on disk, and commits as git stores them. So the changes are first
put in git's form, and then merged onto the parent commit, which takes the user's own edits out.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aicli_core.api import Refused, name_some
from aicli_plugin_worktree.family import Commit, Committing, Family, Work
from aicli_plugin_worktree.landing.hooks import User
from aicli_plugin_worktree.landing.merge import Conflict
from aicli_plugin_worktree.snapshots.git import ABSENT, Version, listing, object_stores
from aicli_plugin_worktree.snapshots.repository import Repository

Versions = Mapping[str, Version]

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class Planned(NamedTuple):
    message: str
    tree: str


class Committer:
    """Commits to `branch`, which is not checked out, or else to what is."""

    def __init__(self, family: Family, work: Work, branch: str | None, scratch: Path) -> None:
        self.repository = repository = family.repository(work)
        if not repository.is_trusted:
            raise Refused(
                f"A sandboxed job may have written the hooks and settings of {work.root}, so "
                "ai-cli does not commit there. Apply without committing."
            )
        self.git, self.branch, self.scratch = repository.git, branch, scratch
        self.snapshots = family.snapshots.reading(repository.git_dir / "objects")
        self.user = User(repository, scratch / "index")
        self.ref = branch_ref(repository, branch) if branch else _checked_out_ref(repository)
        self.old = self.git.commit_id(self.ref)
        self.parent = self.old
        if branch and not self.old:
            self.parent = self.git.commit_id(work.head) or self.git.commit_id("HEAD")
        self.tree = self.git.text("rev-parse", f"{self.parent}^{{tree}}") if self.parent else ""
        self.tree = self.tree or self.snapshots.tree_of({})
        self.committed = self.snapshots.git.tree_versions(self.tree)
        self.planned: list[Planned] = []
        self.made: list[dict[str, str]] = []
        self._edited: set[str] = set()

    def plan(self, old: str, new: str, base: str, steps: Sequence[Commit], message: str) -> None:
        """Raises Conflict unless the change from `old` to `new` can be made to the parent.

        `steps` lead from the snapshot `base` towards it. `message` is for whatever they leave.
        """
        paths = self.snapshots.changed(old, new).keys()
        self._refuse_submodules(paths)
        before = self._as_stored(old, paths)
        last = self._onto_parent(before, self._as_stored(new, paths))
        start = self._as_stored(base, {path for step in steps for path in step.files})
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
        if tree != last:
            self.planned.append(Planned("\n".join(unused) or message, last))
        if self.planned and not self.branch:
            self._index_for(last)
            if self.user.has_hooks:
                mine = {path for path in paths if before[path] != self.committed.get(path, ABSENT)}
                self._edited = mine | (self._uncommitted() - paths)

    def commit(self) -> Committing | None:
        """Make the planned commits, with the user's hooks. No ref leads to them yet."""
        if not self.planned:
            return None
        self._send(*(tree for _, tree in self.planned))
        user, tip, tree = self.user, self.parent, self.tree
        if user.has_hooks and self.branch:
            user.move_to_checkout(self.scratch.resolve() / "checkout", tip)
        elif user.has_hooks:
            self.repository.copy_index(user.index)
        for text, planned in self.planned:
            (message := self.scratch / "COMMIT_EDITMSG").write_bytes(text.encode(errors="replace"))
            checked = self._through_hooks(planned, message) if user.has_hooks else planned
            if checked != tree:
                tip, tree = user.commit(checked, tip, message), checked
                subject = message.read_bytes().decode(errors="replace").strip().partition("\n")[0]
                self.made.append({"id": tip, "subject": subject})
        if tip is None or tip == self.parent:
            return None
        index = {} if self.branch else self._index_for(tree)
        self._send(self.snapshots.tree_of(index))
        return Committing(self.ref, self.old or "", tip, index)

    def announce(self) -> None:
        """As in git, the commits stand whatever this hook makes of them."""
        if self.made:
            with suppress(Refused):
                self.user.note_head(self.made[-1]["id"])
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
                f"your hook staged your own edits in {name_some(mine, 20)}. "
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

    def _as_stored(self, snapshot: str, paths: Collection[str]) -> dict[str, Version]:
        """These files as `git add` would store them, after line endings and filters."""
        found = dict.fromkeys(paths, ABSENT)
        if not (present := found.keys() & self.snapshots.git.tree_versions(snapshot).keys()):
            return found
        with self.snapshots.scratch() as scratch:
            (folder := scratch / "files").mkdir()
            self.snapshots.view(folder, scratch / "export").export(snapshot, present)
            git = self.git.with_env(
                GIT_INDEX_FILE=scratch / "index",
                GIT_OBJECT_DIRECTORY=self.snapshots.git_dir / "objects",
                GIT_ALTERNATE_OBJECT_DIRECTORIES=object_stores(self.repository.git_dir / "objects"),
            )
            git.run("read-tree", "--no-sparse-checkout", self.tree)
            # A filter may be a script of the project's, so it has to run in the project's folder.
            named = git.text("check-attr", "-z", "--stdin", "filter", stdin=listing(present))
            filters = dict(zip(named.split("\0")[::3], named.split("\0")[2::3], strict=False))
            filtered = {p for p in present if filters[p] not in ("unspecified", "unset")}
            filtered = {path for path in filtered if not (folder / path).is_symlink()}
            add = ("update-index", "--add", "--replace", "-z", "--stdin")
            git.with_env(GIT_DIR=self.repository.dirs.own, GIT_WORK_TREE=folder).run(
                "-C", str(folder), *add, stdin=listing(present - filtered)
            )
            entries = (entry.split("\t", 1) for entry in git.fields("ls-files", "--stage"))
            found |= {path: details[:-2] for details, path in entries if path in present}
            for path in filtered:
                blob = git.text("hash-object", "-w", f"--path={path}", "--", str(folder / path))
                mode = "100755" if (folder / path).stat().st_mode & 0o100 else "100644"
                found[path] = f"{mode} {blob}"
        return found

    def _uncommitted(self) -> set[str]:
        options = ("--porcelain", "--no-renames", "--ignore-submodules=all", "-uall")
        return {entry[3:] for entry in self.git.fields("status", *options)}

    def _refuse_submodules(self, paths: Collection[str]) -> None:
        links = tuple(f"{path}/" for path, v in self.committed.items() if v.startswith("160000"))
        if inside := [path for path in paths if path.startswith(links)]:
            raise Refused(
                f"{name_some(inside, 20)} would have to be committed in a submodule. "
                "Apply the job without committing, and commit there yourself."
            )

    def _send(self, *trees: str) -> None:
        """Give the user's repository those of their objects that it lacks."""
        wanted = "".join(f"{tree}\n" for tree in (*trees, *[f"^{self.tree}"] * bool(self.parent)))
        pack = self.snapshots.git.run("pack-objects", "--quiet", "--revs", "--stdout", stdin=wanted)
        self.git.run("unpack-objects", "-q", stdin=pack)


def _checked_out_ref(repository: Repository) -> str:
    git_dir = repository.dirs.own
    if found := [name for name in (*_UNFINISHED, "index.lock") if (git_dir / name).exists()]:
        raise Refused(f"git is in the middle of something: see {git_dir / found[0]}.")
    return repository.branch()


def branch_ref(repository: Repository, branch: str) -> str:
    """Refuses a name that is not valid, and a branch that is checked out."""
    ref = f"refs/heads/{branch}"
    valid = repository.git.text("check-ref-format", "--normalize", ref, ok=(0, 1))
    if valid != ref or branch.startswith("-") or branch == "HEAD":
        raise Refused(f"{branch[:100]!r} is not a valid name for a branch. Choose another.")
    if f"branch {ref}" in repository.git.text("worktree", "list", "--porcelain", "-z").split("\0"):
        raise Refused(f"The branch {branch} is checked out. Use commit there, or another name.")
    return ref
