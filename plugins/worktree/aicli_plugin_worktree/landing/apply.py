"""Land one job's changes: in the folder, as commits there too, or as commits on a branch."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aicli_core.api import Refused, name_some
from aicli_plugin_worktree.copies.copy import up_to_date
from aicli_plugin_worktree.copies.projects import is_project_of, moved_away
from aicli_plugin_worktree.family import Changes, Family, Landed, Outcome, Work
from aicli_plugin_worktree.landing.commits import Committer
from aicli_plugin_worktree.landing.hooks import hooks_among
from aicli_plugin_worktree.landing.journal import land, show_in_result
from aicli_plugin_worktree.landing.merge import Conflict, merge_with_folder, missing_from_folder
from aicli_plugin_worktree.landing.messages import message_from_answer, with_commits
from aicli_plugin_worktree.landing.refs import leads_to
from aicli_plugin_worktree.landing.replaced import latest_replaced
from aicli_plugin_worktree.landing.warnings import about_switched, doubt_about, warnings_about

_FORCE = "--force (over MCP, `force`)"


class How(Struct, frozen=True):
    force: bool = False
    commit: bool = False
    branch: str | None = None
    unattended: bool = False  # so `force` was given before these changes were made

    @property
    def makes_commits(self) -> bool:
        return self.commit or self.branch is not None


class Intent(NamedTuple):
    work: Work
    changes: Changes
    is_written: bool  # so at most a commit is left to make


def intent_of(family: Family, work: Work, how: How) -> Intent:
    """What applying a job would mean. Raises Refused if that needs `force`, or cannot be."""
    if work.state == "discarded":
        raise Refused(f"Job {work.pid} was discarded. `ai-cli diff` shows it until cleanup.")
    for earlier, _ in family.ancestors(work):
        up_to_date(family, earlier)
    work = up_to_date(family, work)
    changes, is_written = family.changes(work), work.state == "applied"
    if is_written and not how.branch and (branch := landed_of(work).branch):
        raise Refused(
            f"Nothing was applied: job {work.pid} went to the branch {branch}. "
            f"`git merge {branch}` brings it into the folder."
        )
    if is_written and not (how.force or how.makes_commits):
        return Intent(work, changes, is_written)
    if not is_project_of(work, family.repository(work)):
        raise Refused(moved_away(work.pid, work.root))
    objection = _objection(family, work, changes, how)
    doubt = None if is_written else doubt_about(family, work, changes)
    is_forced = how.force and not how.unattended
    if doubt and not is_forced:
        raise Refused(_about_doubt(work, doubt))
    if not (is_written or is_forced) and (marked := _with_markers(family, work, changes)):
        raise Refused(f"Nothing was applied: job {work.pid} left conflict markers in {marked}.")
    if objection and not how.force:
        raise Refused(f"Nothing was applied: {objection}. To go on regardless, add {_FORCE}.")
    # One `force` is not taken as leave for two things: what was held back needs its own.
    if is_forced and work.files and (doubt or not objection):
        base = changes.result if is_written else changes.base
        if base != work.files:
            return Intent(work, changes._replace(base=base, result=work.files), False)
    return Intent(work, changes, is_written)


def _objection(family: Family, work: Work, changes: Changes, how: How) -> str | None:
    repository, is_new = family.repository(work), work.state == "unapplied"
    if (is_new or how.makes_commits) and (failed := _failed_verify(family, work)):
        whose = "" if failed == work.pid else f"job {work.pid} ran no verify, and the work of "
        return (
            f"{whose}job {failed} failed verify, or ended before it. See `ai-cli result {failed}`"
        )
    if how.makes_commits and (switched := about_switched(family, work, changes)):
        return f"job {work.pid} {switched}"
    if not is_new and how.commit and (gone := _gone_from_folder(family, work)):
        return f"a commit would bring back {gone}"
    if is_new and work.branch and not how.branch and work.branch != (now := repository.branch()):
        return f"job {work.pid} began on {_named(work.branch)}, and you are on {_named(now)}"
    paths = family.snapshots.changed(changes.base, changes.result) if how.makes_commits else ()
    if paths and (hooks := hooks_among(repository, paths)):
        return f"job {work.pid} changed {name_some(hooks, 20)}, which a commit would run as you"
    return None


def _failed_verify(family: Family, work: Work) -> int | None:
    """The last job to be verified, of those whose changes these are, if it did not pass."""
    for job in filter(None, (family.host.job(it.pid) for it in family.included(work))):
        # One that is stopped during a repair has another kind of error.
        if (job.error and job.error.kind == "verify") or job.passed_check is False:
            return job.pid
        if job.passed_check:
            break
    return None


def _gone_from_folder(family: Family, work: Work) -> str | None:
    """What was taken out again without `undo`, as by `git restore`."""
    landed = landed_of(work)
    if landed.branch or not is_project_of(work, family.repository(work)):
        return None
    files = name_some(missing_from_folder(family, work, landed.before, landed.after), 20)
    return f"what job {work.pid} did to {files}, which the folder no longer has" if files else None


def _with_markers(family: Family, work: Work, changes: Changes) -> str:
    """The files that still have those of a merge queue, which end in a commit's id."""
    if not any(it.resolves for it in (work, *(earlier for earlier, _ in family.ancestors(work)))):
        return ""
    _, changed = family.snapshots.narrowed(changes.base, changes.result)
    markers = ("-lE", r"^(<{7,}|>{7,}) [0-9a-f]{40}", changed)
    found = family.snapshots.git.fields("grep", *markers, ok=(0, 1))
    return name_some([entry.partition(":")[2] for entry in found], 20)


def _named(ref: str) -> str:
    return "a detached HEAD" if ref == "HEAD" else ref.removeprefix("refs/heads/")


def _about_doubt(work: Work, doubt: str) -> str:
    message = (
        f"Nothing was applied: {doubt}. Look at `ai-cli diff {work.pid}`, and put right what is "
        f"wrong in {work.tree}. `ai-cli apply {work.pid} --force` (over MCP, `force`) then takes "
        "the files as they are there"
    )
    files = name_some(work.held_back, 20)
    also = f". So it also removes the earlier work that git removed there, yours too, in {files}"
    return f"{message}{also if work.held_back else ''}."


def apply(family: Family, work: Work, how: How) -> dict[str, Any]:
    """Call this in a `turn`."""
    work, changes, is_written = intent = intent_of(family, work, how)
    summary = family.snapshots.summary(changes.base, changes.result)
    reply = {"pid": work.pid, "state": "applied", "changes": summary}
    earlier, replaced = work.landed if is_written else None, latest_replaced(family, work)
    if earlier and earlier.branch and how.branch == earlier.branch:
        reply["message"] = f"It is on the branch {earlier.branch}. Nothing was changed."
    elif is_written and not how.makes_commits:
        reply["message"] = "It was applied before. Nothing was changed."
        if gone := _gone_from_folder(family, work):
            reply["message"] = f"Nothing was changed. `undo` and then `apply` bring back {gone}."
    elif is_written and is_committed(family, work, how) and not _gone_from_folder(family, work):
        reply |= {"commits": [], "message": "It was committed before. Nothing was changed."}
    else:
        reply |= _land(family, intent._replace(work=with_commits(family, work, changes)), how)
    if (saved := latest_replaced(family, work)) != replaced:
        reply["replaced"] = str(saved)
    if changes.result == work.files and (work := family.work(work.pid)).held_back:
        family.save(work, held_back=())
    if warnings := warnings_about(family, family.work(work.pid), changes):
        reply["warnings"] = list(warnings)
    show_in_result(family, work.pid, summary | {"state": "applied"})
    return reply


def is_committed(family: Family, work: Work, how: How) -> bool:
    """Whether an earlier apply's commit is where this one's would go."""
    ref = f"refs/heads/{how.branch}" if how.branch else "HEAD"
    return bool(work.committed_as and leads_to(Path(work.root), ref, work.committed_as))


def _land(family: Family, intent: Intent, how: How) -> dict[str, Any]:
    work, changes, is_written = intent
    before = after = family.snapshots.tree_of({})
    head = family.repository(work).git.commit_id("HEAD")
    if is_written:
        landed = landed_of(work)
    elif how.branch:
        landed = Landed(*family.snapshots.narrowed(*changes[:2]), head, branch=how.branch)
    else:
        before, after = _merged(family, work, changes)
        landed = _after_earlier(family, work, Landed(before, after, head))
    base = work.base if work.state == "applied" else changes.base
    outcome = Outcome("applied", base, changes.result, landed)
    if not how.makes_commits:
        _write(family, work, before, after, outcome)
        return {}
    with family.snapshots.scratch() as scratch:
        committer = _planned(family, intent, landed, how, scratch)
        _write(family, work, before, after, outcome, committer)
        committer.announce()
    return {"commits": committer.made} | ({"branch": how.branch} if how.branch else {})


def landed_of(work: Work) -> Landed:
    """For a job that is applied. One that another took along, or an old one, has no record."""
    base = (work.carried_by and work.inherited) or work.base
    return work.landed or Landed(base, work.result or base, work.head)


def _merged(family: Family, work: Work, changes: Changes) -> tuple[str, str]:
    try:
        return merge_with_folder(family, work, changes.base, changes.result)
    except Conflict as files:
        raise Refused(_about_conflict(work, changes, "the folder", files)) from None


def _about_conflict(work: Work, changes: Changes, where: str, files: Conflict) -> str:
    message = (
        f"Nothing was applied: job {work.pid} conflicts with {where} in {files}. Both changed the "
        f"same lines. `ai-cli apply {work.pid} --resolve` (over MCP, `resolve`) merges them."
    )
    if changes.discarded:
        message += f" It builds on job {changes.discarded}, which was discarded."
    return message


def _after_earlier(family: Family, work: Work, landed: Landed) -> Landed:
    """If `force` adds to an earlier apply, one undo takes back both."""
    if work.state != "applied":
        return landed
    snapshots, earlier = family.snapshots, landed_of(work)
    edits = snapshots.git.versions(earlier.before, earlier.after)
    for path, (old, new) in snapshots.git.versions(landed.before, landed.after).items():
        # Somebody else's edit in between must outlast the undo.
        edits[path] = edits[path][0] if path in edits and edits[path][1] == old else old, new
    before, after = (snapshots.tree_of({p: it[side] for p, it in edits.items()}) for side in (0, 1))
    return replace(earlier, before=before, after=after)


def _planned(family: Family, intent: Intent, landed: Landed, how: How, scratch: Path) -> Committer:
    work, changes, _ = intent
    # The commits of a step in a merge queue are those of the job that it merges.
    author, base = (
        (work.resolves.pid, work.resolves.base) if work.resolves else (work.pid, changes.base)
    )
    message = message_from_answer(family.host, author)
    try:
        committer = Committer(family, family.repository(work), how.branch, work.head, scratch)
        committer.plan(landed.before, landed.after, base, work.commits, message)
    except Conflict as files:
        if how.branch:
            raise Refused(
                _about_conflict(work, changes, f"the branch {how.branch}", files)
                + " If it builds on work that you have not committed, commit that first."
            ) from None
        raise Refused(f"Nothing was done: {about_own_edits(work, files.paths)}") from None
    except Refused as error:
        raise Refused(f"Nothing was done: {error}") from None
    return committer


def about_own_edits(work: Work, paths: list[str]) -> str:
    return (
        f"the changes of job {work.pid} cannot be committed without your own uncommitted edits in "
        f"{name_some(paths, 50)}. Commit those first, or apply without committing."
    )


def _write(
    family: Family,
    work: Work,
    before: str,
    after: str,
    outcome: Outcome,
    committer: Committer | None = None,
) -> None:
    try:
        land(family, work, before, after, outcome, committer.commit if committer else None)
    except OSError as error:
        raise Refused(f"Nothing was applied: {error}. Fix that, and apply again.") from None
    except Refused as error:
        if family.work(work.pid).applying:  # it says how far it got
            raise
        raise type(error)(f"Nothing was done for job {work.pid}: {error}") from None
