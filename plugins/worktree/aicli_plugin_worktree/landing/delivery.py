"""Jobs whose changes are applied as they complete, with nobody looking.

Those are the steps of a merge queue, and jobs that got a copy because the folder was in use.
"""

from msgspec.structs import replace

from aicli_core.api import Failure, Host, Job, Refused, Update, name_some
from aicli_plugin_worktree.copies.start import Start
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.in_place import writers
from aicli_plugin_worktree.landing import queue
from aicli_plugin_worktree.landing.apply import How, apply
from aicli_plugin_worktree.landing.journal import CommitFailed, turn
from aicli_plugin_worktree.landing.queue import Ticket
from aicli_plugin_worktree.relations import (
    earlier_worktree_jobs,
    follows_automatic_job,
    is_automatic,
    session_of,
)
from aicli_plugin_worktree.snapshots.repository import Repository

_NO_ENVIRONMENT = Failure(
    "lost",
    "Its supervisor died, and a commit needs your environment. Nothing was applied: apply again.",
)


def start_in_copy(job: Job, host: Host, repository: Repository, *, crowded: bool) -> Update:
    """`crowded` is for a job that would have run in place, were no other job writing there."""
    start, ticket = Start(job, host, repository), Ticket.of(job, host)
    start.is_automatic = crowded or follows_automatic_job(job, host)
    with turn(checkout := Family(host, repository.key)):  # and no half-applied files are copied
        original = queue.begin_step(job, ticket, host) if ticket else None
        if start.is_automatic:
            writers.enter(checkout, job)
    if not (ticket and original):
        if not start.base or _goes_on_from_copy(job, host):
            start.base = _branch_of_session(job, host, repository)
        update = start.run()
        return replace(update, note=update.note | {"automatic": start.is_automatic})
    start.is_fresh = True
    if ticket.how.branch:
        tips = (f"refs/heads/{ticket.how.branch}", original.work.head, "HEAD")
        start.base = next(filter(None, map(repository.git.commit_id, tips)), None)
    update = start.run()
    family = Family(host, update.note["family"])
    merged = queue.merge_into_copy(family, family.work(job.pid), original)
    return replace(update, quotes=merged.quotes, skip_agent=merged.skip_agent)


def _goes_on_from_copy(job: Job, host: Host) -> bool:
    """A follow-up or a retry inherits `base`, which was only where its first job began."""
    families = ((Family.of(it, host), it.pid) for it in host.previous_jobs(job))
    works = (family.find(pid) for family, pid in families if family)
    return any(work and work.state != "discarded" for work in works)


def _branch_of_session(job: Job, host: Host, repository: Repository) -> str | None:
    """Where a follow-up finds its session's work, if that went to a branch and not the folder."""
    session = session_of(job, host)
    last = host.job(session.pid) if session and not earlier_worktree_jobs(job, host) else None
    work = family.find(last.pid) if last and (family := Family.of(last, host)) else None
    if not (work and work.landed and work.landed.branch and work.root == str(repository.root)):
        return None
    ref = f"refs/heads/{work.landed.branch}"
    tip, head = map(repository.git.commit_id, (ref, "HEAD"))
    is_merged = tip and head and not repository.git.text("rev-list", "-1", tip, f"^{head}")
    return ref if tip and not is_merged else None


def is_delivered(job: Job, host: Host) -> bool:
    return is_automatic(job) or Ticket.of(job, host) is not None


def deliver(job: Job, family: Family) -> Update:
    """Call this in a `turn`, once the job's record has what its copy holds."""
    ticket, work = Ticket.of(job, family.host), family.work(job.pid)
    if ticket and ticket.how.makes_commits and job.takeovers and work.state == "unapplied":
        return Update(verdict=_NO_ENVIRONMENT)
    try:
        _require_original(family, work)
        reply = apply(family, work, replace(ticket.how if ticket else How(), unattended=True))
    except CommitFailed as error:
        advice = f"Put that right and run the queue again, or apply job {job.pid}, which is merged."
        return Update(verdict=Failure("commit", f"{error}\n{advice}"))
    except Refused as error:
        return Update(verdict=Failure("conflict", f"{error} Its changes are kept."))
    finally:
        writers.leave(family, job)
    shown = {key: reply[key] for key in ("commits", "branch") if key in reply}
    warnings = _about_dropped(family, work) if ticket else _about_extras(work)
    return Update(result={"changes": shown}, warnings=warnings)


def _require_original(family: Family, work: Work) -> None:
    if work.state != "unapplied":
        return
    original = family.original_of(work)
    if work.resolves and (original is None or original[1].state != "unapplied"):
        pid = work.resolves.pid
        raise Refused(f"Nothing was applied: job {pid} was applied or discarded meanwhile.")


def _about_extras(work: Work) -> tuple[str, ...]:
    """Its caller expects everything in the folder, not having asked for a copy."""
    extras = [name for name in work.set_aside + work.left_out if name not in work.taken_over]
    text = (
        f"Another job was writing in the folder, so this one ran in a copy, and its "
        f"{name_some(extras)} stayed there. Take what you want, then run "
        f"`ai-cli discard {work.pid}`."
    )
    return (text,) if extras else ()


def _about_dropped(family: Family, work: Work) -> tuple[str, ...]:
    if not (work.resolves and work.result):
        return ()
    changed = family.snapshots.changed(work.base, work.result)
    dropped = [path for path in work.resolves.conflicts if path not in changed]
    text = f"Nothing is left of what job {work.resolves.pid} did to {name_some(dropped, 20)}."
    return (text,) if dropped else ()
