"""A name means the newest follow-up, whose changes lack what was in the folder when it began."""

from collections.abc import Iterator

from aicli_core.api import Host, Job
from aicli_plugin_worktree.copies.projects import is_project_of
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.landing.apply import How, is_committed, landed_of
from aicli_plugin_worktree.landing.merge import missing_from_folder
from aicli_plugin_worktree.landing.undo import committed_files


def uncommitted_before(job: Job, host: Host, how: How) -> list[int]:
    """The jobs that it follows up whose changes are only in the folder, oldest first."""
    return [work.pid for family, work in _applied(job, host) if _is_loose(family, work, how)][::-1]


def _applied(job: Job, host: Host) -> Iterator[tuple[Family, Work]]:
    """Without those that a later job took along."""
    for earlier in host.previous_jobs(job):
        work = family.find(earlier.pid) if (family := Family.of(earlier, host)) else None
        if family and work and work.state == "applied" and (work.merged_as or not work.carried_by):
            yield family, work


def _is_loose(family: Family, work: Work, how: How) -> bool:
    landed = landed_of(work)
    if landed.branch or not is_project_of(work, family.repository(work)):
        return False
    if is_committed(family, work, how) or committed_files(family, work):
        return False
    changed = family.snapshots.changed(landed.before, landed.after)
    return bool(changed.keys() - missing_from_folder(family, work, landed.before, landed.after))
