"""The `changes` operation, for MCP, the CLI and Python."""

from typing import Annotated, Any, Literal

from aicli_core.api import Arg, Client, JobRef, Refused, operation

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
    from aicli_plugin_worktree import actions  # every command loads this module, so it stays light

    if action == "diff":
        work, diff = actions.diff(client, pid, refresh=offset == 0)
        text, next_offset = client.page(diff.decode(errors="replace"), offset)
        more = {} if next_offset is None else {"nextOffset": next_offset}
        return {"pid": work.pid, "state": work.state, "diff": text, **more}
    client.require_full_access(f"{action} changes")
    return actions.apply(client, pid) if action == "apply" else actions.discard(client, pid)


def patch(client: Client, pid: JobRef) -> bytes:
    """The changes exactly, binary files included, as `git apply` reads them."""
    from aicli_plugin_worktree import actions

    return actions.diff(client, pid, "--binary")[1]
