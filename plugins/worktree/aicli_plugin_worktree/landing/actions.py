"""What can be done with a job's changes."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from aicli_core.api import Client, Job, JobRef, Refused, name_some, replace_file
from aicli_plugin_worktree.copies.copy import Copy, index_of, up_to_date
from aicli_plugin_worktree.copies.spares import keep_as_spare
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.in_place import tracking
from aicli_plugin_worktree.in_place.writers import writers
from aicli_plugin_worktree.landing import apply as applying
from aicli_plugin_worktree.landing import queue
from aicli_plugin_worktree.landing import undo as undoing
from aicli_plugin_worktree.landing.apply import How
from aicli_plugin_worktree.landing.follow_ups import uncommitted_before
from aicli_plugin_worktree.landing.journal import settle, show_in_result, turn
from aicli_plugin_worktree.landing.messages import with_commits
from aicli_plugin_worktree.relations import checkout_written_by, has_copy


def diff(
    client: Client, ref: JobRef, *options: str, refresh: bool = True
) -> tuple[int, str, bytes]:
    """A job's pid, the state of its changes, and their diff.

    Without `refresh` it is the diff that was last given, so that its pages fit together.
    """
    job = client.find(ref)
    if job.ended is None and Family.of(job, client.host) is None and checkout_written_by(job):
        return job.pid, job.status, b""
    family = _family_of(client, job)
    last_given = family.folder / f"{job.pid}.diffed"
    with family.lock():
        if refresh or not last_given.exists():
            replace_file(last_given, json.dumps(_look(family, job.pid)).encode())
        state, base, result = json.loads(last_given.read_bytes())
    return job.pid, state, family.snapshots.diff(base, result, *options)


def _look(family: Family, pid: int) -> tuple[str, str, str]:
    job, work = family.host.job(pid), family.work(pid)
    if job is None or job.ended or work.result:
        work = up_to_date(family, work)
        return work.state, *family.changes(work)[:2]
    if work.in_place:
        work, _ = tracking.look(family, work)
    else:
        with family.snapshots.scratch() as scratch:
            shutil.copy2(index_of(work), scratch / "index")
            work = Copy(family, work, scratch / "index").look()
    return "running", *family.changes(work)[:2]


def apply(client: Client, refs: Sequence[JobRef], how: How) -> list[dict[str, Any]]:
    """In order, stopping at the first that cannot be applied."""
    pids, replies = _checked(client, refs, how), list[dict[str, Any]]()
    for at, pid in enumerate(pids):
        try:
            with _deciding(client, pid) as (family, work):
                replies.append(applying.apply(family, work, how))
        except Refused as error:
            done = f"Job {_listed(pids[:at])} went through. Then: " if at else ""
            rest = f" Not tried: job {_listed(pids[at + 1 :])}." if pids[at + 1 :] else ""
            raise Refused(f"{done}{error}{rest}") from None
    return replies


def _checked(client: Client, refs: Sequence[JobRef], how: How) -> list[int]:
    """The jobs' pids. What would stop one of them is found before the first is applied."""
    _require_whole(client, refs, how)
    pids = list(dict.fromkeys(_as_it_landed(client, ref) for ref in refs))
    for pid in pids[1:]:
        with _deciding(client, pid) as (family, work):
            applying.intent_of(family, work, how)
    return pids


def _require_whole(client: Client, refs: Sequence[JobRef], how: How) -> None:
    """A commit of a follow-up alone would lack the work that it builds on."""
    if how.force or not how.makes_commits:
        return
    jobs = [client.find(ref, exact=True) for ref in refs]
    given = {job.pid for job in jobs}
    for job in (job for job in jobs if job.previous):
        with _deciding(client, job.pid):
            earlier = uncommitted_before(job, client.host, how)
        if left := [pid for pid in earlier if pid not in given]:
            raise Refused(
                f"Nothing was applied: job {job.pid} follows up job {_listed(left)}, whose changes "
                f"are in the folder and not committed. Apply them together, as "
                f"`{' '.join(map(str, (*earlier, job.pid)))}`, or add --force (over MCP, `force`) "
                "to commit this one alone."
            )


def resolve(client: Client, refs: Sequence[JobRef], how: How) -> dict[str, Any]:
    """Start a job for each that is still to be applied. Each waits for the one before it."""
    _require_whole(client, refs, how)
    waiting, pids = [], list[int]()
    for pid in dict.fromkeys(_as_it_landed(client, ref) for ref in refs):
        with _deciding(client, pid) as (family, work):
            work, changes, is_written = applying.intent_of(family, work, how)
            if is_written and how.makes_commits:
                applying.apply(family, work, how)
            elif not is_written:
                with_commits(family, work, changes)  # a step may take its copy over
                waiting.append(pid)
    for pid in waiting:  # now that those which were applied before are committed
        with _deciding(client, pid) as (family, work):
            queue.foresee_commit(family, work, family.changes(work), how)
    for pid in waiting:
        try:
            pids.append(
                queue.enqueue(client, client.find(pid), how, pids, is_last=pid == waiting[-1])
            )
        except Refused as error:
            started = f" Job {_listed(pids)} will merge those before it." if pids else ""
            raise Refused(f"Job {pid} cannot be merged: {error}{started}") from None
    return {"pids": pids}


def _as_it_landed(client: Client, ref: JobRef) -> int:
    """A job that a merge queue applied is undone, and applied again, in its merged form."""
    job = client.find(ref, exact=True)
    work = _family_of(client, job).find(job.pid) if job.ended else None
    if work and work.merged_as and (step := client.host.job(work.merged_as)):
        merged = _family_of(client, step).find(step.pid)
        if merged and merged.state == work.state:
            return step.pid
    return job.pid


def _listed(pids: list[int]) -> str:
    return name_some([str(pid) for pid in pids], 20)


def undo(client: Client, ref: JobRef) -> dict[str, Any]:
    inside = client.inside and client.host.job(client.inside.pid)
    job = client.find(ref, exact=True)
    for writer in writers(_family_of(client, job)):
        client.find(writer.pid)  # which ends one that is lost
    with _deciding(client, _as_it_landed(client, ref)) as (family, work):
        earlier = uncommitted_before(job, client.host, How())
        reply = undoing.undo(family, work, (inside.pid, *inside.ancestors) if inside else ())
    if earlier:
        reply.setdefault("warnings", []).append(
            f"It follows up job {_listed(earlier)}, whose changes are still in the folder. "
            f"`ai-cli undo {earlier[-1]}` goes on from here."
        )
    return reply


def discard(client: Client, ref: JobRef) -> dict[str, Any]:
    with _deciding(client, ref) as (family, work):
        if work.state == "applied" or work.taken_over:
            work = up_to_date(family, work)
        extras = work.set_aside + work.left_out
        if work.state == "applied" and not (extras or work.edited_late):
            raise Refused(
                f"Job {work.pid} was applied. Take it back with `ai-cli undo {work.pid}`."
            )
        state = "applied" if work.state == "applied" else "discarded"
        reply: dict[str, Any] = {"pid": work.pid, "state": state}
        if work.state == "unapplied" and (earlier := [n for n in extras if n in work.taken_over]):
            family.save(work, state=state)
            reply["warnings"] = [
                f"{work.tree} stays, as it has the only copy of an earlier job's "
                f"{name_some(earlier)}. Take what you want from there, then discard again."
            ]
        else:
            keep_as_spare(family, work)
            family.remove_tree(work, state=state, result=work.result or work.base)
    return reply


def _family_of(client: Client, job: Job) -> Family:
    if family := Family.of(job, client.host):
        return family
    if job.request.access == "read-only" and not has_copy(job):
        why = "it is read-only"
    elif not (job.attempts and job.ended):
        why = "it never started" if job.ended else "it has not started"
    else:
        why = "it ran outside git, or no snapshot could be taken"
    raise Refused(f"Job {job.pid} has no changes: {why}.")


@contextmanager
def _deciding(client: Client, ref: JobRef) -> Iterator[tuple[Family, Work]]:
    """Hold the lock while a job's state changes, then show the new states in the results."""
    job = client.find(ref, exact=True)
    if job.ended is None:
        raise Refused(f"Job {job.pid} is still {job.status}. Wait for it, or kill it.")
    with turn(family := _family_of(client, job)):
        for member in family.members():  # an old version's apply may have been killed
            settle(family, member)
        yield family, family.work(job.pid)
        for member in family.members():
            if member.state != "unapplied":
                show_in_result(family, member.pid, {"state": member.state})
                queue.drop_failed_step(family, member)
