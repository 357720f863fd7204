"""`diff`, `apply` and `discard`, for a job or for all the jobs of a batch."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from aicli_core.api import Batch, Client, Job, JobRef, Refused, Update, name_some, one_line
from aicli_plugin_worktree.family import Family
from aicli_plugin_worktree.landing import actions
from aicli_plugin_worktree.landing.apply import How
from aicli_plugin_worktree.relations import NAME


def diff(
    client: Client, ref: JobRef, *options: str, refresh: bool = True
) -> tuple[int, str, bytes]:
    """Of a batch, each job's under a line that names it. `git apply` skips such lines."""
    if (batch := client.find_batch(ref)) is None:
        return actions.diff(client, ref, *options, refresh=refresh)
    states, parts = set(), []
    for job in _jobs(client, batch):
        if _state(client, job) is not None:
            _, state, patch = actions.diff(client, job.pid, *options, refresh=refresh)
            which = filter(None, [job.target.name if batch.rivals else None, job.item, job.status])
            title = f"# Job {job.pid} ({one_line(', '.join(which))})\n"
            states.add(state)
            parts += [title.encode(), patch] if patch else []
    return batch.pid, "mixed" if len(states) > 1 else min(states, default="none"), b"".join(parts)


def apply(client: Client, refs: Sequence[JobRef], how: How, *, resolve: bool) -> Any:
    """The replies for a batch's jobs have `batch`, and the first says what was left out."""
    chosen, batch_of, warnings = list[JobRef](), dict[int, int](), list[str]()
    for ref in refs:
        if (batch := client.find_batch(ref, exact=True)) is None:
            chosen.append(ref)
            continue
        pids, left_out = _completed(client, ref, batch)
        chosen += pids
        batch_of |= dict.fromkeys(pids, batch.pid)
        warnings += [f"Left out of {ref}: {left_out}."] if left_out else []
    if resolve:
        return actions.resolve(client, chosen, how) | ({"warnings": warnings} if warnings else {})
    replies = actions.apply(client, chosen, how)
    for reply, given in zip(replies, dict.fromkeys(chosen), strict=False):
        if isinstance(given, int) and given in batch_of:
            reply["batch"] = batch_of[given]
    if warnings:
        replies[0]["warnings"] = [*warnings, *replies[0].get("warnings", ())]
    return replies


def _completed(client: Client, ref: JobRef, batch: Batch) -> tuple[list[int], str]:
    """The jobs to apply, and the others in words."""
    jobs = _jobs(client, batch)
    if batch.rivals:
        choices = name_some([f"{job.pid} ({job.target.name})" for job in jobs], 20)
        raise Refused(f"The jobs of {ref} are rivals. Apply one of them: {choices}.")
    pids, others = [], Counter[str]()
    for job in jobs:
        state = _state(client, job)
        if job.status != "completed" or state == "discarded":
            others[state if state == "discarded" else job.status] += 1
        elif state:
            pids.append(job.pid)
    left_out = ", ".join(f"{count} {why}" for why, count in others.items())
    if not pids:
        found = f" It has {left_out}." if left_out else ""
        raise Refused(f"No job of {ref} has completed with changes to apply.{found}")
    return pids, left_out


def discard(client: Client, ref: JobRef) -> dict[str, Any] | list[dict[str, Any]]:
    """Of a batch, all that is not applied, with what its retries went on from."""
    if (batch := client.find_batch(ref, exact=True)) is None:
        return actions.discard(client, ref)
    if not client.await_jobs(pids := client.host.batch_pids(batch.pid, superseded=True), 0):
        raise Refused(f"Batch {ref} has not ended. Wait for it, or kill it.")
    replies = []
    for job in reversed(client.host.jobs(pids)):
        if (state := _state(client, job)) == "unapplied":
            replies.append(actions.discard(client, job.pid))
        elif state is None and job.error:
            client.host.update(job.pid, NAME, Update(settled=True))
    return replies[::-1]


def _jobs(client: Client, batch: Batch) -> list[Job]:
    jobs = client.host.jobs(client.host.batch_pids(batch.pid))
    return sorted(jobs, key=lambda job: job.first or job.pid)


def _state(client: Client, job: Job) -> str | None:
    """Of its changes. None if it has no record of any."""
    family = Family.of(job, client.host)
    work = family.find(job.pid) if family else None
    return work.state if work else None
