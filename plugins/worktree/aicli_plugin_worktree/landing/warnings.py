"""What the user should know of a job's changes before taking them."""

from collections.abc import Sequence

from aicli_core.api import name_some
from aicli_plugin_worktree.check_output import about_output
from aicli_plugin_worktree.family import Changes, Work


def warnings_about(work: Work, changes: Changes) -> tuple[str, ...]:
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
    if work.state == "unapplied" and (doubt := doubt_about(work)):
        warnings.append(f"`apply` will refuse, since {doubt}.")
    if changes.discarded and changes.base != changes.result:
        warnings.append(f"Job {changes.discarded} was discarded, so its changes are left out.")
    return (*warnings, *about_output(work))


def doubt_about(work: Work) -> str | None:
    """Why the job's changes cannot be applied without the user's say."""
    files = name_some(work.disputed, 20)
    if work.unfinished:
        conflicts = f", with conflicts in {files}" if files else ""
        return f"the job stopped in the middle of a git {work.unfinished}{conflicts}"
    if files:
        return f"the job's edits cannot be separated from what git commands did to {files}"
    return None
