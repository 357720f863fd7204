"""`worktree`: run a job in a private copy of the checkout, then review and apply its changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aicli_core.api import Host, Job, Update, hookimpl
from aicli_plugin_worktree.relations import CHECK, NAME, involves_worktrees, shared_folder_warnings

if TYPE_CHECKING:
    import click

    from aicli_core.api import Operation, Option


@hookimpl
def run_options() -> list[Option]:
    from aicli_core.api import Arg, Option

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
def review_attempt(job: Job, host: Host) -> None:
    if job.notes.get(NAME) and job.request.options.get(CHECK):
        from aicli_plugin_worktree.lifecycle import note_ignored_work

        note_ignored_work(job, host)


@hookimpl
def finish_job(job: Job, host: Host) -> Update | None:
    if not job.notes.get(NAME):
        return None
    from aicli_plugin_worktree.lifecycle import finish

    return finish(job, host)


@hookimpl
def release_job(job: Job, host: Host) -> str | None:
    from aicli_plugin_worktree.lifecycle import release

    return release(job, host)


@hookimpl
def register_tools() -> list[Operation]:
    from aicli_core.api import operation_of
    from aicli_plugin_worktree.tool import changes

    return [operation_of(changes)]


@hookimpl
def register_commands() -> list[click.Command]:
    from aicli_plugin_worktree.commands import apply, diff, discard

    return [diff, apply, discard]
