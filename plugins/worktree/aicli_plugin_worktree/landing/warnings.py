"""What the user should know of a job's changes before taking them."""

from collections.abc import Sequence

from aicli_core.api import name_some
from aicli_plugin_worktree.check_output import about_output
from aicli_plugin_worktree.family import Changes, Family, Work


def warnings_about(family: Family, work: Work, changes: Changes) -> tuple[str, ...]:
    """Where a job's changes differ from what is in its worktree, or may surprise."""
    kinds: dict[str, Sequence[str]] = {
        f"Ignored files and submodules in {work.tree} are not in changes": work.left_out,
        f"Commits that are not checked out in {work.tree} are not in changes": work.set_aside,
        f"Edits made in {work.tree} since it was applied are not in changes": work.edited_late,
        "What git commands did to the work that the job started with was held back "
        "(`apply --force` takes it) in": work.held_back,
        "The changes undo your unpushed commits in": work.reverted,
        "The changes undo all your uncommitted edits in": work.undone,
    }
    warnings = [f"{kind}: {name_some(names, 20)}." for kind, names in kinds.items() if names]
    if work.state == "unapplied" and (doubt := doubt_about(family, work, changes)):
        warnings.append(f"`apply` will refuse, since {doubt}.")
    if switched := about_switched(family, work, changes):
        warnings.append(f"Job {work.pid} {switched}.")
    if changes.discarded and changes.base != changes.result:
        warnings.append(f"Job {changes.discarded} was discarded, so its changes are left out.")
    return (*warnings, *about_output(work))


def about_switched(family: Family, work: Work, changes: Changes) -> str | None:
    """A submodule's update arrives as edits, and a commit of those would pass it off as new."""
    switched = {top: to for it in family.included(work)[::-1] for top, to in it.switched.items()}
    changed = family.snapshots.changed(changes.base, changes.result) if switched else ()
    found = [top for top in switched if any(path.startswith(top) for path in changed)]
    if not found:
        return None
    moves = name_some([f"{top.rstrip('/')} to {switched[top]}" for top in found], 20)
    return (
        f"moved the submodule {moves}, and apply brings only the files. After a plain apply, run "
        "`git fetch` and `git reset COMMIT` in the submodule, and then commit"
    )


def doubt_about(family: Family, work: Work, changes: Changes) -> str | None:
    """Why the job's changes cannot be applied without the user's say."""
    files = name_some(work.disputed, 20)
    if work.unfinished:
        conflicts = f", with conflicts in {files}" if files else ""
        return f"the job stopped in the middle of a git {work.unfinished}{conflicts}"
    if files:
        return f"the job's edits cannot be separated from what git commands did to {files}"
    if unseen := name_some(_unseen_by_checks(family, work, changes), 20):
        return (
            f"the job used git to remove an earlier job's changes to {unseen}, so what was checked "
            "is not what would be applied"
        )
    return None


def _unseen_by_checks(family: Family, work: Work, changes: Changes) -> list[str]:
    """Where an earlier job's work was put back, in a line of jobs that is held to a check."""
    if not (work.held_back and work.inherited):
        return []
    jobs = family.host.jobs(it.pid for it in family.included(work))
    if all(job.passed_check is None for job in jobs):
        return []
    return sorted(family.snapshots.changed(changes.base, work.inherited).keys() & work.held_back)
