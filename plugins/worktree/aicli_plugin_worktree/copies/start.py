"""Give a job its worktree: a copy of the folder as it is, or of an earlier job's result."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from aicli_core.api import Host, Job, Refused, Update, name_some
from aicli_plugin_worktree.copies.base import commit_of, committed
from aicli_plugin_worktree.copies.copy import up_to_date
from aicli_plugin_worktree.copies.filling import Filling
from aicli_plugin_worktree.copies.ignored import inner_repositories
from aicli_plugin_worktree.copies.projects import is_project_of
from aicli_plugin_worktree.copies.spares import is_in_use
from aicli_plugin_worktree.copies.surroundings import Surroundings, can_mount
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.relations import (
    AUTOMATIC_FAMILY,
    BASE,
    earlier_worktree_jobs,
    session_of,
    session_tree,
)
from aicli_plugin_worktree.snapshots.modes import Modes, umask_in
from aicli_plugin_worktree.snapshots.repository import MAX_UNTRACKED_FILE_MB, Repository
from aicli_plugin_worktree.snapshots.untrusted import is_real_folder, make_real_folder

_MOUNTED = "m"


class Origin(NamedTuple):
    """The family to join, and the job in it whose result is the starting point."""

    family: Family
    parent: Work | None = None


class Start:
    def __init__(self, job: Job, host: Host, repository: Repository) -> None:
        self.job, self.host, self.repository = job, host, repository
        self.subfolder = repository.subfolder(job.request.folder)
        self.scope = repository.untracked_scope(self.subfolder)
        self.base: str | None = job.request.options.get(BASE)
        self.session = session_of(job, host)
        self.session_tree = session_tree(job, host)
        self.outer = (Family.around(str(repository.root), host) or (None, None))[1]
        self.warnings: list[str] = []
        self.is_automatic = False
        self.is_fresh = False  # it starts without its session's or an earlier job's changes

    def run(self) -> Update:
        with (new_family := self._new_family()).lock():
            family, parent = self._origin() or Origin(new_family)
            parent = None if self.is_fresh else parent
            work, previous, is_ready = self._claim_tree(family, self._begin(family, parent))
        filling, tree = Filling(family, work, self.repository, self.scope), Path(work.tree)
        if parent and is_ready:
            filling.take_over(parent)
        else:
            filling.fill(parent, previous)
        if not self.job.request.pool:  # they do not travel
            filling.carry_ignored(self.outer.layers if self.outer and work.mounted else {})
        work = family.save(filling.work)
        if not make_real_folder(tree, self.subfolder):
            raise Refused(
                f"An earlier job has put a link or a file in the place of {self.subfolder}. "
                "Run this job in another folder, or discard that one."
            )
        update = Update(
            workdir=str(tree / self.subfolder),
            hold=True,
            note={"root": work.root, "family": family.folder.name},
            warnings=(*self.warnings, *filling.warnings),
        )
        return Surroundings(family, work).added_to(update, self.job)

    def _new_family(self) -> Family:
        name, end = f"{self.repository.key}-{self.job.pid}", AUTOMATIC_FAMILY * self.is_automatic
        while (family := Family(self.host, name + end)).folder.exists():  # a new store reuses pids
            name += "x"
        return family

    def _origin(self) -> Origin | None:
        own = other = None
        if self.session and self.session_tree:
            family = Family(self.host, self.session_tree.parents[1].name)
            own = self._member(family, self.session.pid)
        if len(earlier := earlier_worktree_jobs(self.job, self.host)) == 1:
            other = self._member(Family.of(earlier[0], self.host), earlier[0].pid)
        if not (own and other and other.parent):
            return own or other
        # With a session and an `after` job, start from that job's result, unless this would
        # drop the session's unapplied work.
        included = {other.parent.result, *(r for _, r in other.family.ancestors(other.parent))}
        mine = own.parent
        return (
            own if mine and own.family.is_pending(mine) and mine.result not in included else other
        )

    def _member(self, family: Family | None, pid: int) -> Origin | None:
        if family is None or not family.folder.name.startswith(self.repository.key):
            return None
        work = family.find(pid)
        if work is None or work.state != "unapplied" or work.released:
            return Origin(family)
        if not is_project_of(work, self.repository):
            return None
        work = up_to_date(family, work)
        # A job such as a review only passes changes on. They may be applied or discarded by now.
        is_outdated = work.result != work.base and not family.is_pending(work)
        return Origin(family, None if is_outdated else work)

    def _begin(self, family: Family, parent: Work | None) -> Work:
        """The job's record, with all that it starts from."""
        repository, pid, root = self.repository, self.job.pid, self.repository.root
        family.snapshots.create(repository.object_format)
        repository.copy_ignore_rules(family.snapshots.git_dir)
        work = self._placed(Work(pid=pid, root=str(root), tree="", base=""))
        # An agent may tie a session to the path that it sees, so each way has worktrees of its own.
        tree = family.folder / f"{pid}{_MOUNTED * work.mounted}" / (root.name or "root")
        identity = {"root_inode": root.stat().st_ino, "git_stamp": repository.stamp}
        work = family.save(work, tree=str(tree), has_tree=False, **identity)
        if self.base and parent and family.is_pending(parent):
            raise Refused(
                f"With base, this job would start without the unapplied changes of job "
                f"{parent.pid}. Leave base out, or apply or discard those."
            )
        if self.base:
            return self._from_commit(family, work, self.base)
        if parent is None:
            return self._from_folder(family, work)
        if parent.result is None:
            raise Refused(f"The worktree of job {parent.pid} is gone. Discard that job first.")
        # After a rebase, `git gc` may have removed the commit that the parent started from.
        head = repository.git.commit_id(parent.head)
        return replace(
            self._borrowing(work, inner_repositories(repository, parent.inner).values()),
            ref=parent.ref,
            base=parent.base,
            base_modes=parent.base_modes,
            head=head or repository.git.commit_id("HEAD"),
            branch=parent.branch,
            index=parent.index if head == parent.head else None,
            submodules=parent.submodules,
            inner=parent.inner,
            parent=parent.pid,
            inherited=parent.result,
        )

    def _placed(self, work: Work) -> Work:
        """With what follows from where the folder is, which may be in another job's copy."""
        # In a repository that holds the home folder, only the job's own folder is a project.
        project = Path() if self.scope == "." else self.subfolder
        originals: tuple[str, ...] = (str(self.repository.root / project),) if self.scope else ()
        work = replace(work, is_trusted=self.repository.is_trusted, project=str(project))
        # A job that can replace a folder with a link could have anything mounted in its place.
        is_fixed = work.is_trusted and self.scope == "."
        # At `read-only`, an agent may use a sandbox of its own, which has none of our mounts.
        is_fixed &= self.job.request.access == "workspace"
        if outer := self.outer:
            work = replace(work, lenders=outer.lenders, covered=outer.covered)
            work = replace(work, readable=(*outer.readable, outer.tree))
            if Path(outer.tree, outer.project).samefile(work.root):
                originals, is_fixed = (*outer.originals, *originals), outer.mounted
        mounted = is_fixed and can_mount(self.job, self.host)
        return replace(work, originals=originals, mounted=mounted)

    def _borrowing(self, work: Work, inner: Iterable[Repository]) -> Work:
        sources = [str(it.git_dir.resolve()) for it in (self.repository, *inner)]
        # A `.git` that the calling job can replace with a link is not one to ask a sandbox for.
        shown = sources if work.is_trusted else []
        return replace(
            work,
            lenders=(*work.lenders, *sources),
            readable=(*work.readable, *shown),
            covered=(*work.covered, *(shown if work.mounted else ())),
        )

    def _from_commit(self, family: Family, work: Work, base: str) -> Work:
        repository = self.repository
        head = commit_of(repository, base)
        files = committed(repository, head, family.snapshots)
        unchanged, modes = family.capture_folder(repository, files.unchanged)
        ref = repository.git.text(
            "rev-parse", "--verify", "-q", "--symbolic-full-name", base, ok=(0, 1)
        )
        is_branch = ref.startswith("refs/heads/")
        return replace(
            self._borrowing(work, (inner for inner, _ in files.inner.values())),
            base=family.snapshots.overlay(unchanged, files.versions),
            base_modes=Modes.of(modes, umask_in(family.folder)),
            head=head,
            branch=ref if is_branch else repository.branch(),
            ref=ref if is_branch else "HEAD",
            submodules=tuple(files.empty),
            inner={path: commit for path, (_, commit) in files.inner.items()},
        )

    def _from_folder(self, family: Family, work: Work) -> Work:
        repository, index, scope = self.repository, f"{work.pid}.index", self.scope
        files = repository.files(scope)
        files.check_size()
        repository.copy_index(family.folder / index)
        head = repository.git.commit_id("HEAD")
        base, modes = family.capture_folder(repository, [*files.tracked, *files.untracked])
        checkouts = [p for p in files.submodules if os.path.lexists(repository.root / p / ".git")]
        left_out = {
            "Other checkouts": checkouts,
            f"Untracked files over {MAX_UNTRACKED_FILE_MB} MB": files.too_large,
            "Unreadable files": files.unreadable,
        }
        for kind, names in left_out.items():
            if names:
                self.warnings.append(f"{kind} were left out of the worktree: {name_some(names)}.")
        if scope != ".":
            self.warnings.append(
                "This repository holds your home folder, so untracked files were left out of the "
                f"worktree{', except in the folder of the job' if scope else ''}."
            )
        return replace(
            self._borrowing(work, files.inner.values()),
            base=base,
            base_modes=Modes.of(modes, umask_in(family.folder)),
            head=head,
            branch=repository.branch(),
            index=index,
            submodules=tuple(files.submodules),
            inner={path: inner.git.commit_id("HEAD") for path, inner in files.inner.items()},
        )

    def _claim_tree(self, family: Family, work: Work) -> tuple[Work, Work | None, bool]:
        """Take the session's worktree if it is free, as some agents resume only where they began.

        Also gives the job that had it, and whether it is ready: if it holds just what the job
        starts from, it is kept as it is, with the agent's commits.
        """
        tree, fits = self.session_tree, False
        if (
            tree is None
            or tree.parents[1] != family.folder
            or tree.parent.name.endswith(_MOUNTED) != work.mounted
        ):
            return family.save(work, has_tree=True), None, False
        users = (other for other in family.members() if other.has_tree and other.tree == str(tree))
        if user := next(users, None):
            user = user if user.pid == work.parent else up_to_date(family, user)
            fits = (
                user.filled is not None
                and user.pid == work.parent
                and (user.result, user.base, user.head) == (work.inherited, work.base, work.head)
                and is_real_folder(tree.parent, f"{tree.name}/.git")
            )
            would_lose_work = user.edited_late or (user.set_aside and not fits)
            is_free = self._is_done_with_tree(family, user) and (fits or not is_in_use(user))
            if would_lose_work or not is_free:
                return family.save(work, has_tree=True), None, False
            family.give_up_tree(user)
            extras = user.set_aside + user.left_out
            work = replace(
                work, by_products=user.by_products, layers=user.layers, taken_over=extras
            )
        return family.save(work, has_tree=True, tree=str(tree)), user, fits

    def _is_done_with_tree(self, family: Family, user: Work) -> bool:
        job = self.host.job(user.pid)
        if user.result is None or (job and job.ended is None):
            return False
        return bool(self.session and self.session.pid == user.pid) or not family.is_pending(user)
