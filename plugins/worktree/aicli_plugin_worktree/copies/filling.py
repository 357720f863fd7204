"""Make a job's worktree like the user's folder."""

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import name_some
from aicli_plugin_worktree.copies.clone import Branches, Clone
from aicli_plugin_worktree.copies.copy import Copy
from aicli_plugin_worktree.copies.environment import guard_environment
from aicli_plugin_worktree.copies.ignored import (
    MAX_COPIED_GB,
    Carrier,
    ignored_in,
    inner_repositories,
)
from aicli_plugin_worktree.copies.left_out import is_by_product
from aicli_plugin_worktree.copies.spares import take_spare
from aicli_plugin_worktree.copies.surroundings import Surroundings
from aicli_plugin_worktree.family import Family, Filled, Work, remove_folder
from aicli_plugin_worktree.snapshots.git import meanwhile
from aicli_plugin_worktree.snapshots.modes import Modes
from aicli_plugin_worktree.snapshots.repository import Repository
from aicli_plugin_worktree.snapshots.untrusted import is_real_folder, make_real_folder

# Copied from a folder that is otherwise overlaid, as they tell us what it is outside the sandbox.
_MARKERS = (".gitignore", "CACHEDIR.TAG", "pyvenv.cfg", "bin/python")


class Filling:
    """An earlier job may have left anything in the worktree, so no link there is followed."""

    def __init__(self, family: Family, work: Work, source: Repository, scope: str | None) -> None:
        """`scope` is where in the folder the project's ignored files are."""
        self.family, self.work, self.source = family, work, source
        self.surroundings = Surroundings(family, work)
        self.redirect = self.surroundings.redirect
        self.copy = Copy(family, work)
        self.tree, self.view = self.copy.tree, self.copy.view
        self.inner = inner_repositories(source, work.inner)
        self._ignored = meanwhile(partial(ignored_in, source, self.inner, scope))
        self.warnings: list[str] = []

    def fill(self, parent: Work | None, previous: Work | None) -> None:
        """Check out the job's files. `previous` is the job that had this worktree last."""
        work, view, modes = self.work, self.view, self.work.base_modes
        branches = Branches()
        if previous and self.copy.is_there:  # so that what that job did here is undone below
            earlier = Copy(self.family, previous)
            earlier.capture()
            left = Modes.of(earlier.view.modes, modes.umask).unusual
            modes = modes.updated({path: modes.get(path, mode) for path, mode in left.items()})
            if previous.state == "applied":
                branches = earlier.traces.branches(self.source.git)
        else:
            remove_folder(self.tree)
            view.index.unlink(missing_ok=True)
            take_spare(self.family, work)
        self.tree.mkdir(parents=True, exist_ok=True)
        view.check_out(work.base, modes)
        clones = self._make_clones()
        clones[""].adopt(branches)
        if parent and work.inherited:
            view.check_out(work.inherited, modes.updated((parent.modes or modes).unusual))
        checked_out = view.index.stat().st_mtime_ns
        # That checkout may have put something else in a submodule's place.
        clones = {at: it for at, it in clones.items() if is_real_folder(self.tree, f"{at}.git")}
        files, links = work.inherited or work.base, {}
        if self.redirect.folders and self._redirect_links(clones):
            links = view.git.versions(files, view.capture(view.paths(), checked_out))
        for clone in clones.values():
            clone.configure(self.copy.watch.install(clone.git_dir))
        self._begin(Filled(files=files, checked_out=checked_out, links=links), parent)

    def take_over(self, parent: Work) -> None:
        """Go on in the worktree as `parent` left it."""
        assert parent.filled and parent.files
        self.work = replace(self.work, output=parent.output)
        self._begin(replace(parent.filled, files=parent.files), parent)

    def _make_clones(self) -> dict[str, Clone]:
        work = self.work
        for submodule in work.submodules:
            make_real_folder(self.tree, submodule)
        clones = {"": self._clone(self.source, "")}
        index = self.family.folder / work.index if work.index else None
        clones[""].create(work.head, index, work.ref, (self.view, work.base))
        for path, source in self.inner.items():
            if make_real_folder(self.tree, path):
                clones[path] = self._clone(source, path)
                head = source.git.commit_id(work.inner[path])
                with self.family.snapshots.scratch() as scratch:
                    if work.index and head == source.git.commit_id("HEAD"):
                        source.copy_index(scratch / "index")
                    clones[path].create(head, scratch / "index", work.ref and "HEAD")
        return clones

    def _clone(self, source: Repository, path: str) -> Clone:
        lender = source.git_dir.resolve()
        if str(lender) in self.work.covered:
            lender = self.surroundings.second_path(str(lender))
        return Clone(source, self.tree / path, lender, self.redirect.data)

    def _redirect_links(self, clones: Mapping[str, Clone]) -> bool:
        """Make links that lead into the user's folder lead into the worktree. True if any did."""
        redirected = []
        for path in self.view.git.with_mode("120000"):
            link = self.tree / path
            if not (link.is_symlink() and os.path.isabs(old := os.readlink(link))):
                continue
            if (new := self.redirect.link(link, link)) != old:
                link.unlink()
                link.symlink_to(new, os.path.isdir(old))
                redirected.append(path)
        for top, clone in clones.items():  # so that git neither commits nor restores such a link
            own = [path.removeprefix(top) for path in redirected if path.startswith(top)]
            clone.flag("--skip-worktree", own)
        return bool(redirected)

    def _begin(self, filled: Filled, parent: Work | None) -> None:
        """Note what the job finds, and watch it from now on."""
        traces, watch = self.copy.traces, self.copy.watch
        watch.start(filled.files, self.view.index, filled.checked_out, traces.index)
        disputed = parent.disputed if parent else ()
        filled = replace(filled, head=traces.head, moves=len(traces.moves()), disputed=disputed)
        self.work = replace(self.work, filled=filled)

    def carry_ignored(self, outer: Mapping[str, tuple[str, ...]]) -> None:
        """Add those that the worktree lacks, and renew the files that no job has written to.

        `outer` has the layers of the folder, if that is itself a mounted worktree.
        """
        state_dir = str(self.family.host.state_dir.resolve())
        carrier = Carrier(self.source, self.tree, self.redirect, {state_dir})
        ignored = self._ignored()
        ignored = [*outer, *(path for path in ignored if not _is_in_any(path, outer))]
        paths = list(filter(self._make_room, ignored))
        layers = {
            path: (str(self.source.root / path), *outer.get(path, ()))
            for path in (paths if self.work.mounted else ())
            if (path in outer or carrier.is_large_folder(path))
            and make_real_folder(self.tree, path)
        }
        markers = (f"{path}/{name}" for path in layers for name in _MARKERS)
        if too_large := carrier.carry([*markers, *(path for path in paths if path not in layers)]):
            self.warnings.append(
                f"This file system cannot share ignored files with the worktree, and at most "
                f"{MAX_COPIED_GB} GB are copied. These were left out: {name_some(too_large)}."
            )
        for packages in carrier.site_packages if self.redirect.folders else ():
            with suppress(PermissionError):
                guard_environment(packages, self.surroundings.folder)
        work, carried = self.work, dict.fromkeys(set(paths).difference(too_large), time.time())
        self.work = replace(
            work, by_products=work.by_products | carried, layers=work.layers | layers
        )
        self.copy.watch.stand_in_for_rm(self.work.layers)

    def _make_room(self, path: str) -> bool:
        file = self.tree / path
        is_file = is_real_folder(self.tree, Path(path).parent) and not file.is_dir()
        if is_file and is_by_product(self.tree, path, self.work.by_products):
            file.unlink()
        return not os.path.lexists(file)


def _is_in_any(path: str, folders: Collection[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)
