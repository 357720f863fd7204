"""A job's changes to a git checkout, made in place or in a copy: see, apply or undo them.

The code that needs git is imported only for the jobs and commands that use it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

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
from aicli_plugin_worktree.relations import (
    BASE,
    NAME,
    RESOLVES,
    checkout_written_by,
    earlier_jobs_with_changes,
    has_copy,
    involves_worktrees,
    is_in_place,
    tree_around,
)

if TYPE_CHECKING:
    from aicli_core.api import Client

AICLI_STAYS_LOCAL = True

Action = Literal["diff", "apply", "undo", "discard"]

release_job = lazy_hook("aicli_plugin_worktree.lifecycle.release_job")
register_commands = lazy_hook("aicli_plugin_worktree.landing.commands.register_commands")
job_controls = lazy_hook("aicli_plugin_worktree.landing.controls.job_controls")


@hookimpl
def run_options() -> list[Option]:
    what = "Work in a private git copy of the folder"
    arg = Arg(
        f"{what}; see changes. Default: only if another job writes there, and then auto-applied.",
        cli_help=f"{what}, to diff, apply or discard; or never, even if another job writes there.",
        negatable=True,
    )
    base = Arg("Start that copy from this git ref, without uncommitted work.")
    resolves = Option(RESOLVES, dict[str, Any], Arg(internal=True))
    return [Option(NAME, bool, arg), Option(BASE, str, base), resolves]


@hookimpl
def check_run(job: Job, host: Host) -> Update | None:
    if not involves_worktrees(job, host):
        return None
    from aicli_plugin_worktree.lifecycle import check

    return check(job, host)


@hookimpl
def prepare_job(job: Job, host: Host) -> Update | None:
    if not (
        involves_worktrees(job, host)
        or earlier_jobs_with_changes(job, host)
        or tree_around(job.request.folder, host)
    ):
        if not checkout_written_by(job):
            return None
        from aicli_plugin_worktree.in_place.tracking import begin

        if in_place := begin(job, host):
            return in_place
    from aicli_plugin_worktree.lifecycle import prepare

    return prepare(job, host)


@hookimpl
def resume_job(job: Job, host: Host) -> Update | None:
    if not (has_copy(job) or job.paths):
        return None
    from aicli_plugin_worktree.lifecycle import resume

    return resume(job, host)


@hookimpl
def wrap_command(command: Command, stage: Stage, job: Job, host: Host) -> Command | None:
    if stage is not Stage.ENVIRONMENT:
        return None
    if is_in_place(job):
        from aicli_plugin_worktree.in_place import tracking

        tracking.before_command(command, job, host)
    if not (has_copy(job) or job.paths):
        return None
    from aicli_plugin_worktree.lifecycle import before_command

    return before_command(command, job, host)


@hookimpl
def complete_job(job: Job, host: Host) -> Update | None:
    if not has_copy(job):
        return None
    from aicli_plugin_worktree.lifecycle import complete

    return complete(job, host)


@hookimpl
def finish_job(job: Job, host: Host) -> Update | None:
    if not job.notes.get(NAME):
        return None
    if has_copy(job):
        from aicli_plugin_worktree.lifecycle import finish
    else:
        from aicli_plugin_worktree.in_place.tracking import finish

    return finish(job, host)


@hookimpl
def register_tools() -> list[Operation]:
    return [operation_of(changes)]


@operation("changes", destructive=True, for_sandboxed=True)
def changes(
    client: "Client",
    pid: Annotated[JobRef, Arg(positional=True)] = "",
    action: Annotated[Action, Arg("Default diff.")] = "diff",
    offset: Annotated[int, Arg("The last nextOffset.")] = 0,
    force: Annotated[bool, Arg("Apply despite a refusal.")] = False,
    *,
    pids: Annotated[Sequence[JobRef], Arg("Apply several, in order.")] = (),
    commit: Annotated[bool, Arg("Apply and commit.")] = False,
    branch: Annotated[str | None, Arg("Commit there instead.")] = None,
    resolve: Annotated[bool, Arg("Merge queue: agents fix conflicts. Gives pids.")] = False,
) -> Any:
    """A job's edits in git: diff (even while running), apply, undo or discard. All or nothing."""
    if action not in get_args(Action):
        raise Refused(f"Unknown action {action!r}. Use diff, apply, undo or discard.")
    for_apply = {
        "force": force,
        "pids": pids,
        "commit": commit,
        "branch": branch,
        "resolve": resolve,
    }
    if action != "apply" and (given := [name for name in for_apply if for_apply[name]]):
        raise Refused(f"{given[0]} is only for the action apply.")
    if (pid == "") == (not pids):
        raise Refused("Give pid, or for the action apply pids, but not both.")
    if branch == "":
        raise Refused("branch is empty. Give the name of the branch to commit to.")
    if offset < 0:
        raise Refused("offset cannot be negative. Use a reply's nextOffset.")
    from aicli_plugin_worktree.landing import actions, apply, batches

    refs = [pid] if pid != "" else [pids] if isinstance(pids, int | str) else list(pids)
    if action == "diff":
        pid, state, diff = batches.diff(client, refs[0], refresh=offset == 0)
        text, next_offset = client.page(diff.decode(errors="replace"), offset)
        more = {} if next_offset is None else {"nextOffset": next_offset}
        return {"pid": pid, "state": state, "diff": text, **more}
    client.require_full_access(f"{action} changes")
    if action == "apply":
        replies = batches.apply(client, refs, apply.How(force, commit, branch), resolve=resolve)
        is_one = not (resolve or pids or "batch" in replies[0])
        return replies[0] if is_one else replies
    return actions.undo(client, refs[0]) if action == "undo" else batches.discard(client, refs[0])


def patch(client: "Client", pid: JobRef) -> bytes:
    """The changes exactly, binary files included, as `git apply` reads them."""
    from aicli_plugin_worktree.landing import batches

    if client.is_sandboxed:
        raise Refused("An exact patch is not available in a sandbox. Use diff without --patch.")
    return batches.diff(client, pid, "--binary")[2]
