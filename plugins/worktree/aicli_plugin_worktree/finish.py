"""Record what a job made, and free its worktree once none of that can be lost."""

from aicli_core.api import Host, Job, Update
from aicli_plugin_worktree.family import Family
from aicli_plugin_worktree.git import name_some
from aicli_plugin_worktree.relations import worktrees_folder


def record(job: Job, host: Host) -> Update | None:
    """Take the result of the latest attempt, unless that has been done."""
    if (family := Family.of(job, host)) is None:
        return None
    work = family.work(job.pid)
    if work.result and work.attempts == len(job.attempts):
        return None
    # If this fails, an earlier attempt's result must not pass for the job's.
    work = family.record(family.save(work, result=None), len(job.attempts))
    left_out = {
        "Ignored files": family.tree_view(work).git.ignored(),
        "Commits that are not checked out": list(work.set_aside),
    }
    warnings = (
        f"{kind} in {work.tree} are not in changes: {name_some(names)}."
        for kind, names in left_out.items()
        if names
    )
    return Update(warnings=tuple(warnings))


def report(job: Job, host: Host) -> Update | None:
    if (family := Family.of(job, host)) is None:
        _remove_unfinished_tree(job, host)
        return None
    recorded = record(job, host) or Update()
    summary = family.snapshots.summary(*family.span(family.work(job.pid)))
    return Update(result={"changes": summary}, warnings=recorded.warnings)


def release(job: Job, host: Host) -> str | None:
    if (family := Family.of(job, host)) is None:
        return None
    with family.lock():
        if (work := family.find(job.pid)) and family.is_pending(work):
            return f"It has unapplied changes. Run `ai-cli apply {job.pid}`, or `discard`."
        if work and work.set_aside:
            return (
                f"{work.tree} has unapplied commits on {name_some(list(work.set_aside))}. "
                f"Fetch what you want from there, then run `ai-cli discard {job.pid}`."
            )
        family.release(job.pid)
    return None


def _remove_unfinished_tree(job: Job, host: Host) -> None:
    """The job failed, was killed or was lost while its worktree was being made."""
    for file in list(worktrees_folder(host).glob(f"*/{job.pid}.json")):
        with (family := Family(file.parent)).lock():
            family.release(job.pid)
