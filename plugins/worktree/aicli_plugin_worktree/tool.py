"""The `changes` operation, for MCP, the CLI and Python."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from aicli_core.api import Arg, Client, JobRef, Refused, operation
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
    with family.lock():
        work = family.work(work.pid)
        return _apply(family, work) if action == "apply" else _discard(family, work)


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
    from aicli_plugin_worktree.merging import merge_into_folder

    if work.state == "discarded":
        raise Refused(f"Job {work.pid} was discarded. `ai-cli diff` shows it until cleanup.")
    base, result = family.span(work)
    reply = {"pid": work.pid, "state": "applied", "changes": family.snapshots.summary(base, result)}
    if work.state != "unapplied":
        return reply | {"message": "It was applied before. Nothing was changed."}
    if base != result:
        merge_into_folder(family, work)
        for earlier in family.ancestors(work):
            family.save(earlier, state="applied")
    family.save(work, state="applied", base=base, result=result)
    return reply


def _discard(family: "Family", work: "Work") -> dict[str, Any]:
    if work.state == "applied" and not work.set_aside:
        raise Refused(f"Job {work.pid} was applied. Undo its changes in the folder, with git.")
    state = "applied" if work.state == "applied" else "discarded"
    family.remove_tree(work, state=state, result=work.result or work.base)
    return {"pid": work.pid, "state": state}
