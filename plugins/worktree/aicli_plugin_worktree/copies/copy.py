"""A job's copy of the folder: filling it, and reading back what was done there."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.clone import copy_hooks, make_clone, redirect_links
from aicli_plugin_worktree.copies.left_out import cache_finder, left_out_work
from aicli_plugin_worktree.copies.own_work import Sources, Versions, floor_of, own_work
from aicli_plugin_worktree.copies.traces import Traces
from aicli_plugin_worktree.copies.watch import Step, Watch
from aicli_plugin_worktree.family import Family, Filled, Work, remove_folder
from aicli_plugin_worktree.snapshots.git import ABSENT, Git, Version
from aicli_plugin_worktree.snapshots.modes import Modes
from aicli_plugin_worktree.snapshots.repository import Repository

Edits = dict[str, tuple[Version, Version]]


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


def index_of(work: Work) -> Path:
    return Path(work.tree).with_name(".index")


class Copy:
    def __init__(self, family: Family, work: Work, index: Path | None = None) -> None:
        """`index` is for looking at a copy while its job's supervisor may use the usual one."""
        self.family, self.work, self.snapshots = family, work, family.snapshots
        self.repository = Repository(Path(work.root))
        self.tree = Path(work.tree)
        self.view = self.snapshots.view(self.tree, index or index_of(work))
        self.traces = Traces(self.tree)
        self.hooks = work.filled.hooks if work.filled else ()
        self.watch = Watch(self.tree, self.snapshots)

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
        if parent and work.inherited:
            self.view.check_out(work.inherited, modes.updated((parent.modes or modes).unusual))
        files, links = work.inherited or work.base, {}
        if redirect_links(self.repository, self.tree, self.view.versions()):
            links = self.snapshots.git.versions(files, self.view.capture(self.view.paths()))
        self._begin(files, tuple(hooks), links, parent)
        return tuple(warnings)

    def take_over(self, parent: Work) -> None:
        """Go on in the copy as `parent` left it."""
        assert parent.filled and parent.files
        self._begin(parent.files, parent.filled.hooks, parent.filled.links, parent)

    def _begin(
        self,
        files: str,
        hooks: tuple[str, ...],
        links: dict[str, tuple[Version, Version]],
        parent: Work | None,
    ) -> None:
        """Note what the job finds, and watch it from now on."""
        head = self.traces.git.commit_id("HEAD")
        # Git can also bring back a file that was deleted or renamed.
        missing = set(self.traces.tracked()).union(self._committed_paths(head))
        missing.difference_update(self.view.paths())
        self.watch.start(self.snapshots.with_placeholders(files, missing), self.view.index)
        filled = Filled(
            files=files,
            head=head,
            moves=len(self.traces.moves()),
            hooks=hooks,
            links=links,
            disputed=parent.disputed if parent else (),
        )
        self.family.save(self.work, filled=filled)

    def _committed_paths(self, head: str | None) -> list[str]:
        with suppress(Refused):
            return self.traces.git.fields("ls-tree", "-r", "--name-only", head) if head else []
        return []

    def record(self) -> Work:
        """Save what the copy holds now."""
        return self.family.save(self.look())

    def look(self) -> Work:
        work, submodules = self.work, self._submodules()
        staged = [path for path in self.traces.tracked() if not path.startswith(submodules)]
        paths = {*self.view.paths(), *self._new_files(submodules), *staged}
        files = self.view.capture(paths.difference(self.hooks))
        if work.filled and work.filled.links:
            now, links = self.view.versions(), work.filled.links.items()
            originals = {path: old for path, (old, new) in links if now.get(path) == new}
            files = self.snapshots.overlay(files, originals)
        work = replace(work, set_aside=self.traces.set_aside(), left_out=self.left_out())
        if work.state != "unapplied":
            edits = self.snapshots.changed(work.files or work.result or work.base, files)
            return replace(work, edited_late=tuple(edits))
        if work.modes is None and work.filled is None:  # an old record has no umask
            work = replace(work, base_modes=Modes(~self.tree.parent.stat().st_mode & 0o777))
        state = (self.traces.unfinished(), self.traces.new_conflicts(self.watch.first_index))
        if files != work.files or work.unfinished or work.disputed or any(state):
            work = self.with_result(work, files)
            work = replace(
                work, unfinished=state[0], disputed=tuple(sorted({*work.disputed, *state[1]}))
            )
        return replace(work, modes=Modes.of(self.view.modes, work.base_modes.umask))

    def left_out(self) -> tuple[str, ...]:
        """The ignored files and submodules that may hold work."""
        clean = set(filter(self.traces.is_clean, self.traces.linked_worktrees()))
        paths = [p for p in (*self.view.git.ignored(), *self._submodules()) if p not in clean]
        return left_out_work(self.tree, paths, self.hooks, self.work.by_products)

    def _submodules(self) -> tuple[str, ...]:
        """The user's, those that the agent added, and its other checkouts."""
        added = (*self.traces.submodules(), *self.traces.linked_worktrees())
        return tuple(dict.fromkeys([*self.work.submodules, *added]))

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
        filled, start = work.filled, work.inherited or work.base
        found = filled.files if filled else work.base
        edits = self.snapshots.git.versions(found, files)
        commits = self._checkouts() if edits else None
        steps = self._steps(found, files, edits, commits) if edits else []
        written = {
            p for step in steps if step.actor != "agent" for p in step.versions if p in edits
        }
        sources = self._sources(commits, steps, written)
        floors = {path: floor_of(path, steps, sources) for path in written}
        own = own_work(self.snapshots, start, found, files, floors)
        return replace(
            work,
            files=files,
            result=own.result,
            held_back=tuple(self.snapshots.changed(files, own.result)),
            disputed=tuple(sorted({*own.disputed, *(filled.disputed if filled else ())})),
            reverted=self._reverted(written, start, own.result),
        )

    def _checkouts(self) -> list[str] | None:
        """None if the copy's history is gone."""
        with suppress(Refused):
            if filled := self.work.filled:
                return self.traces.checkouts(filled.head, filled.moves)
            if self.work.has_tree:
                return self.traces.checkouts(self.traces.first_head, 0)
        return None

    def _steps(self, found: str, files: str, edits: Edits, commits: list[str] | None) -> list[Step]:
        """Who changed which files, in order."""
        if commits is None:
            return [Step("either", edits)]
        if (filled := self.work.filled) is None:
            # Nobody watched, but all of the user's work is in the first commit.
            return [] if commits == [self.traces.first_head] else [Step("git", edits)]
        steps = self.watch.steps(found, files)
        if steps is None or (
            not self.watch.saw_a_rewrite and self.traces.has_rewritten(filled.moves)
        ):
            return [Step("either", edits)]
        if commits[0] == filled.head:
            return steps
        # The files that only another commit has were not watched.
        seen = {path for step in steps[:-1] for path in step.versions}
        added = {path: edit for path, edit in edits.items() if not edit[0] and path not in seen}
        rest = {path: edit for path, edit in steps[-1].versions.items() if path not in added}
        return [*steps[:-1], steps[-1]._replace(versions=rest), Step("git", added)]

    def _sources(self, commits: list[str] | None, steps: list[Step], paths: set[str]) -> Sources:
        if commits is None:  # assume that only what a remote has was left
            return Sources(self._as_of(self._last_pushed() or self.work.head, paths), {}, {}, False)
        visited = {commits[0], *({step.head for step in steps} & set(commits))}
        versions = {commit: self._as_of(commit, paths) for commit in visited if commit}
        staged = self._as_of(self.watch.first_index, paths)
        return Sources(versions[commits[0]], versions, staged, self.traces.is_sparse)

    def _as_of(self, source: str | Path | None, paths: Collection[str]) -> Versions:
        """`paths` as git would check them out from a commit or an index, if it still can."""
        if source is None or not paths:
            return {}
        with self.snapshots.scratch() as scratch, suppress(Refused, FileNotFoundError):
            self.repository.export(source, paths, scratch / "files", self.tree / ".git/objects")
            (view := self.snapshots.view(scratch / "files", scratch / "index")).capture(paths)
            return view.versions()
        return {}

    def _last_pushed(self) -> str | None:
        with suppress(Refused):  # the user's repository may be gone
            return self.repository.last_pushed(self.work.head) if self.work.head else None
        return None

    def _reverted(self, written: set[str], start: str, result: str) -> tuple[str, ...]:
        """The files in which git undid unpushed commits for the agent, as a fix may well do."""
        if not (written and self.work.head and (pushed := self._last_pushed())):
            return ()
        paths = written & self.repository.git.changed(pushed, self.work.head).keys()
        paths &= self.snapshots.changed(start, result).keys()
        before = self._as_of(pushed, paths)
        beneath = self.snapshots.overlay(start, {path: before.get(path, ABSENT) for path in paths})
        merged, conflicts = self.snapshots.merge(beneath, start, result)
        return tuple(p for p in self.snapshots.changed(result, merged) if p not in conflicts)
