"""What can be done with a finished job's changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aicli_core.api import Client, JobRef, Refused, Update
from aicli_plugin_worktree.copies.copy import up_to_date
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.landing.merge import merge_into_folder, settle
from aicli_plugin_worktree.lifecycle import doubt_about, warnings_about
from aicli_plugin_worktree.relations import NAME
from aicli_plugin_worktree.snapshots.git import name_some


def diff(client: Client, ref: JobRef, *options: str, refresh: bool = True) -> tuple[Work, bytes]:
    """Without `refresh` it is the diff that was last given, so that its pages fit together."""
    family, pid = _find(client, ref, exact=False)
    with family.lock():
        work = family.work(pid)
        work = up_to_date(family, work) if refresh else work
    base, result, *_ = family.changes(work)
    return work, family.snapshots.diff(base, result, *options)


def apply(client: Client, ref: JobRef, force: bool) -> dict[str, Any]:
    with _deciding(client, ref) as (family, work):
        if work.state == "discarded":
            raise Refused(f"Job {work.pid} was discarded. `ai-cli diff` shows it until cleanup.")
        for earlier, _ in family.ancestors(work):
            up_to_date(family, earlier)
        work = up_to_date(family, work)
        changes, is_done = family.changes(work), work.state == "applied"
        if force and work.files:
            base = changes.result if is_done else changes.base
            if base != work.files:
                changes, is_done = changes._replace(base=base, result=work.files), False
        elif not is_done and (doubt := doubt_about(work)):
            raise Refused(_about_doubt(work, doubt))
        summary = family.snapshots.summary(changes.base, changes.result)
        reply = {"pid": work.pid, "state": "applied", "changes": summary}
        if is_done:
            reply["message"] = "It was applied before. Nothing was changed."
        elif changes.base != changes.result or family.is_pending(work):
            merge_into_folder(family, work, changes)
        else:
            family.save(work, state="applied", base=changes.base, result=changes.result)
        if force:
            family.save(family.work(work.pid), held_back=())
        if warnings := warnings_about(family.work(work.pid), changes):
            reply["warnings"] = list(warnings)
        _show_in_result(family, work.pid, summary)
    return reply


def _about_doubt(work: Work, doubt: str) -> str:
    message = (
        f"Nothing was applied: {doubt}. Look at `ai-cli diff {work.pid}`, and put right what is "
        f"wrong in {work.tree}. `ai-cli apply {work.pid} --force` (over MCP, `force`) then takes "
        "the files as they are there"
    )
    also = f", with what was held back in {name_some(work.held_back, 20)}" if work.held_back else ""
    return f"{message}{also}."


def discard(client: Client, ref: JobRef) -> dict[str, Any]:
    with _deciding(client, ref) as (family, work):
        if work.state == "applied" or work.taken_over:
            work = up_to_date(family, work)
        extras = work.set_aside + work.left_out
        if work.state == "applied" and not (extras or work.edited_late):
            raise Refused(f"Job {work.pid} was applied. Undo its changes in the folder, with git.")
        state = "applied" if work.state == "applied" else "discarded"
        reply: dict[str, Any] = {"pid": work.pid, "state": state}
        if work.state == "unapplied" and (earlier := [n for n in extras if n in work.taken_over]):
            family.save(work, state=state)
            reply["warnings"] = [
                f"{work.tree} stays, as it has the only copy of an earlier job's "
                f"{name_some(earlier)}. Take what you want from there, then discard again."
            ]
        else:
            family.remove_tree(work, state=state, result=work.result or work.base)
    return reply


def _find(client: Client, ref: JobRef, *, exact: bool) -> tuple[Family, int]:
    job = client.find(ref, exact=exact)
    if job.ended is None:
        raise Refused(f"Job {job.pid} is still {job.status}. Wait for it, or kill it.")
    if (family := Family.of(job, client.host)) is None:
        why = "it never started" if job.notes.get(NAME) else "it was run without worktree"
        raise Refused(f"Job {job.pid} has no worktree: {why}.")
    return family, job.pid


@contextmanager
def _deciding(client: Client, ref: JobRef) -> Iterator[tuple[Family, Work]]:
    """Hold the lock while a job's state changes, then show the new states in the results."""
    family, pid = _find(client, ref, exact=True)
    with family.lock():
        for member in family.members():  # an earlier apply may have been killed
            settle(family, member)
        yield family, family.work(pid)
        for member in family.members():
            if member.state != "unapplied":
                _show_in_result(family, member.pid, {"state": member.state})


def _show_in_result(family: Family, pid: int, fields: dict[str, Any]) -> None:
    host = family.host
    with host.transaction():
        if (job := host.job(pid)) and job.ended:
            summary = job.result.get("changes", {}) | fields
            host.update(pid, NAME, Update(result={"changes": summary}))
