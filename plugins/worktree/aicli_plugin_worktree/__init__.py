"""`worktree`: run a job in a private copy of the checkout, then review and apply its changes.

Most jobs and commands involve no worktree, so the code that needs git is imported only for those
that do.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from aicli_core.api import (
    Arg,
    Command,
    Host,
    Job,
    JobRef,
    Operation,
    Option,
    Refused,
    Stage,
    Update,
    hookimpl,
    lazy_hook,
    operation,
    operation_of,
)
from aicli_plugin_worktree.relations import NAME, involves_worktrees, shared_folder_warnings

if TYPE_CHECKING:
    from aicli_core.api import Client

Action = Literal["diff", "apply", "discard"]

release_job = lazy_hook("aicli_plugin_worktree.lifecycle.release_job")
register_commands = lazy_hook("aicli_plugin_worktree.landing.commands.register_commands")
job_controls = lazy_hook("aicli_plugin_worktree.landing.controls.job_controls")


@hookimpl
def run_options() -> list[Option]:
    what = "Work in a private git copy of the folder"
    arg = Arg(f"{what}; see changes.", cli_help=f"{what}; then use diff, apply or discard.")
    return [Option(NAME, bool, arg)]


@hookimpl
def check_run(job: Job, host: Host) -> Update:
    if involves_worktrees(job, host):
        from aicli_plugin_worktree.lifecycle import check

        if update := check(job, host):
            return update
    return Update(warnings=shared_folder_warnings(job, host))


@hookimpl
def prepare_job(job: Job, host: Host) -> Update | None:
    if not involves_worktrees(job, host):
        return None
    from aicli_plugin_worktree.lifecycle import prepare

    return prepare(job, host)


@hookimpl
def wrap_command(command: Command, stage: Stage, job: Job, host: Host) -> None:
    """Changes no command. This is the last moment at which no check has touched the worktree."""
    if job.notes.get(NAME) and command.purpose != "agent" and stage is Stage.ENVIRONMENT:
        from aicli_plugin_worktree.lifecycle import note_ignored_work

        note_ignored_work(job, host, command.purpose)


@hookimpl
def finish_job(job: Job, host: Host) -> Update | None:
    if not job.notes.get(NAME):
        return None
    from aicli_plugin_worktree.lifecycle import finish

    return finish(job, host)


@hookimpl
def register_tools() -> list[Operation]:
    return [operation_of(changes)]


@operation("changes", destructive=True, for_sandboxed=True)
def changes(
    client: "Client",
    pid: Annotated[JobRef, Arg(positional=True)],
    action: Annotated[Action, Arg("Default diff.")] = "diff",
    offset: Annotated[int, Arg("The last nextOffset.")] = 0,
    force: Annotated[bool, Arg("Apply the copy's files as they are.")] = False,
) -> dict[str, Any]:
    """Show a worktree job's diff, apply it to the folder (all or nothing), or discard it."""
    if action not in ("diff", "apply", "discard"):
        raise Refused(f"Unknown action {action!r}. Use diff, apply or discard.")
    if force and action != "apply":
        raise Refused("force is only for the action apply.")
    if offset < 0:
        raise Refused("offset cannot be negative. Use a reply's nextOffset.")
    from aicli_plugin_worktree.landing import actions

    if action == "diff":
        work, diff = actions.diff(client, pid, refresh=offset == 0)
        text, next_offset = client.page(diff.decode(errors="replace"), offset)
        more = {} if next_offset is None else {"nextOffset": next_offset}
        return {"pid": work.pid, "state": work.state, "diff": text, **more}
    client.require_full_access(f"{action} changes")
    if action == "apply":
        return actions.apply(client, pid, force)
    return actions.discard(client, pid)


def patch(client: "Client", pid: JobRef) -> bytes:
    """The changes exactly, binary files included, as `git apply` reads them."""
    from aicli_plugin_worktree.landing import actions

    return actions.diff(client, pid, "--binary")[1]
