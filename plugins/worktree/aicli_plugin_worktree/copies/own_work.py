"""Tell an agent's own edits from what its git commands did to the work that it started with.

Each file has a floor: the version that the agent's edits are on top of. That is the file as the
job found it, until git rewrites it. The job's result is the work that it started with, merged
three-way with the difference between the floors and the files as they are now.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from aicli_plugin_worktree.copies.texts import Pending
from aicli_plugin_worktree.copies.watch import Step
from aicli_plugin_worktree.snapshots.git import ABSENT, Git, Version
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
    inner: Sequence[Versions] = ()  # in submodules, as of their own HEAD or the recorded commit


class OwnWork(NamedTuple):
    result: str
    disputed: tuple[str, ...]  # files left as they are, as the two kinds of change are entangled


def following_moves(steps: list[Step], git: Git) -> list[Step]:
    """The steps, with a file that the agent has moved living on under its old name too.

    What git then does to it under the new name is seen to happen to the user's file.
    """
    last = max((at for at, step in enumerate(steps) if step.actor != "agent"), default=0)
    names: dict[str, list[str]] = {}  # by the first name, that and the later ones
    now: dict[str, Version] = {}
    followed = []
    for at, step in enumerate(steps):
        before = {name: old for name, (old, _) in step.versions.items()}
        before, now = now | before, now | {name: new for name, (_, new) in step.versions.items()}
        if at < last and step.actor != "git" and step.snapshots and step.versions:
            for old, new in git.moves(*step.snapshots).items():
                first = next((first for first, later in names.items() if old in later), old)
                names.setdefault(first, [first]).append(new)
        versions = dict(step.versions)
        for first, later in names.items():
            old, new = (next(filter(None, map(it.get, later)), ABSENT) for it in (before, now))
            if old != new or first in versions:
                versions[first] = (old, new)
        followed.append(step._replace(versions=versions))
    return followed


def floor_of(
    path: str, steps: Sequence[Step], sources: Sources, found: Version, pending: Pending | None
) -> Floor:
    """`pending` is the uncommitted work in this file, and `found` the file as the job found it."""
    floor = Floor()
    taken: dict[Version, Floor] = {}  # what git took away, and may bring back with its floor
    made: dict[Version, Floor] = {}  # what the agent wrote, and may have staged or committed
    base, staged = sources.base.get(path, ABSENT), sources.staged.get(path, ABSENT)
    for step in (step for step in steps if path in step.versions):
        (old, new), actor = step.versions[path], step.actor
        if actor == "clean":
            actor = "agent" if staged else "either" if new else "git"
        if actor != "agent":
            if floor.version != old:
                taken[old] = floor
            checked_out = sources.commits.get(step.head or "", sources.base).get(path, ABSENT)
            is_pristine = new in (base, checked_out) or (
                new == staged if new else sources.is_sparse
            )
            if new in taken:
                floor = taken[new]
            elif is_pristine or any(new == it.get(path) for it in sources.inner):
                floor = Floor(new, actor == "git")
            else:
                floor = made.get(new, Floor(base, actor == "git"))
        elif new and new in taken:  # from a patch or a backup
            floor = taken[new]
        # However the work came back, the agent's edits are on top of it from here on.
        beneath = found if floor.version is None else floor.version
        if pending and beneath != pending.start and pending.is_in(new):
            floor = Floor(lifted) if (lifted := pending.added_to(beneath)) else floor
        if actor == "agent":
            made[new] = floor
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
