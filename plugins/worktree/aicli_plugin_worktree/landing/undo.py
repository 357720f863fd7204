"""Take a job's changes back out of the folder."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from aicli_core.api import Refused, name_some
from aicli_plugin_worktree.copies.projects import is_project_of, moved_away
from aicli_plugin_worktree.family import Family, Outcome, Work
from aicli_plugin_worktree.in_place.writers import writers
from aicli_plugin_worktree.landing.apply import landed_of
from aicli_plugin_worktree.landing.journal import land, show_in_result
from aicli_plugin_worktree.landing.merge import Conflict, merge_with_folder
from aicli_plugin_worktree.landing.submodules import by_submodule
from aicli_plugin_worktree.snapshots.git import ABSENT, Version
from aicli_plugin_worktree.snapshots.repository import Repository, UntrustedRepository

Edits = dict[str, tuple[Version, Version]]


def undo(family: Family, work: Work, callers: Container[int]) -> dict[str, Any]:
    """Call this in a `turn`. `callers` are the jobs that the call comes from."""
    pid, repository = work.pid, family.repository(work)
    if work.state != "applied" or work.result is None:
        raise Refused(f"Job {pid} is {work.state}, so the folder has nothing of it to undo.")
    if not is_project_of(work, repository):
        raise Refused(moved_away(pid, work.root))
    if others := [job.pid for job in writers(family) if job.pid not in callers]:
        raise Refused(f"Job {others[0]} is writing in {work.root}. Wait for it, or kill it.")
    landed = landed_of(work)
    if landed.branch:
        raise Refused(f"Job {pid} was committed to the branch {landed.branch}. Use git for that.")
    edits = family.snapshots.git.versions(landed.before, landed.after)
    if committed := committed_files(family, work):
        raise Refused(
            f"Nothing was undone: what job {pid} did to {name_some(committed, 20)} has been "
            "committed. Use `git revert`."
        )
    try:
        before, after = merge_with_folder(family, work, landed.after, landed.before)
        show_in_result(family, pid, {}, hold=True)
        land(family, work, before, after, Outcome("unapplied", work.base, work.result, None))
    except Conflict as files:
        raise Refused(
            f"Nothing was undone: what job {pid} changed has been changed again in {files}. "
            f"Undo later jobs first, or edit by hand from `ai-cli diff {pid}`."
        ) from None
    except OSError as error:
        raise Refused(f"Nothing was undone: {error}. Fix that, and undo again.") from None
    reply = {"pid": pid, "state": "unapplied", "undone": family.snapshots.summary(after, before)}
    if staged := _staged(family, repository, edits):
        reply["warnings"] = [
            f"What job {pid} did to {name_some(staged, 20)} is still staged, so your next commit "
            "would have it. `git restore --staged` takes it out."
        ]
    return reply


def committed_files(family: Family, work: Work) -> list[str]:
    """Those in which some of an applied job's changes are committed, by whoever."""
    repository, landed = family.repository(work), landed_of(work)
    edits = family.snapshots.git.versions(landed.before, landed.after)
    found = _committed(family, repository, edits, landed.head)
    return found or _in_submodules(family, repository, edits)


def _committed(family: Family, repository: Repository, edits: Edits, old: str | None) -> list[str]:
    """The files in which the checked-out commit has some of the change, as `old` did not."""
    if (head := repository.git.commit_id("HEAD")) is None or head == old:
        return []
    return _gained(family, repository, edits, old, repository.git.tree_versions(head))


def _staged(family: Family, repository: Repository, edits: Edits) -> list[str]:
    """The files in which an index has some of the change. A submodule has its own."""
    found = []
    with suppress(Refused):  # the undo is done, whatever comes of this
        entries = (entry.split("\t", 1) for entry in repository.git.fields("ls-files", "--stage"))
        index = {path: details[:-2] for details, path in entries}
        found += _gained(family, repository, edits, "HEAD", index)
        for top, names in by_submodule(repository.root, edits).items():
            its = {name: edits[f"{top}/{name}"] for name in names}
            found += (f"{top}/{name}" for name in _staged(family, repository.inner(top), its))
    return found


def _gained(
    family: Family, repository: Repository, edits: Edits, old: str | None, now: dict[str, Version]
) -> list[str]:
    """The files of `now` that have some of the change, and differ from the commit `old`."""
    git, snapshots = repository.git, family.snapshots.reading(repository.git_dir / "objects")
    then = git.tree_versions(commit) if (commit := git.commit_id(old)) else {}
    if not (paths := {path for path in edits if now.get(path) != then.get(path)}):
        return []
    before, after = (snapshots.tree_of({p: edits[p][side] for p in paths}) for side in (0, 1))
    present = snapshots.tree_of({path: now.get(path, ABSENT) for path in paths})
    merged, conflicts = snapshots.merge(after, present, before)
    return sorted({*conflicts, *snapshots.changed(present, merged)})


def _in_submodules(family: Family, repository: Repository, edits: Edits) -> list[str]:
    """The files that a submodule's commit has just as the change left them."""
    root, found = repository.root, []
    folders = {parent for path in edits for parent in Path(path).parents[:-1]}
    for folder in (it for it in folders if os.path.lexists(root / it / ".git")):
        with suppress(Refused):
            inner = UntrustedRepository(root / folder, family.folder).git.tree_versions("HEAD")
            own = ((p, Path(p).relative_to(folder)) for p in edits if folder in Path(p).parents)
            found += [p for p, name in own if inner.get(name.as_posix(), ABSENT) == edits[p][1]]
    return sorted(found)
