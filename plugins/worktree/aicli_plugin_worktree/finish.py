"""Record what a job made, and free its worktree once none of that can be lost."""

from aicli_core.api import Host, Job, Update
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.git import name_some
from aicli_plugin_worktree.relations import worktrees_folder


def record(job: Job, host: Host) -> None:
    """Take the result of the latest attempt, unless that has been done."""
    if family := Family.of(job, host):
        work = family.work(job.pid)
        if work.result is None or work.attempts != len(job.attempts):
            # If this fails, an earlier attempt's result must not pass for the job's.
            family.record(family.save(work, result=None), len(job.attempts))


def report(job: Job, host: Host) -> Update | None:
    if (family := Family.of(job, host)) is None:
        _remove_unfinished_tree(job, host)
        return None
    record(job, host)
    work = family.work(job.pid)
    summary = family.snapshots.summary(*family.span(work))
    return Update(result={"changes": summary}, warnings=not_in_changes(work))


def not_in_changes(work: Work) -> tuple[str, ...]:
    kinds = {
        "Ignored files and submodules": work.left_out,
        "Commits that are not checked out": work.set_aside,
    }
    return tuple(
        f"{kind} in {work.tree} are not in changes: {name_some(names, 20)}."
        for kind, names in kinds.items()
        if names
    )


def release(job: Job, host: Host) -> str | None:
    if (family := Family.of(job, host)) is None:
        return None
    with family.lock():
        if (work := family.find(job.pid)) and (reason := _reason_to_keep(family, work)):
            return reason
        family.release(job.pid)
    return None


def _reason_to_keep(family: Family, work: Work) -> str | None:
    if work.applying or family.is_pending(work):
        return f"It has unapplied changes. Run `ai-cli apply {work.pid}`, or `discard`."
    if work.set_aside:
        found = f"unapplied commits on {name_some(work.set_aside)}"
    elif work.sole_work:
        found = f"files that apply leaves out: {name_some(work.sole_work)}"
    else:
        return None
    return (
        f"{work.tree} has {found}. "
        f"Take what you want from there, then run `ai-cli discard {work.pid}`."
    )


def _remove_unfinished_tree(job: Job, host: Host) -> None:
    """The job failed, was killed or was lost while its worktree was being made."""
    for file in list(worktrees_folder(host).glob(f"*/{job.pid}.json")):
        with (family := Family(file.parent)).lock():
            family.release(job.pid)
