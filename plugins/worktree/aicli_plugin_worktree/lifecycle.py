"""What the plugin does at each stage of a job.

The stages share a module so that a running job needs no import that an upgrade could take away.
"""

import os
import shutil
import time
from contextlib import suppress

from msgspec.structs import replace

from aicli_core.api import Command, Host, Job, Needs, Refused, Update, name_some
from aicli_plugin_worktree.check_output import checks_begin
from aicli_plugin_worktree.copies.base import commit_of
from aicli_plugin_worktree.copies.briefing import briefing, earlier_diffs
from aicli_plugin_worktree.copies.copy import Copy, index_of, up_to_date
from aicli_plugin_worktree.copies.left_out import DIFFS_FOLDER
from aicli_plugin_worktree.copies.projects import check_project, repository_around, repository_for
from aicli_plugin_worktree.copies.slimming import give_up_ignored
from aicli_plugin_worktree.copies.surroundings import Surroundings
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.in_place import tracking
from aicli_plugin_worktree.landing.delivery import deliver, is_delivered, start_in_copy
from aicli_plugin_worktree.landing.journal import turn
from aicli_plugin_worktree.landing.replaced import keep_held_back, remove_expired
from aicli_plugin_worktree.landing.warnings import warnings_about
from aicli_plugin_worktree.relations import (
    BASE,
    NAME,
    earlier_worktree_jobs,
    has_copy,
    session_tree,
    worktree_folders,
)


def check(job: Job, host: Host) -> Update | None:
    """None if the job will run in the folder itself."""
    repository = repository_for(job, host)
    check_project(job, host, repository)
    if job.request.pool and job.request.options.get(NAME) is False:
        raise Refused("A job on a pool works in a copy. Leave out on, or worktree: false.")
    if repository and BASE in job.request.options:
        if job.request.options.get(NAME) is False:
            raise Refused("base needs a worktree. Leave out base, or worktree: false.")
        commit_of(repository, job.request.options[BASE])
    return Update(note={"root": str(repository.root)}) if repository else None


def prepare(job: Job, host: Host) -> Update:
    repository = repository_for(job, host)
    warnings = check_project(job, host, repository)
    diffs = earlier_diffs(job, host)
    is_free_to_move = job.request.access == "read-only" and NAME not in job.request.options
    if repository is None and is_free_to_move and any(diff.is_too_long for diff in diffs):
        # A confined agent reads only its own folder, and the diff's file must not go in the user's.
        with suppress(Refused):
            repository = repository_around(job, host)
    update = None if repository else tracking.begin(job, host)
    if update is None:
        copied = repository or repository_around(job, host)
        update = start_in_copy(job, host, copied, crowded=repository is None)
        quotes = briefing(job, host, update.workdir, diffs) + update.quotes
        return replace(update, quotes=quotes, warnings=warnings + update.warnings)
    lacking = ["its session's unapplied changes"] if session_tree(job, host) else []
    if earlier_worktree_jobs(job, host) and job.request.access != "read-only":
        lacking.append("the unapplied changes of the jobs in `after`")
    warnings += tuple(f"This job runs in the folder itself, which lacks {it}." for it in lacking)
    if found := Family.around(job.request.folder, host):  # another job's copy
        update = Surroundings(*found).added_to(update, job)
    quotes = briefing(job, host, None, diffs)
    if (whole_diffs := host.files(job.pid).folder / DIFFS_FOLDER).exists():
        update = replace(update, needs=update.needs + Needs(readable=(str(whole_diffs),)))
    return replace(update, quotes=quotes, warnings=warnings + update.warnings)


def resume(job: Job, host: Host) -> Update | None:
    found = Family.around(job.workdir, host)
    return Update(env=Surroundings(*found).added_to(Update(), job).env) if found else None


def before_command(command: Command, job: Job, host: Host) -> Command | None:
    """Files that checks make, such as build output, are told from the agent's here."""
    is_check = command.purpose != "agent"
    if has_copy(job) and (family := Family.of(job, host)):
        work = family.work(job.pid)
        if is_check != bool(work.checking):
            now = _between_agent_and_checks(family, work, command.purpose if is_check else None)
            family.save(_after_checks(work, now, job))
    if is_check and (found := Family.around(job.workdir, host)):
        return Surroundings(*found).for_check(command, job.workdir)
    return None


def _between_agent_and_checks(family: Family, work: Work, check: str | None) -> Work:
    """With a scratch index, since a file that an index has once had is never taken as ignored."""
    checking = None
    with family.snapshots.scratch() as scratch, suppress(Refused):
        shutil.copy2(index_of(work), scratch / "index")
        work, files = Copy(family, work, scratch / "index").own_files()
        checking = checks_begin(family, check, work.base, files) if check else None
    return replace(work, left_out=Copy(family, work).left_out(), checking=checking)


def _after_checks(before: Work, work: Work, job: Job) -> Work:
    if not (before.checking and before.checking.key in job.result):
        return work
    made = dict.fromkeys(set(work.left_out) - set(before.left_out), time.time())
    left_out = tuple(path for path in work.left_out if path not in made)
    return replace(work, left_out=left_out, by_products=work.by_products | made)


def complete(job: Job, host: Host) -> Update | None:
    if not ((family := Family.of(job, host)) and is_delivered(job, host)):
        return None
    with turn(family):
        _record(job, family)
        return deliver(job, family)


def finish(job: Job, host: Host) -> Update | None:
    if (family := Family.of(job, host)) is None:
        _remove_unfinished_tree(job, host)
        return None
    if not is_delivered(job, host):
        update = _record(job, family)
        if job.batch and not job.error:
            give_up_ignored(family, family.work(job.pid))
        return update
    with turn(family):  # its supervisor may have died half-way through applying it
        update, state = _record(job, family), family.work(job.pid).state
    summary = job.result.get("changes", {}) | update.result["changes"]
    if state != "unapplied":
        return replace(update, result={"changes": summary | {"state": state}})
    advice = f"Its changes are in a copy, not in the folder. See `ai-cli diff {job.pid}`."
    return replace(update, warnings=update.warnings + (advice,) * bool(summary["files"]))


def _record(job: Job, family: Family) -> Update:
    """Record the worktree as the checks left it, since that is what passed."""
    before = family.work(job.pid)
    work = family.save(_after_checks(before, Copy(family, before).look(), job), checking=None)
    changes = family.changes(work)
    summary = family.snapshots.summary(changes.base, changes.result)
    warnings = warnings_about(family, work, changes)
    held = (top.rstrip("/") for top in work.inner if any(p.startswith(top) for p in work.held_back))
    if removed := [top for top in held if not os.path.lexists(f"{work.tree}/{top}")]:
        warnings += (
            f"It removed the submodule {name_some(removed)}, which apply leaves in your folder. "
            "To finish that after apply, stage .gitmodules and run `git rm` on it.",
        )
    return Update(result={"changes": summary}, warnings=warnings)


def release_job(job: Job, host: Host) -> str | None:
    """Free a job's worktree, or say what would be lost with it."""
    if (family := Family.of(job, host)) is None:
        return None
    with turn(family):
        work = family.find(job.pid)
        if work and (reason := _reason_to_keep(family, up_to_date(family, work))):
            return reason
        if work:
            keep_held_back(family, family.work(job.pid))
        family.release(job.pid)
        remove_expired(family)
    return None


def _reason_to_keep(family: Family, work: Work) -> str | None:
    if work.applying or family.is_pending(work):
        return f"It has unapplied changes. Run `ai-cli apply {work.pid}`, or `discard`."
    if work.set_aside:
        found = f"unapplied commits on {name_some(work.set_aside)}"
    elif files := work.edited_late + work.left_out:
        found = f"files that apply leaves out: {name_some(files)}"
    else:
        return None
    return (
        f"{work.tree} has {found}. "
        f"Take what you want from there, then run `ai-cli discard {work.pid}`."
    )


def _remove_unfinished_tree(job: Job, host: Host) -> None:
    """The job failed, was killed or was lost while its worktree was being made."""
    files = [file for top in worktree_folders(host) for file in top.glob(f"*/{job.pid}.json")]
    for file in files:
        with (family := Family(host, file.parent.name)).lock():
            work = family.find(job.pid)
            if work and work.result is None:  # or it is another store's job, with the same pid
                family.release(job.pid)
