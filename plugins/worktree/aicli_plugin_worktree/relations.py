"""How a job relates to others, as far as can be told without git. This runs for every job."""

import os
from pathlib import Path

from aicli_core.api import Host, Job, Session

# A job's note has "root", the repository to copy, and once the copy is made "family".
# If the job works in a repository itself, it has "in_place" instead: that repository's key.
# "automatic" says that it got a copy as the folder was in use, and is applied as it completes.
NAME = "worktree"
BASE = "base"
RESOLVES = "resolves"  # the option that makes a job a step of a merge queue
AUTOMATIC_FAMILY = "-auto"  # in the family's name, which a session remembers after `cleanup`


def worktree_folders(host: Host) -> tuple[Path, ...]:
    """Where worktrees may be. New ones go in the first.

    The default state folder on macOS has a space in its path, which breaks many builds.
    """
    in_state = host.state_dir / "worktrees"
    if host.state_dir.parts[-3:] == ("Library", "Application Support", "ai-cli"):
        return host.state_dir.parents[1] / "ai-cli/worktrees", in_state
    return (in_state,)


def has_copy(job: Job) -> bool:
    """Whether it runs in a copy, or is going to."""
    return "root" in job.notes.get(NAME, {})


def is_in_place(job: Job) -> bool:
    """Whether it writes in a checkout itself, with its changes being followed."""
    return "in_place" in job.notes.get(NAME, {})


def is_automatic(job: Job) -> bool:
    return bool(job.notes.get(NAME, {}).get("automatic"))


def session_of(job: Job, host: Host) -> Session | None:
    """The work that it goes on with. A job that it retries may have got a copy, but no session."""
    session = host.session(job.request.session_id)
    for last in host.previous_jobs(job):
        if last.workdir != last.request.folder and not (session and session.pid >= last.pid):
            request = last.request
            return Session("", last.target, request.access, request.folder, last.workdir, last.pid)
    return session


def follows_automatic_job(job: Job, host: Host) -> bool:
    """Whether it goes on in a copy that nobody asked for, and so is to be applied likewise."""
    session = session_of(job, host)
    last = host.job(session.pid) if session and session_tree(job, host) else None
    return bool(last and is_automatic(last)) and asks_for_copy(job) is None


def checkout_written_by(job: Job) -> Path | None:
    """The root of the git checkout around the job's folder, if there is one and it may write."""
    if job.request.access == "read-only":
        return None
    folder = Path(job.request.folder)
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def asks_for_copy(job: Job) -> bool | None:
    """None if the caller left that open."""
    options = job.request.options
    by_default = True if job.batch and checkout_written_by(job) else None
    return True if BASE in options or job.request.pool else options.get(NAME, by_default)


def involves_worktrees(job: Job, host: Host) -> bool:
    return bool(asks_for_copy(job) or session_tree(job, host) or earlier_worktree_jobs(job, host))


def session_tree(job: Job, host: Host) -> Path | None:
    """The worktree that the job's session last ran in. It may be gone."""
    session = session_of(job, host)
    if session is None or session.workdir == session.folder:
        return None
    if f"{AUTOMATIC_FAMILY}{os.sep}" in session.workdir:
        last = host.job(session.pid)
        if last is None or (is_automatic(last) and not last.error and job.request.access == "full"):
            return None  # its work is in the folder, where this job can carry on
    return tree_around(session.workdir, host)


def tree_around(path: str, host: Host) -> Path | None:
    """The worktree that a path is in, if any."""
    for folder in worktree_folders(host):
        for top in (folder, folder.resolve()):
            parts = Path(path).parts
            if Path(path).is_relative_to(top) and len(parts) >= len(top.parts) + 3:
                return Path(*parts[: len(top.parts) + 3])
    return None


def has_trusted_folder(job: Job, host: Host) -> bool:
    """False if it is in a copy or a confined job chose it, as that job may have made its `.git`."""
    is_chosen = any(caller.request.access != "full" for caller in host.jobs(job.ancestors))
    return not (is_chosen or tree_around(job.request.folder, host))


def earlier_worktree_jobs(job: Job, host: Host) -> list[Job]:
    """Without those that are applied by now, as nobody asked for their copies."""
    jobs = earlier_jobs_with_changes(job, host)
    return [earlier for earlier in jobs if has_copy(earlier) and not is_automatic(earlier)]


def earlier_jobs_with_changes(job: Job, host: Host) -> list[Job]:
    jobs = map(host.job, dict.fromkeys(job.request.after))
    return [earlier for earlier in jobs if earlier and earlier.notes.get(NAME)]
