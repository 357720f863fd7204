"""Which repository a job works on, and whether the work that it builds on belongs there."""

import os
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Job, Refused
from aicli_plugin_worktree.copies.copy import up_to_date
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.relations import (
    NAME,
    asks_for_copy,
    earlier_worktree_jobs,
    has_copy,
    has_trusted_folder,
    session_of,
    session_tree,
)
from aicli_plugin_worktree.snapshots.repository import Repository, UntrustedRepository


def repository_for(job: Job, host: Host) -> Repository | None:
    """The repository to copy, if the job asks for a worktree or builds on a job that had one."""
    wanted = asks_for_copy(job)
    if wanted is None:
        folder, earlier = Path(job.request.folder).resolve(), earlier_worktree_jobs(job, host)
        if session_tree(job, host):
            wanted = any((parent / ".git").exists() for parent in (folder, *folder.parents))
        else:
            wanted = len(earlier) == 1 and folder.is_relative_to(earlier[0].notes[NAME]["root"])
    return repository_around(job, host) if wanted else None


def repository_around(job: Job, host: Host) -> Repository:
    folder, scratch = job.request.folder, host.state_dir / "scratch"
    if has_trusted_folder(job, host):
        return Repository.around(folder, scratch)
    outer = Family.around(folder, host)
    root, lenders = UntrustedRepository.root_of(folder), outer[1].lenders if outer else ()
    return UntrustedRepository(root, scratch, lenders).checked_for(folder)


def is_project_of(work: Work, repository: Repository) -> bool:
    """False too if the job's folder was moved away, and another project took its path."""
    if work.root != str(repository.root) or not repository.root.is_dir():
        return False
    with suppress(Refused):
        if repository.git.commit_id(work.head):
            return True
    # That commit may have been rewritten since. A new folder often gets the inode of the old one.
    is_same_folder = work.root_inode in (None, repository.root.stat().st_ino)
    return is_same_folder and work.git_stamp in (None, repository.stamp)


def moved_away(pid: int, root: str) -> str:
    return (
        f"The folder {root}, which job {pid} worked on, is gone or holds another project. Put it "
        f"back, or where it is now run `ai-cli diff {pid} --patch | git apply` and discard the job."
    )


def check_project(job: Job, host: Host, repository: Repository | None) -> tuple[str, ...]:
    """Refuse a job that would start without the unapplied work that it builds on, or warn.

    A job may follow one in another project if it cannot write, or says whether it wants a copy.
    """
    choice, session = asks_for_copy(job), session_of(job, host)
    own = host.job(session.pid) if session and session_tree(job, host) else None
    warnings = []
    for other in filter(None, (own, *earlier_worktree_jobs(job, host))):
        if not has_copy(other) or not _is_stranded(other, host, job, repository):
            continue
        root = other.notes[NAME]["root"]
        problem = f"The unapplied changes of job {other.pid} belong to {root}"
        if choice is not False:
            if not os.path.isdir(root) or (repository and str(repository.root) == root):
                raise Refused(moved_away(other.pid, root))
            if other is own or (choice is None and job.request.access != "read-only"):
                also = "" if other is own else " To work here without them, ask for a worktree."
                raise Refused(f"{problem}. Run this job there, or apply or discard them.{also}")
        warnings.append(f"{problem}, and are not in this job's files.")
    return tuple(warnings)


def _is_stranded(other: Job, host: Host, job: Job, repository: Repository | None) -> bool:
    """Whether `other` has, or may yet have, unapplied changes for another project than `job`'s."""
    root = other.notes[NAME]["root"]
    if repository:
        is_here = str(repository.root) == root
    else:
        is_here = Path(job.request.folder).resolve().is_relative_to(root)
    family = Family.of(other, host)
    if family is None or other.ended is None:
        return not is_here and other.ended is None
    work = family.find(other.pid)
    if work is None or (is_here and is_project_of(work, family.repository(work))):
        return False
    with family.lock():
        work = family.find(other.pid)
        return work is not None and family.is_pending(up_to_date(family, work))
