"""What an agent is told about worktrees, before its prompt."""

from pathlib import Path
from typing import NamedTuple

from aicli_core.api import Host, Job, Quote, clip, name_some, write_private
from aicli_plugin_worktree.copies.copy import up_to_date
from aicli_plugin_worktree.copies.left_out import DIFFS_FOLDER
from aicli_plugin_worktree.family import Family, remove_folder
from aicli_plugin_worktree.relations import earlier_jobs_with_changes

MAX_DIFF_CHARS = 16_000
MAX_CHARS_OF_ALL_DIFFS = 48_000


class Diff(NamedTuple):
    """The changes of a job in `after`. A prompt has room for `limit` characters of them."""

    pid: int
    files: list[str]
    patch: bytes
    limit: int

    @property
    def is_too_long(self) -> bool:
        return len(self.patch.decode(errors="replace")) > self.limit


def earlier_diffs(job: Job, host: Host) -> list[Diff]:
    diffs, earlier = [], earlier_jobs_with_changes(job, host)
    for other in earlier:
        if (family := Family.of(other, host)) is None:
            continue
        with family.lock():
            # A `cleanup` may have freed one with nothing unapplied just as this job was queued.
            if (work := family.find(other.pid)) is None:
                continue
            base, result, *_ = family.changes(up_to_date(family, work))
            if files := list(family.snapshots.changed(base, result)):
                limit = min(MAX_DIFF_CHARS, MAX_CHARS_OF_ALL_DIFFS // len(earlier))
                diffs.append(Diff(other.pid, files, family.snapshots.diff(base, result), limit))
    return diffs


def briefing(job: Job, host: Host, copy: str | None, diffs: list[Diff]) -> tuple[Quote, ...]:
    """`copy` is the job's folder in its worktree, if any. The user's folder is not written to."""
    folder = Path(copy or host.files(job.pid).folder, DIFFS_FOLDER)
    remove_folder(folder)  # the job's folder has been checked for links
    quotes = [_quote(diff, folder) for diff in diffs]
    return (*quotes, *_notice_of_move(job, host, copy or job.workdir))


def _quote(diff: Diff, folder: Path) -> Quote:
    text = f"Files: {clip(name_some(diff.files, 100), diff.limit // 4)}\n"
    if diff.is_too_long:
        folder.mkdir(exist_ok=True)
        write_private(file := folder / f"{diff.pid}.diff", diff.patch)
        text += f"The diff is cut here. Read all of it in {file}\n"
    text += clip(diff.patch.decode(errors="replace"), diff.limit)
    return Quote(f"the changes made by job {diff.pid}", text)


def _notice_of_move(job: Job, host: Host, workdir: str) -> list[Quote]:
    """Tell a session that changes folder, since its conversation has paths into the old one."""
    session = host.session(job.request.session_id)
    if session is None or session.workdir == workdir:
        return []
    text = f"Your files are now in {workdir}. Use no paths from before."
    return [Quote("your working folder has changed", text)]
