"""Gather what was seen of a job's git commands, and from that its result. See `own_work.py`."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.base import checked_out
from aicli_plugin_worktree.copies.own_work import (
    Sources,
    Versions,
    floor_of,
    following_moves,
    own_work,
)
from aicli_plugin_worktree.copies.texts import Texts
from aicli_plugin_worktree.copies.traces import Traces
from aicli_plugin_worktree.copies.watch import Step, Watch
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.snapshots.git import ABSENT, Version

Edits = dict[str, tuple[Version, Version]]


class Attribution:
    def __init__(self, family: Family, work: Work, traces: Traces, watch: Watch) -> None:
        self.work, self.traces, self.watch = work, traces, watch
        self.snapshots, self.repository = family.snapshots, family.repository(work)

    def with_result(self, files: str) -> Work:
        """The record, with the agent's share of how the snapshot `files` differs from its start."""
        work, filled, snapshots = self.work, self.work.filled, self.snapshots
        start, found = work.inherited or work.base, filled.files if filled else work.base
        edits = snapshots.git.versions(found, files)
        commits = self._checkouts() if edits else None
        steps = self._steps(found, files, edits, commits) if edits else []
        is_logged = any(step.snapshots for step in steps)
        steps = following_moves(steps, self.watch.git)
        written = {
            p for step in steps if step.actor != "agent" for p in step.versions if p in edits
        }
        floors, respelt = {}, {}
        if written:
            sources = self._sources(commits, steps, written)
            texts = Texts(snapshots, self.watch.git if is_logged else snapshots.git)
            begun = snapshots.git.tree_versions(start)
            first = self._as_of(filled.head, written) if filled and commits else begun
            for path in written:
                pending = texts.pending(first.get(path, ABSENT), begun.get(path, ABSENT))
                floor, now = floor_of(path, steps, sources, edits[path][0], pending), edits[path][1]
                if pending and pending.had_endings_changed(path, steps):
                    floor = floor._replace(version=pending.respelt(floor.version or edits[path][0]))
                    respelt[path] = pending.respelt(now)
                floors[path] = floor
        own = own_work(snapshots, start, found, snapshots.overlay(files, respelt), floors)
        return replace(
            work,
            files=files,
            result=own.result,
            held_back=tuple(snapshots.changed(files, own.result)),
            disputed=tuple(sorted({*own.disputed, *(filled.disputed if filled else ())})),
            reverted=self._reverted(written, start, own.result),
            undone=self._undone(own.result),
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
        inner = list(self._in_submodules(paths))
        return Sources(versions[commits[0]], versions, staged, self.traces.is_sparse, inner)

    def _in_submodules(self, paths: set[str]) -> Iterator[Versions]:
        """Those of `paths` as `git stash` or `git submodule update` would write them there."""
        for top, head in self.work.inner.items():
            if not (names := {path.removeprefix(top) for path in paths if path.startswith(top)}):
                continue
            with suppress(Refused, FileNotFoundError):
                options = ("--quiet", "--verify", f"{self.work.head}:{top.rstrip('/')}")
                recorded = self.repository.git.text("rev-parse", *options, ok=(0, 1))
                for commit in filter(None, dict.fromkeys([head, recorded])):
                    found = checked_out(self.repository.inner(top), commit, names, self.snapshots)
                    yield {top + name: version for name, version in found.items()}

    def _as_of(self, source: str | Path | None, paths: Collection[str]) -> Versions:
        """`paths` as git would check them out from a commit or an index, if it still can."""
        if source is None or not paths:
            return {}
        with suppress(Refused, FileNotFoundError):
            objects = self.traces.index and self.traces.git.git_dir / "objects"
            return checked_out(self.repository, source, set(paths), self.snapshots, objects)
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

    def _undone(self, result: str) -> tuple[str, ...]:
        """The files that had uncommitted work, and are now deleted or have none of it."""
        base, snapshots = self.work.base, self.snapshots
        edits = snapshots.git.versions(base, result)
        paths = self._uncommitted({path: old for path, (old, _) in edits.items() if old})
        if paths and not all(edits[path][1] for path in paths):
            paths -= snapshots.moves(base, result).keys()
        committed = self._as_of(self.work.head, paths)
        paths = {path for path in paths if committed.get(path) != edits[path][0]}
        deleted = {path for path in paths if not edits[path][1]}
        if not (edited := paths & committed.keys() - deleted):
            return tuple(sorted(deleted))
        # Taking the user's edits out once more changes nothing in a file that has lost them.
        sides = (
            {path: edits[path][0] for path in edited},
            {path: edits[path][1] for path in edited},
            {path: committed[path] for path in edited},
        )
        before, after, without = map(snapshots.tree_of, sides)
        merged, conflicts = snapshots.merge(before, after, without)
        return tuple(
            sorted(deleted | edited.difference(conflicts, snapshots.changed(after, merged)))
        )

    def _uncommitted(self, versions: Versions) -> set[str]:
        """Those whose bytes are not in the user's commit, if only because of a filter.

        Of a submodule, that commit has no files, so nothing is known.
        """
        inner = tuple(self.work.inner)
        paths = [path for path in versions if "\n" not in path and not path.startswith(inner)]
        if not (paths and self.work.head):
            return set(paths)
        with suppress(Refused):
            names = "".join(f"{self.work.head}:{path}\n" for path in paths)
            ids = self.repository.git.text("cat-file", "--batch-check=%(objectname)", stdin=names)
            pairs = zip(paths, ids.split("\n"), strict=True)
            return {path for path, blob in pairs if blob != versions[path].split()[1]}
        return set()
