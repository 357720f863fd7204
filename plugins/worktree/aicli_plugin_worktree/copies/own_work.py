"""Tell an agent's own edits from what its git commands did to the work that it started with.

Each file has a floor: the version that the agent's edits are on top of. That is the file as the
job found it, until git rewrites it. The job's result is the work that it started with, merged
three-way with the difference between the floors and the files as they are now.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from aicli_plugin_worktree.copies.watch import Step
from aicli_plugin_worktree.snapshots.git import ABSENT, Version
from aicli_plugin_worktree.snapshots.store import Snapshots

Versions = Mapping[str, Version]  # by path, without the absent files


class Floor(NamedTuple):
    version: Version | None = None  # None for the file as the job found it
    is_sure: bool = True


class Sources(NamedTuple):
    """The versions of files that git can write and that hold none of the agent's work."""

    base: Versions  # in the commit that the agent's own commits, if any, build on
    commits: Mapping[str, Versions]  # in each such commit that it has checked out
    staged: Versions  # in the index that it started with
    is_sparse: bool  # a sparse checkout removes files that are in all of those


class OwnWork(NamedTuple):
    result: str
    disputed: tuple[str, ...]  # files left as they are, as the two kinds of change are entangled


def floor_of(path: str, steps: Sequence[Step], sources: Sources) -> Floor:
    floor = Floor()
    taken: dict[Version, Floor] = {}  # what git took away, and may bring back with its floor
    made: dict[Version, Floor] = {}  # what the agent wrote, and may have staged or committed
    base, staged = sources.base.get(path, ABSENT), sources.staged.get(path, ABSENT)
    for step in (step for step in steps if path in step.versions):
        (old, new), actor = step.versions[path], step.actor
        if actor == "clean":
            actor = "agent" if staged else "either" if new else "git"
        if actor == "agent":
            made[new] = floor
            continue
        if floor.version != old:
            taken[old] = floor
        checked_out = sources.commits.get(step.head or "", sources.base).get(path, ABSENT)
        is_pristine = new in (base, checked_out) or (new == staged if new else sources.is_sparse)
        if new in taken:
            floor = taken[new]
        elif is_pristine:
            floor = Floor(new, actor == "git")
        else:
            floor = made.get(new, Floor(base, actor == "git"))
    return floor


def own_work(
    snapshots: Snapshots, start: str, found: str, files: str, floors: Mapping[str, Floor]
) -> OwnWork:
    """`start`, plus the agent's share of the difference between `found` and `files`.

    `found` is `start`, unless the job took over a worktree in which git had been at work.
    """
    lowered = {path: floor.version for path, floor in floors.items() if floor.version is not None}
    beneath = snapshots.overlay(found, lowered)
    if beneath == start:
        return OwnWork(files, ())
    merged, conflicts = snapshots.merge(beneath, start, files)
    differing = snapshots.git.versions(merged, files)
    unsure = (path for path in differing if not floors.get(path, Floor()).is_sure)
    disputed = sorted({*conflicts, *unsure})
    as_they_are = {path: differing[path][1] for path in _with_leftovers(disputed, differing)}
    return OwnWork(snapshots.overlay(merged, as_they_are), tuple(disputed))


def _with_leftovers(disputed: Collection[str], paths: Collection[str]) -> list[str]:
    """Where a file is in the way of a folder, a merge puts it at PATH~COMMIT."""
    return [path for path in paths if path in disputed or path.rpartition("~")[0] in disputed]
