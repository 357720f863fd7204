"""What an agent is told about worktrees, before its prompt."""

from pathlib import Path

from aicli_core.api import Host, Job, Quote, clip, write_private
from aicli_plugin_worktree.copies import up_to_date
from aicli_plugin_worktree.family import Family, remove_folder
from aicli_plugin_worktree.git import name_some
from aicli_plugin_worktree.left_out import DIFFS_FOLDER
from aicli_plugin_worktree.relations import earlier_worktree_jobs

MAX_DIFF_CHARS = 16_000
MAX_CHARS_OF_ALL_DIFFS = 48_000


def briefing(job: Job, host: Host, workdir: str) -> tuple[Quote, ...]:
    return (*_diffs(job, host, workdir), *_notice_of_move(job, host, workdir))


def _notice_of_move(job: Job, host: Host, workdir: str) -> list[Quote]:
    """The conversation so far is full of paths into a folder that is no longer this job's."""
    session = host.session(job.request.session_id)
    if session is None or session.workdir == workdir:
        return []
    text = f"Your files are now in {workdir}. Use no paths from before."
    return [Quote("your working folder has changed", text)]


def _diffs(job: Job, host: Host, workdir: str) -> list[Quote]:
    """The changes of the `after` jobs. Nothing is written to the user's own folder."""
    is_copy = workdir != job.workdir
    folder = (Path(workdir) if is_copy else host.files(job.pid).folder) / DIFFS_FOLDER
    remove_folder(folder)
    quotes, earlier = [], earlier_worktree_jobs(job, host)
    for other in earlier:
        names, diff = _changes_of(other, host)
        if not names:
            continue
        text, limit = diff.decode(errors="replace"), MAX_CHARS_OF_ALL_DIFFS // len(earlier)
        heading = f"Files: {clip(name_some(names, 100), limit // 4)}\n"
        if len(text) > (limit := min(limit, MAX_DIFF_CHARS)):
            folder.mkdir(exist_ok=True)
            write_private(folder / ".gitignore", b"*\n")
            write_private(file := folder / f"{other.pid}.diff", diff)
            heading += f"The diff is cut here. Read all of it in {file}\n"
        quotes.append(Quote(f"the changes made by job {other.pid}", heading + clip(text, limit)))
    return quotes


def _changes_of(job: Job, host: Host) -> tuple[list[str], bytes]:
    if (family := Family.of(job, host)) is None:
        return [], b""
    with family.lock():
        # A `cleanup` may have freed one that had nothing unapplied just as this job was queued.
        if (work := family.find(job.pid)) is None:
            return [], b""
        base, result, *_ = family.changes(up_to_date(family, work))
        return list(family.snapshots.changed(base, result)), family.snapshots.diff(base, result)
