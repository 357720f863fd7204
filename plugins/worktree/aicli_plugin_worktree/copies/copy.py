"""Read back what a job has done in its copy of the folder."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Refused
from aicli_plugin_worktree.check_output import without_output
from aicli_plugin_worktree.copies.attribution import Attribution
from aicli_plugin_worktree.copies.left_out import (
    cache_finder,
    is_by_product,
    is_handmade,
    left_out_work,
)
from aicli_plugin_worktree.copies.traces import Traces
from aicli_plugin_worktree.copies.watch import Watch
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.snapshots.git import meanwhile
from aicli_plugin_worktree.snapshots.modes import Modes
from aicli_plugin_worktree.snapshots.untrusted import is_real_folder, is_safe_path


def up_to_date(family: Family, work: Work) -> Work:
    """The record of a job that has ended, with any edits made since. Hold the family's lock."""
    job = family.host.job(work.pid)
    if work.applying or (job and job.ended is None):
        return work
    if work.has_tree and (copy := Copy(family, work)).is_there:
        return copy.record()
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
        self.tree = Path(work.tree)
        self.view = self.snapshots.view(self.tree, index or index_of(work))
        self.watch = Watch(work, self.snapshots)

    @property
    def is_there(self) -> bool:
        return is_real_folder(self.tree.parent, self.tree.name)

    @cached_property
    def traces(self) -> Traces:
        lenders = self.work.lenders
        with suppress(Refused):  # an old record has none, and its repository may be gone
            lenders = lenders or (str(self.family.repository(self.work).git_dir),)
        return Traces(self.tree, self.family.folder, lenders, self.work.seen_at)

    @cached_property
    def _inner_traces(self) -> dict[str, Traces]:
        paths = (path for path in self.work.inner if is_real_folder(self.tree, path))
        return {at: Traces(self.tree / at, self.family.folder, self.work.lenders) for at in paths}

    def record(self) -> Work:
        """Save what the copy holds now."""
        return self.family.save(self.look())

    def own_files(self) -> tuple[Work, str]:
        """A snapshot without our redirected links and its checks' output, and the new record."""
        work, files = self.work, self.capture()
        if work.filled and work.filled.links:
            now, links = self.view.versions(), work.filled.links.items()
            originals = {path: old for path, (old, new) in links if now.get(path) == new}
            files = self.snapshots.overlay(files, originals)
        return without_output(self.family, work, work.base, files)

    def look(self) -> Work:
        work, files = self.own_files()
        left_out = meanwhile(self.left_out)
        work = replace(work, set_aside=self._set_aside(), switched=dict(self._switched()))
        if work.state != "unapplied":
            edits = self.snapshots.changed(work.files or work.result or work.base, files)
            return replace(work, left_out=left_out(), edited_late=tuple(edits))
        if work.modes is None and work.filled is None:  # an old record has no umask
            work = replace(work, base_modes=Modes(~self.tree.parent.stat().st_mode & 0o777))
        state = (self.traces.unfinished(), self.traces.new_conflicts(self.watch.first_index))
        if files != work.files or work.unfinished or work.disputed or any(state):
            work = self.with_result(work, files)
            work = replace(
                work, unfinished=state[0], disputed=tuple(sorted({*work.disputed, *state[1]}))
            )
        modes = Modes.of(self.view.modes, work.base_modes.umask)
        return replace(work, left_out=left_out(), modes=modes)

    def with_result(self, work: Work, files: str) -> Work:
        return Attribution(self.family, work, self.traces, self.watch).with_result(files)

    def capture(self) -> str:
        """A snapshot of the files that count, which leaves out what was carried from the folder."""
        if not self.is_there:
            raise Refused(f"The worktree {self.tree} is gone.")
        filled = self.work.filled
        return self.view.capture(self._paths(), filled.checked_out if filled else 0)

    def _paths(self) -> Iterator[str]:
        """The known ones come first, to be looked at while git finds the new ones."""
        apart, known, carried = self._apart(), self.view.paths(), self.work.by_products
        untracked = meanwhile(partial(self.view.untracked, apart))
        tracked = meanwhile(self.traces.tracked)
        yield from known
        staged = filter(is_safe_path, set(tracked()).difference(known))
        new = {
            *self._without_caches(untracked(), known),
            *(p for p in staged if not p.startswith(apart)),
        }
        yield from (p for p in new if not (carried and is_by_product(self.tree, p, carried)))

    def left_out(self) -> tuple[str, ...]:
        """The ignored files, other checkouts and neighbours that may hold work."""
        clean = set(filter(self.traces.is_clean, self.traces.linked_worktrees))
        beside = (entry for entry in self.tree.parent.iterdir() if entry != self.tree)
        neighbours = (f"../{it.name}{'/' * it.is_dir()}" for it in beside if it.name[0] != ".")
        paths = dict.fromkeys([*self.view.git.ignored(), *self._apart(), *neighbours])
        return left_out_work(self.tree, [p for p in paths if p not in clean], self.work.by_products)

    def _set_aside(self) -> tuple[str, ...]:
        names = list(self.traces.set_aside())
        for path, inner in self._inner_traces.items():
            names += [f"{name} in {path}" for name in inner.set_aside()]
        return tuple(names)

    def _switched(self) -> Iterator[tuple[str, str]]:
        for path, inner in self._inner_traces.items():
            if (first := self.work.inner[path]) and inner.head not in (first, None):
                with suppress(Refused):
                    if (beneath := inner.checkouts(first, 0)[0]) != first:
                        yield path, beneath

    def _apart(self) -> tuple[str, ...]:
        """Submodules that began empty or that the agent added, and its other checkouts."""
        paths = (*self.work.submodules, *self.traces.submodules(), *self.traces.linked_worktrees)
        return tuple(path for path in dict.fromkeys(paths) if path not in self.work.inner)

    def _without_caches(self, new: list[str], known: list[str]) -> list[str]:
        """Those that the project keeps files in do count, as do packages written for a test."""
        cache_around = cache_finder(self.tree)
        caches = {path: cache_around(path) for path in new}
        found = {f"{cache}/" for cache in caches.values() if cache}
        folders = {path.rpartition("/")[0] for path in known} if found else set()
        kept = {cache for cache in found if any(f"{name}/".startswith(cache) for name in folders)}
        kept |= {cache for cache in found if is_handmade(self.tree, cache)}
        return [path for path, cache in caches.items() if cache is None or f"{cache}/" in kept]
