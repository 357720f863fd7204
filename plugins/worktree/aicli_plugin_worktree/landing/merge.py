"""Work out what a change would make of the folder as it is now."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Refused, name_some
from aicli_plugin_worktree.family import Family, Work


class Conflict(Refused):
    """The folder has changed in the same places."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(name_some(paths, 50))
        self.paths = paths


def merge_with_folder(family: Family, work: Work, old: str, new: str) -> tuple[str, str]:
    """The files that making the change from `old` to `new` affects: as they are, and afterwards."""
    now, merged, conflicts = _merge(family, work, old, new)
    if conflicts:
        raise Conflict(conflicts)
    return family.snapshots.narrowed(now, merged)


def rough_merge(family: Family, work: Work, old: str, new: str) -> tuple[str, str]:
    """Like `merge_with_folder`, with an edit at each place that resolving a conflict would touch.

    Those are the conflict markers, or for a file that cannot have any, its version in `new`.
    """
    snapshots, (now, merged, conflicts) = family.snapshots, _merge(family, work, old, new)
    edits = snapshots.git.versions(old, new)
    unmarked = set(conflicts).difference(snapshots.changed(now, merged))
    whole = {path: edits[path][1] for path in unmarked & edits.keys()}
    return snapshots.narrowed(now, snapshots.overlay(merged, whole))


def missing_from_folder(family: Family, work: Work, old: str, new: str) -> list[str]:
    """The files in which some of the change could be made again. Later edits to it do not count."""
    now, merged, conflicts = _merge(family, work, old, new)
    return sorted(family.snapshots.changed(now, merged).keys() - set(conflicts))


def _merge(family: Family, work: Work, old: str, new: str) -> tuple[str, str, list[str]]:
    root, snapshots = Path(work.root), family.snapshots
    changed = snapshots.changed(old, new)
    had = {path for path, status in changed.items() if status != "A"}
    paths = changed.keys() - _other_spellings(root, changed.keys() - had, had)
    if not all(os.path.lexists(root / path) for path in had):
        paths.update(_new_names(family, work))
    now = snapshots.capture(root, paths)
    old, new = snapshots.narrowed(old, new)
    return now, *snapshots.merge(old, now, new)


def _new_names(family: Family, work: Work) -> set[str]:
    """What a file that is missing may have been renamed to."""
    repository, names = family.repository(work), ("ls-tree", "-r", "--name-only")
    files = repository.files(repository.untracked_scope(Path()))
    paths = {*files.tracked, *(() if files.is_too_large else files.untracked)}
    paths.difference_update(family.snapshots.git.fields(*names, work.base))
    if work.in_place and work.head:
        with suppress(Refused):
            paths.difference_update(repository.git.fields(*names, work.head))
    state_dir = family.host.state_dir.resolve()
    return {path for path in paths if state_dir not in (repository.root / path).parents}


def _other_spellings(root: Path, added: Collection[str], had: Collection[str]) -> set[str]:
    """Where case is ignored, a file that is to be renamed may seem to have its new name too."""
    old_names, found = {path.casefold(): path for path in had}, set()
    for path in (path for path in added if path.casefold() in old_names):
        with suppress(OSError):
            if os.path.samestat((root / path).lstat(), (root / old_names[path.casefold()]).lstat()):
                found.add(path)
    return found
