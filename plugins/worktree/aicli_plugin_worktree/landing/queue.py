"""`apply --resolve`: a merge queue, in which each step is a job of its own.

Such a job gets a copy of the folder as it is by then, with the original job's changes merged in. It
continues that job's session with that job's checks, and its agent runs only if something conflicts
or fails. Its changes are applied when it completes.
"""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from aicli_core.api import Host, Job, Quote, Refused, Step, Update, name_some
from aicli_plugin_worktree.copies.copy import Copy
from aicli_plugin_worktree.family import Applying, Changes, Family, Resolving, Work, remove_folder
from aicli_plugin_worktree.landing import files
from aicli_plugin_worktree.landing.apply import How, about_own_edits, intent_of
from aicli_plugin_worktree.landing.commits import Committer
from aicli_plugin_worktree.landing.journal import show_in_result
from aicli_plugin_worktree.landing.merge import Conflict, rough_merge
from aicli_plugin_worktree.landing.messages import with_commits
from aicli_plugin_worktree.relations import BASE, NAME, RESOLVES

if TYPE_CHECKING:
    from aicli_core.api import Client

PROMPT = (
    "Other work has landed since you made your changes as job {pid}. Your folder now has that "
    "work, with your changes merged into it. Resolve any conflicts so that both do what they were "
    "meant to, and leave no conflict markers. Change nothing else, and do not commit."
)


class Ticket(Struct, frozen=True):
    """The job to merge, and how to apply it."""

    pid: int
    how: How

    @staticmethod
    def of(job: Job, host: Host) -> "Ticket | None":
        """A follow-up that inherits the option has its own prompt, and is an ordinary job."""
        if RESOLVES not in job.request.options:
            return None
        ticket = msgspec.convert(job.request.options[RESOLVES], Ticket)
        return ticket if host.prompt(job) == PROMPT.format(pid=ticket.pid) else None


class Original(NamedTuple):
    family: Family
    work: Work
    changes: Changes


def foresee_commit(family: Family, work: Work, changes: Changes, how: How) -> None:
    """Raise Refused now for what would stop a step's commit after its agent and checks had run."""
    if not how.makes_commits:
        return
    old, new = changes[:2] if how.branch else rough_merge(family, work, *changes[:2])
    try:
        with family.snapshots.scratch() as scratch:
            committer = Committer(family, family.repository(work), how.branch, work.head, scratch)
            committer.plan(old, new, old, (), "")
    except Conflict as conflict:  # one with committed work is for the agent to resolve
        mine = sorted(family.snapshots.changed(old, new).keys() & conflict.paths)
        if mine and not how.branch:
            raise Refused(f"Nothing was merged: {about_own_edits(work, mine)}") from None
    except Refused as error:
        raise Refused(f"Nothing was merged for job {work.pid}: {error}") from None


def drop_failed_step(family: Family, work: Work) -> None:
    """Discard the last attempt to merge a job, unless a follow-up builds on it. Hold the lock.

    Its copy stays until `cleanup`, which still keeps it for any edits made there by hand.
    """
    job = family.host.job(work.last_step) if work.last_step else None
    if not (job and job.error and (theirs := Family.of(job, family.host))):
        return
    step = theirs.find(job.pid)
    is_built_on = any(member.parent == job.pid for member in theirs.members())
    if step and step.state == "unapplied" and not (is_built_on or step.applying):
        theirs.save(step, state="discarded", result=step.result or step.base)
        show_in_result(theirs, job.pid, {"state": "discarded"})


def enqueue(client: "Client", job: Job, how: How, earlier: list[int], *, is_last: bool) -> int:
    request, target = job.request, job.target
    # The answer is not the task's, so the task's schema does not hold for it.
    options = {k: v for k, v in request.options.items() if k != BASE and v != job.output_schema}
    options |= {NAME: True, RESOLVES: msgspec.to_builtins(Ticket(job.pid, how))}
    session = job.session_id if client.host.session(job.session_id) else None
    return client.run(
        PROMPT.format(pid=job.pid),
        work_folder=request.folder,
        model=None if session else target.name or target.agent,
        session_id=session,
        access=request.access,
        name=f"merge-{job.pid}",
        timeout=request.timeout,
        after=earlier[-1:],
        item=job.item,
        step=Step(earlier[0] if earlier else None, is_last),
        **options,
    )["pid"]


def begin_step(step: Job, ticket: Ticket, host: Host) -> Original:
    """Call this in a `turn`. A job that has been applied since has no changes left."""
    if not ((job := host.job(ticket.pid)) and (family := Family.of(job, host))):
        raise Refused(f"Job {ticket.pid} is gone, so there is nothing to merge.")
    work, changes, is_written = intent_of(family, family.work(job.pid), ticket.how)
    changes = changes._replace(base=changes.result) if is_written else changes
    foresee_commit(family, work, changes, ticket.how)
    drop_failed_step(family, work)
    work = family.save(work, last_step=step.pid)
    return Original(family, with_commits(family, work, changes), changes)


def merge_into_copy(family: Family, work: Work, original: Original) -> Update:
    """The merge counts as the new job's own edits, conflict markers and all."""
    snapshots, (base, result, _) = family.snapshots, original.changes
    commits, theirs = original.work.commits, original.family.snapshots
    if theirs.git_dir != snapshots.git_dir:
        theirs.send(snapshots, base, result, *(theirs.tree_of(it.files) for it in commits))
    merged, conflicts = snapshots.merge(base, work.base, result)
    tree, (before, after) = Path(work.tree), snapshots.narrowed(work.base, merged)
    applying = Applying(".ai-cli-merge", before, after, [])
    try:
        files.write(snapshots, tree, applying, original.work.modes or work.base_modes)
    except OSError as error:
        raise Refused(f"Job {original.work.pid} could not be merged: {error}.") from None
    finally:
        remove_folder(tree / applying.stage)
    files.withdraw_permissions(tree, original.work)
    view = Copy(family, work).view  # a file that the job added counts, even if git ignores it
    view.capture(
        [*view.paths(), *snapshots.changed(before, after)],
        work.filled.checked_out if work.filled else 0,
    )
    if base != result:
        resolving = Resolving(original.work.pid, base, result, tuple(conflicts))
        family.save(replace(work, resolves=resolving, commits=commits))
    if not conflicts:
        return Update(skip_agent=True)
    text = (
        f"{name_some(conflicts, 200)}\nAfter <<<<<<< comes the other work, after ======= yours. "
        "A file with no markers is binary, or one side deleted it or put a folder there."
    )
    return Update(quotes=(Quote("the files that conflict", text),))
