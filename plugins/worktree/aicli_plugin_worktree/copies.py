"""A job's copy of the folder: filling it, and reading back what was done there."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Refused
from aicli_plugin_worktree.clone import copy_hooks, make_clone
from aicli_plugin_worktree.family import Family, Filled, Work, remove_folder
from aicli_plugin_worktree.git import Git
from aicli_plugin_worktree.left_out import cache_finder, left_out_work
from aicli_plugin_worktree.modes import Modes
from aicli_plugin_worktree.own_work import own_work
from aicli_plugin_worktree.repository import Repository
from aicli_plugin_worktree.snapshots import ABSENT
from aicli_plugin_worktree.traces import Traces


def up_to_date(family: Family, work: Work) -> Work:
    """The record of a job that has ended, with any edits made since. Hold the family's lock."""
    job = family.host.job(work.pid)
    if work.applying or (job and job.ended is None):
        return work
    if work.has_tree and os.path.isdir(work.tree):
        return Copy(family, work).record()
    if work.state == "unapplied" and work.result and not (work.files or work.released):
        # In an old record the result is all of the worktree, including what git commands changed.
        return family.save(Copy(family, work).with_result(work, work.result))
    return work


class Copy:
    def __init__(self, family: Family, work: Work) -> None:
        self.family, self.work, self.snapshots = family, work, family.snapshots
        self.repository = Repository(Path(work.root))
        self.tree = Path(work.tree)
        self.view = self.snapshots.view(self.tree, self.tree.with_name(".index"))
        self.traces = Traces(self.tree)
        self.hooks = work.filled.hooks if work.filled else ()
        # A second link to each file with uncommitted work. Git never writes a file in place, so
        # as long as both names lead to one file, only editors have changed it.
        self.links = self.tree.with_name(".links")

    def fill(self, parent: Work | None) -> tuple[str, ...]:
        """Make the copy like the user's folder, plus `parent`'s changes. Returns warnings."""
        work, warnings = self.work, []
        modes = work.base_modes
        if self.tree.exists():  # so that what an earlier job did here is undone below
            self.view.capture(self.view.paths() + self._new_files(work.submodules))
            left = Modes.of(self.view.modes, modes.umask).unusual
            modes = modes.updated({path: modes.get(path, mode) for path, mode in left.items()})
        self.tree.mkdir(parents=True, exist_ok=True)
        remove_folder(self.tree / ".git")
        self.view.check_out(work.base, modes)
        for submodule in work.submodules:
            (self.tree / submodule).mkdir(parents=True, exist_ok=True)
        index = self.family.folder / work.index if work.index else None
        make_clone(self.repository, self.tree, work.head, index)
        if hooks := copy_hooks(self.repository, self.tree):
            hooks -= set(self.view.paths())
        try:
            Git(self.tree).run("update-index", "-q", "--unmerged", "--refresh")
        except Refused as error:  # such as a filter that works only in the user's repository
            warnings.append(f"The worktree has its files, but git may not work: {error}")
        staged, unstaged = self._uncommitted()
        committed = self._as_of(work.head, staged | unstaged, work.base)
        if parent and work.inherited:
            self.view.check_out(work.inherited, modes.updated((parent.modes or modes).unusual))
        self._link(staged | unstaged)
        filled = Filled(
            files=work.inherited or work.base,
            committed=committed,
            staged=self._as_of(self.tree / ".git/index", staged, committed),
            stamps=self.traces.stamps(staged | unstaged),
            hooks=tuple(hooks),
            disputed=parent.disputed if parent else {},
        )
        self.family.save(work, filled=filled)
        return tuple(warnings)

    def _uncommitted(self) -> tuple[set[str], set[str]]:
        """The files with staged changes, and those with other changes or untracked."""
        git, work = Git(self.tree), self.work
        if work.head:
            staged = git.fields("diff-index", "--cached", "--name-only", work.head, "--")
        else:
            staged = self.traces.tracked()
        differing = self.snapshots.compare_index(work.base, self.tree / ".git/index")
        untracked = {path for path, status in differing.items() if status == "D"}
        unstaged = {p for p in differing.keys() - untracked if f"{p}/" not in work.submodules}
        if unstaged:
            # Filters and line endings make clean files differ too. Git does not check flagged ones.
            tags = {entry[2:]: entry[0] for entry in git.fields("ls-files", "-v")}
            unstaged -= {p for p in unstaged if tags[p] in "Ss" and differing[p] == "A"}  # sparse
            with suppress(Refused):
                edited = set(git.fields("diff-files", "--name-only"))
                unstaged = {path for path in unstaged if path in edited or tags[path] != "H"}
        return set(staged), unstaged | untracked

    def _as_of(self, source: str | Path | None, paths: Collection[str], snapshot: str) -> str:
        """`snapshot`, with `paths` as git would check them out from a commit or an index."""
        if source is None or not paths:
            return self.snapshots.overlay(snapshot, dict.fromkeys(paths, ABSENT))
        with self.snapshots.scratch() as scratch:
            self.repository.export(source, paths, scratch / "files", self.tree / ".git/objects")
            return self.snapshots.overlay_folder(snapshot, scratch / "files", paths)

    def _link(self, paths: Collection[str]) -> None:
        remove_folder(self.links)
        self.links.mkdir()
        for path in paths:
            if not (self.tree / path).is_symlink():
                with suppress(OSError):
                    os.link(self.tree / path, self._link_to(path))

    def _link_to(self, path: str) -> Path:
        return self.links / hashlib.sha256(os.fsencode(path)).hexdigest()

    def record(self) -> Work:
        """Save what the copy holds now."""
        work, submodules = self.work, self._submodules()
        staged = [path for path in self.traces.tracked() if not path.startswith(submodules)]
        paths = {*self.view.paths(), *self._new_files(submodules), *staged}
        files = self.view.capture(paths.difference(self.hooks))
        work = replace(work, set_aside=self.traces.set_aside(), left_out=self.left_out())
        if work.state != "unapplied":
            edits = self.snapshots.changed(work.files or work.result or work.base, files)
            return self.family.save(work, edited_late=tuple(edits))
        if work.modes is None and work.filled is None:  # an old record has no umask
            work = replace(work, base_modes=Modes(~self.tree.parent.stat().st_mode & 0o777))
        if files != work.files:
            work = self.with_result(work, files)
        return self.family.save(work, modes=Modes.of(self.view.modes, work.base_modes.umask))

    def left_out(self) -> tuple[str, ...]:
        """The ignored files and submodules that may hold work."""
        paths = [*self.view.git.ignored(), *self._submodules()]
        return left_out_work(self.tree, paths, self.hooks, self.work.by_products)

    def _submodules(self) -> tuple[str, ...]:
        """The user's, and those that the agent added."""
        return tuple(dict.fromkeys([*self.work.submodules, *self.traces.submodules()]))

    def _new_files(self, submodules: tuple[str, ...]) -> list[str]:
        """Without caches, other than those that the project keeps files in."""
        cache_around = cache_finder(self.tree)
        caches = {path: cache_around(path) for path in self.view.untracked(submodules)}
        found = {f"{cache}/" for cache in caches.values() if cache}
        known = self.view.paths() if found else []
        folders = {path.rpartition("/")[0] for path in known}
        kept = {cache for cache in found if any(f"{name}/".startswith(cache) for name in folders)}
        return [path for path, cache in caches.items() if cache is None or f"{cache}/" in kept]

    def with_result(self, work: Work, files: str) -> Work:
        """`work`, with the agent's own share of how the snapshot `files` differs from its start."""
        filled = work.filled
        start = filled.files if filled else work.base
        lower = [filled.committed, filled.staged] if filled else [work.base]
        edits = self.snapshots.changed(start, files)
        floors = tuple(dict.fromkeys(self._floors(edits, lower[0])))
        layers, untouched = [*lower, work.base], self._untouched(edits)
        own = own_work(self.snapshots, floors, layers, (start, files), untouched)
        return replace(
            work,
            files=files,
            floors=floors,
            result=own.result,
            held_back=own.held_back,
            disputed=(filled.disputed if filled else {}) | own.disputed,
            reverted=self._reverted(edits, lower[0], own.result),
        )

    def _floors(self, edits: dict[str, str], committed: str) -> list[str]:
        """`committed`, with the files in `edits` as each of the agent's checkouts left them."""
        if not self.work.has_tree:
            return [self._barest(edits, committed)]
        try:
            floors = [self._at(commit, edits, committed) for commit in self.traces.checkouts()]
        except Refused:
            return [*self.work.floors, self._barest(edits, committed)]
        if self.traces.is_sparse:
            floors.append(self._as_of(None, edits, committed))
        return floors

    def _at(self, commit: str, edits: dict[str, str], committed: str) -> str:
        if commit == (first := self.traces.first_head):
            return committed
        moved = self.traces.git.changed(first, commit) if first else edits
        return self._as_of(commit, edits.keys() & moved, committed)

    def _barest(self, edits: Collection[str], committed: str) -> str:
        """The floor to assume if the agent's checkouts are unknown: only what a remote has."""
        if self.work.filled is None:
            with suppress(Refused):
                committed = self._as_of(self.work.head, edits, committed)
        return self._without_unpushed(edits, committed)

    def _without_unpushed(self, edits: Collection[str], snapshot: str) -> str:
        head = self.work.head
        with suppress(Refused):  # the user's repository may be gone too
            if head and edits and (pushed := self.repository.last_pushed(head)):
                unpushed = self.repository.git.changed(pushed, head)
                return self._as_of(pushed, unpushed.keys() & edits, snapshot)
        return snapshot

    def _reverted(self, edits: dict[str, str], committed: str, result: str) -> tuple[str, ...]:
        """The files in which `result` undoes unpushed commits, as a fix may well do."""
        pushed, base = self._without_unpushed(edits, committed), self.work.base
        edited = {path for path, status in edits.items() if status != "D"}
        return own_work(self.snapshots, [pushed], [committed], (base, result), edited).held_back

    def _untouched(self, edits: Collection[str]) -> set[str]:
        """Those of the files with uncommitted work that git has not rewritten or removed."""
        if self.work.filled is None or self.traces.is_sparse:
            return set()
        before = self.work.filled.stamps
        stamps = self.traces.stamps(before.keys() & edits)
        untouched = {path for path, stamp in stamps.items() if stamp == before[path]}
        for path in edits:
            with suppress(OSError):
                if os.path.samestat((self.tree / path).lstat(), self._link_to(path).stat()):
                    untouched.add(path)
        return untouched
