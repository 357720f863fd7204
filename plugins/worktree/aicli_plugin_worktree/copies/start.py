"""Give a job its worktree: a copy of the folder as it is, or of an earlier job's result."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from aicli_core.api import Host, Job, Refused, Update
from aicli_plugin_worktree.copies.copy import Copy, up_to_date
from aicli_plugin_worktree.copies.projects import is_project_of
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.relations import earlier_worktree_jobs, session_tree
from aicli_plugin_worktree.snapshots.git import REPOSITORY_VARIABLES, name_some
from aicli_plugin_worktree.snapshots.modes import Modes, umask_in
from aicli_plugin_worktree.snapshots.repository import MAX_UNTRACKED_FILE_MB, Repository


class Origin(NamedTuple):
    """The family to join, and the job in it whose result is the starting point."""

    family: Family
    parent: Work | None = None


class Start:
    def __init__(self, job: Job, host: Host, repository: Repository) -> None:
        self.job, self.host, self.repository = job, host, repository
        self.subfolder = repository.subfolder(job.request.folder)
        self.session = host.session(job.request.session_id)
        self.session_tree = session_tree(job, host)
        self.warnings: list[str] = []

    def run(self) -> Update:
        with (new_family := self._new_family()).lock():
            family, parent = self._origin() or Origin(new_family)
            work, is_ready = self._claim_tree(family, self._begin(family, parent))
        copy = Copy(family, work)
        if parent and is_ready:
            copy.take_over(parent)
        else:
            self.warnings += copy.fill(parent)
        # With those variables, git would use the user's repository.
        env = {**copy.watch.environment(), **dict.fromkeys(REPOSITORY_VARIABLES)}
        workdir = Path(work.tree) / self.subfolder
        workdir.mkdir(parents=True, exist_ok=True)
        if f"{work.root}{os.sep}" in self.host.prompt(self.job):
            self.warnings.append(
                f"The prompt names {work.root}, which is outside the worktree: "
                "what the agent edits there is not isolated. Use relative paths."
            )
        return Update(
            workdir=str(workdir),
            env=env,
            hold=True,
            note={"root": work.root, "family": family.folder.name},
            warnings=tuple(self.warnings),
        )

    def _new_family(self) -> Family:
        name = f"{self.repository.key}-{self.job.pid}"
        while (family := Family(self.host, name)).folder.exists():  # a new store reuses pids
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
        tree = str(family.folder / str(pid) / (root.name or "root"))
        work = Work(pid=pid, root=str(root), root_inode=root.stat().st_ino, tree=tree, base="")
        work = family.save(work, has_tree=False, git_stamp=repository.stamp)
        if parent is None:
            return self._from_folder(family, work)
        if parent.result is None:
            raise Refused(f"The worktree of job {parent.pid} is gone. Discard that job first.")
        # After a rebase, `git gc` may have removed the commit that the parent started from.
        head = repository.git.commit_id(parent.head)
        return replace(
            work,
            base=parent.base,
            base_modes=parent.base_modes,
            head=head or repository.git.commit_id("HEAD"),
            branch=parent.branch,
            index=parent.index if head == parent.head else None,
            submodules=parent.submodules,
            parent=parent.pid,
            inherited=parent.result,
        )

    def _from_folder(self, family: Family, work: Work) -> Work:
        repository, index = self.repository, f"{work.pid}.index"
        scope = repository.untracked_scope(self.subfolder)
        files = repository.files(scope)
        files.check_size()
        repository.copy_index(family.folder / index)
        head = repository.git.commit_id("HEAD")
        base, modes = family.capture_folder(repository, [*files.tracked, *files.untracked])
        left_out = {
            "Ignored files": repository.git.ignored(scope) if scope else [],
            "Submodules": files.submodules,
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
            work,
            base=base,
            base_modes=Modes.of(modes, umask_in(family.folder)),
            head=head,
            branch=repository.branch(),
            index=index,
            submodules=tuple(files.submodules),
        )

    def _claim_tree(self, family: Family, work: Work) -> tuple[Work, bool]:
        """Take the session's worktree if it is free, as some agents resume only where they began.

        Also says whether it is ready: if it holds just what the job starts from, it is kept as it
        is, with the agent's commits.
        """
        tree, fits = self.session_tree, False
        if tree is None or tree.parents[1] != family.folder:
            return family.save(work, has_tree=True), False
        users = (other for other in family.members() if other.has_tree and other.tree == str(tree))
        if user := next(users, None):
            user = user if user.pid == work.parent else up_to_date(family, user)
            fits = (
                user.filled is not None
                and user.pid == work.parent
                and (user.result, user.base, user.head) == (work.inherited, work.base, work.head)
                and (tree / ".git").exists()
            )
            would_lose_work = user.edited_late or (user.set_aside and not fits)
            if would_lose_work or not self._is_done_with_tree(family, user):
                return family.save(work, has_tree=True), False
            family.give_up_tree(user)
            extras = user.set_aside + user.left_out
            work = replace(work, by_products=user.by_products, taken_over=extras)
        return family.save(work, has_tree=True, tree=str(tree)), fits

    def _is_done_with_tree(self, family: Family, user: Work) -> bool:
        job = self.host.job(user.pid)
        if user.result is None or (job and job.ended is None):
            return False
        return bool(self.session and self.session.pid == user.pid) or not family.is_pending(user)
