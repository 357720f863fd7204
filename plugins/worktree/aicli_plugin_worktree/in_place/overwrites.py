"""Put back what a job wrote over without having seen it.

An agent reads a file, another job's edit to it is applied, and the agent then saves the whole file.
"""

from pathlib import Path

from aicli_core.api import name_some
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.in_place.writers import arrivals
from aicli_plugin_worktree.landing.journal import land


def restore(family: Family, work: Work) -> tuple[str, ...]:
    """Only what arrived unasked: somebody who ran `apply` may since have thought better of it."""
    snapshots, arrived = family.snapshots, arrivals(family)
    unasked = [snapshots.changed(it.before, it.after) for it in arrived if it.is_unasked]
    paths = {path for changed in unasked for path, status in changed.items() if status == "M"}
    if not paths:
        return ()
    now = whole = snapshots.capture(Path(work.root), paths)
    unclear = set[str]()
    for arrival in arrived:
        whole, conflicts = snapshots.merge_files(arrival.before, whole, arrival.after, paths)
        unclear = unclear.difference(snapshots.changed(arrival.before, arrival.after)) | {
            *conflicts
        }
    if restored := list(snapshots.changed(now, whole)):
        land(family, work, *snapshots.narrowed(now, whole), None)
    kinds = {
        "It wrote over what other jobs had applied meanwhile, which was put back, in": restored,
        "It changed lines that other jobs had applied meanwhile, as its diff shows, in": sorted(
            unclear
        ),
    }
    return tuple(f"{kind}: {name_some(names, 20)}." for kind, names in kinds.items() if names)
