"""How a job relates to others, as far as can be told without git. This runs for every job."""

import os
from pathlib import Path

from aicli_core.api import Host, Job

# A job's note has "root", the repository to copy, and once the copy is made "family".
# If the job works in a repository itself, it has "in_place" instead: that repository's key.
NAME = "worktree"
BASE = "base"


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


def checkout_written_by(job: Job) -> Path | None:
    """The root of the git checkout around the job's folder, if there is one and it may write."""
    if job.request.access == "read-only":
        return None
    folder = Path(job.request.folder)
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def asks_for_copy(job: Job) -> bool | None:
    """None if the caller left that open."""
    options = job.request.options
    return True if BASE in options else options.get(NAME)


def involves_worktrees(job: Job, host: Host) -> bool:
    return bool(asks_for_copy(job) or session_tree(job, host) or earlier_worktree_jobs(job, host))


def session_tree(job: Job, host: Host) -> Path | None:
    """The worktree that the job's session last ran in. It may be gone."""
    session = host.session(job.request.session_id)
    if session is None or session.workdir == session.folder:
        return None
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
    return [earlier for earlier in earlier_jobs_with_changes(job, host) if has_copy(earlier)]


def earlier_jobs_with_changes(job: Job, host: Host) -> list[Job]:
    jobs = map(host.job, dict.fromkeys(job.request.after))
    return [earlier for earlier in jobs if earlier and earlier.notes.get(NAME)]


def shared_folder_warnings(job: Job, host: Host) -> tuple[str, ...]:
    if job.request.access == "read-only":
        return ()
    folder = Path(job.request.folder)
    in_turn = {*job.request.after, *job.waits_for}
    rivals = []
    for other in reversed(host.unfinished_jobs(most_queued=16)):
        if other.pid in in_turn:
            in_turn.update(other.waits_for)
        elif _writes_in(other, folder) and other.pid not in job.ancestors:
            rivals.append(str(other.pid))
    if not rivals:
        return ()
    more = f" and {len(rivals) - 3} more" if len(rivals) > 3 else ""
    return (
        f"This folder is shared with unfinished job {', '.join(rivals[:3])}{more}, "
        "so edits may overwrite each other. Use worktree, or after.",
    )


def _writes_in(job: Job, folder: Path) -> bool:
    if job.request.access == "read-only" or has_copy(job):
        return False
    return folder.is_relative_to(job.workdir) or Path(job.workdir).is_relative_to(folder)
