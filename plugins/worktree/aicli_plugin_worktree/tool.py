"""The `changes` operation, for MCP, the CLI and Python."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from aicli_core.api import Arg, Client, Host, JobRef, Refused, Update, operation
from aicli_plugin_worktree.relations import NAME

if TYPE_CHECKING:
    from aicli_plugin_worktree.family import Family, Work

Action = Literal["diff", "apply", "discard"]


@operation("changes", destructive=True)
def changes(
    client: Client,
    pid: Annotated[JobRef, Arg(positional=True)],
    action: Annotated[Action, Arg("Default diff.")] = "diff",
    offset: Annotated[int, Arg("The last nextOffset.")] = 0,
) -> dict[str, Any]:
    """Show a worktree job's diff, apply it to the folder (all or nothing), or discard it."""
    if action not in ("diff", "apply", "discard"):
        raise Refused(f"Unknown action {action!r}. Use diff, apply or discard.")
    if offset < 0:
        raise Refused("offset cannot be negative. Use a reply's nextOffset.")
    if action == "diff":
        family, work = _find(client, pid, exact=False)
        diff = family.snapshots.diff(*family.span(work)).decode(errors="replace")
        text, next_offset = client.page(diff, offset)
        more = {} if next_offset is None else {"nextOffset": next_offset}
        return {"pid": work.pid, "state": work.state, "diff": text, **more}

    client.require_full_access(f"{action} changes")
    family, work = _find(client, pid, exact=True)
    from aicli_plugin_worktree.merging import settle

    with family.lock():
        for member in family.members():  # an earlier apply may have been killed
            settle(family, member)
        work = family.work(work.pid)
        reply = _apply(family, work) if action == "apply" else _discard(family, work)
        _show_states_in_results(family, client.host)
    return reply


def patch(client: Client, pid: JobRef) -> bytes:
    """The changes exactly, binary files included, as `git apply` reads them."""
    family, work = _find(client, pid, exact=False)
    return family.snapshots.diff(*family.span(work), "--binary")


def _find(client: Client, ref: JobRef, *, exact: bool) -> tuple["Family", "Work"]:
    from aicli_plugin_worktree.family import Family

    job = client.find(ref, exact=exact)
    if job.ended is None:
        raise Refused(f"Job {job.pid} is still {job.status}. Wait for it, or kill it.")
    if (family := Family.of(job, client.host)) is None:
        why = "it never started" if job.notes.get(NAME) else "it was run without worktree"
        raise Refused(f"Job {job.pid} has no worktree: {why}.")
    return family, family.work(job.pid)


def _apply(family: "Family", work: "Work") -> dict[str, Any]:
    from aicli_plugin_worktree.finish import not_in_changes
    from aicli_plugin_worktree.merging import merge_into_folder

    if work.state == "discarded":
        raise Refused(f"Job {work.pid} was discarded. `ai-cli diff` shows it until cleanup.")
    base, result = family.span(work)
    work = family.work(work.pid)  # `span` takes the result of a job that ended without one
    reply = {"pid": work.pid, "state": "applied", "changes": family.snapshots.summary(base, result)}
    if warnings := not_in_changes(work):
        reply["warnings"] = list(warnings)
    if work.state == "applied":
        reply["message"] = "It was applied before. Nothing was changed."
    elif base == result:
        family.save(work, state="applied", base=base)
    else:
        merge_into_folder(family, work)
    return reply


def _discard(family: "Family", work: "Work") -> dict[str, Any]:
    if work.state == "applied" and not (work.set_aside or work.left_out):
        raise Refused(f"Job {work.pid} was applied. Undo its changes in the folder, with git.")
    state = "applied" if work.state == "applied" else "discarded"
    family.remove_tree(work, state=state, result=work.result or work.base)
    return {"pid": work.pid, "state": state}


def _show_states_in_results(family: "Family", host: Host) -> None:
    for work in family.members():
        with host.transaction():
            job = host.job(work.pid)
            if job and job.ended and work.state != "unapplied":
                summary = job.result.get("changes", {}) | {"state": work.state}
                host.update(work.pid, NAME, Update(result={"changes": summary}))
