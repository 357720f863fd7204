"""Give a job its worktree: a copy of the folder as it is, or of an earlier job's result."""

import os
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Host, Job, Quote, Refused, Update, clip
from aicli_plugin_worktree.clone import make_clone
from aicli_plugin_worktree.family import Family, Work, remove_folder
from aicli_plugin_worktree.git import REPOSITORY_VARIABLES, name_some
from aicli_plugin_worktree.relations import (
    NAME,
    earlier_worktree_jobs,
    session_tree,
    worktrees_folder,
)
from aicli_plugin_worktree.repository import Repository

MAX_DIFF_CHARS = 16_000
MAX_CHARS_OF_ALL_DIFFS = 48_000


def repository_for(job: Job, host: Host) -> Repository | None:
    """The repository to copy, if the job asks for a worktree or builds on a job that had one."""
    wanted = job.request.options.get(NAME)
    if wanted is None:
        folder, earlier = Path(job.request.folder).resolve(), earlier_worktree_jobs(job, host)
        if session_tree(job, host):
            wanted = any((parent / ".git").exists() for parent in (folder, *folder.parents))
        else:
            wanted = len(earlier) == 1 and folder.is_relative_to(earlier[0].notes[NAME]["root"])
    return Repository.around(job.request.folder) if wanted else None


def prepare(job: Job, host: Host) -> Update:
    if repository := repository_for(job, host):
        return Start(job, host, repository).run()
    quotes = _diffs(job, host, None) + _notice_of_move(job, host, job.workdir)
    lacking = ["its session's unapplied changes"] if session_tree(job, host) else []
    if earlier_worktree_jobs(job, host) and job.request.access != "read-only":
        lacking.append("the unapplied changes of the jobs in `after`")
    warnings = (f"This job runs in the folder itself, which lacks {what}." for what in lacking)
    return Update(quotes=quotes, note={}, warnings=tuple(warnings))


class Start:
    def __init__(self, job: Job, host: Host, repository: Repository) -> None:
        self.job, self.host, self.repository = job, host, repository
        self.session = host.session(job.request.session_id)
        self.session_tree = session_tree(job, host)
        self.warnings: list[str] = []

    def run(self) -> Update:
        new_family = Family(worktrees_folder(self.host) / f"{self.repository.key}-{self.job.pid}")
        with new_family.lock():
            family, parent = self._origin() or (new_family, None)
            work, start = self._begin(family, parent)
            work, keep_clone = self._claim_tree(family, work, start)
        self._fill(family, work, start, keep_clone)
        workdir = Path(work.tree) / self.repository.subfolder(self.job.request.folder)
        workdir.mkdir(parents=True, exist_ok=True)
        for name in REPOSITORY_VARIABLES:  # the agent and `verify` inherit from this process
            os.environ.pop(name, None)
        if f"{work.root}{os.sep}" in self.host.prompt(self.job):
            self.warnings.append(
                f"The prompt names {work.root}, which is outside the worktree: "
                "what the agent edits there is not isolated. Use relative paths."
            )
        return Update(
            workdir=str(workdir),
            hold=True,
            note={"root": work.root, "family": family.folder.name},
            quotes=_diffs(self.job, self.host, start)
            + _notice_of_move(self.job, self.host, str(workdir)),
            warnings=tuple(self.warnings),
        )

    def _origin(self) -> tuple[Family, Work | None] | None:
        """The family to join, and the job in it whose result is the starting point."""
        own = other = None
        if self.session and self.session_tree:
            own = self._member(Family(self.session_tree.parent.parent), self.session.pid)
        if len(earlier := earlier_worktree_jobs(self.job, self.host)) == 1:
            other = self._member(Family.of(earlier[0], self.host), earlier[0].pid)
        if not (own and other and other[1]):
            return own or other
        # Both: the `after` job's result, unless that would drop the session's unapplied work.
        included = {work.result for work in (other[1], *other[0].ancestors(other[1]))}
        would_drop = own[1] and own[0].is_pending(own[1]) and own[1].result not in included
        return own if would_drop else other

    def _member(self, family: Family | None, pid: int) -> tuple[Family, Work | None] | None:
        if family is None or family.repository_key != self.repository.key:
            return None
        work = family.find(pid)
        if work is None or work.state != "unapplied" or work.released:
            return family, None
        # Such as a review: it only passed on changes, which were applied or discarded since.
        is_outdated = work.result != work.base and not family.is_pending(work)
        return family, None if is_outdated else work

    def _begin(self, family: Family, parent: Work | None) -> tuple[Work, str]:
        """The job's record, and the snapshot that it starts from."""
        family.snapshots.create(self.repository.object_format)
        self.repository.copy_ignore_rules(family.snapshots.git_dir)
        pid, root = self.job.pid, self.repository.root
        tree = str(family.folder / str(pid) / (root.name or "root"))
        work = family.save(Work(pid=pid, root=str(root), tree=tree, base="", has_tree=False))
        if parent:
            base, start = family.span(parent)
            # After a rebase, `git gc` may have removed the commit that the parent started from.
            head = self.repository.commit(parent.head) or self.repository.commit("HEAD")
            work = replace(work, head=head, submodules=parent.submodules, parent=parent.pid)
            return replace(work, base=base), start
        paths, submodules = self.repository.files()
        base = family.capture_folder(self.repository, paths)
        for kind, names in (
            ("Ignored files", self.repository.git.ignored()),
            ("Submodules", submodules),
        ):
            if names:
                self.warnings.append(f"{kind} were left out of the worktree: {name_some(names)}.")
        head = self.repository.commit("HEAD")
        return replace(work, base=base, head=head, submodules=(*submodules,)), base

    def _claim_tree(self, family: Family, work: Work, start: str) -> tuple[Work, bool]:
        """Take the session's worktree if it is free, as some agents resume only where they began.

        Also says whether the `.git` there still fits, with the commits that the agent made.
        """
        tree = self.session_tree
        if tree is None or tree.parent.parent != family.folder:
            return family.save(work, has_tree=True), False
        users = (other for other in family.members() if other.has_tree and other.tree == str(tree))
        keep_clone = False
        if user := next(users, None):
            keep_clone = bool(work.parent) and (user.result, user.head) == (start, work.head)
            if not self._is_done_with_tree(family, user) or (user.set_aside and not keep_clone):
                return family.save(work, has_tree=True), False
            family.give_up_tree(user)
            work = replace(work, sole_work=user.sole_work)
        return family.save(work, has_tree=True, tree=str(tree)), keep_clone

    def _is_done_with_tree(self, family: Family, user: Work) -> bool:
        job = self.host.job(user.pid)
        if user.result is None or (job and job.ended is None):
            return False
        return bool(self.session and self.session.pid == user.pid) or not family.is_pending(user)

    def _fill(self, family: Family, work: Work, start: str, keep_clone: bool) -> None:
        tree, view = Path(work.tree), family.tree_view(work)
        if tree.exists():
            view.capture_all(work.submodules)  # so that what `verify` left here is removed below
        tree.mkdir(parents=True, exist_ok=True)
        if not (keep_clone and (tree / ".git").exists()):
            remove_folder(tree / ".git")
            view.check_out(work.base)
            for submodule in work.submodules:
                (tree / submodule).mkdir(parents=True, exist_ok=True)
            try:
                make_clone(self.repository, tree, work.head)
            except Refused as error:  # such as a filter that works only in the user's repository
                self.warnings.append(f"The worktree has its files, but git may not work: {error}")
            if start == work.base:
                return
        view.check_out(start)


def _notice_of_move(job: Job, host: Host, workdir: str) -> tuple[Quote, ...]:
    """The conversation so far is full of paths into a folder that is no longer this job's."""
    session = host.session(job.request.session_id)
    if session is None or session.workdir == workdir:
        return ()
    text = f"Your files are now in {workdir}. Use no paths from before."
    return (Quote("your working folder has changed", text),)


def _diffs(job: Job, host: Host, start: str | None) -> tuple[Quote, ...]:
    """The changes of the `after` jobs, except for one whose result this job starts from."""
    quotes = []
    earlier = earlier_worktree_jobs(job, host)
    for other in earlier:
        # A `cleanup` may have freed one that had nothing unapplied just as this job was queued.
        if (family := Family.of(other, host)) and (work := family.find(other.pid)):
            old, new = family.span(work)
            if new != old and (new != start or len(earlier) > 1):
                limit = min(MAX_DIFF_CHARS, MAX_CHARS_OF_ALL_DIFFS // len(earlier))
                diff = family.snapshots.diff(old, new).decode(errors="replace")
                quotes.append(Quote(f"the changes made by job {other.pid}", clip(diff, limit)))
    return tuple(quotes)
