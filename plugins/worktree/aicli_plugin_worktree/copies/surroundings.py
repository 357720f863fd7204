"""What a job that runs in a copy is given: variables, paths, and rights in a sandbox."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aicli_core.api import Command, Host, Job, Mount, Needs, Refused, Update
from aicli_plugin_worktree.copies.environment import check_variables, variables
from aicli_plugin_worktree.copies.ignored import Redirect
from aicli_plugin_worktree.copies.shell_checks import check_scripts, keeping_imports
from aicli_plugin_worktree.copies.watch import Watch
from aicli_plugin_worktree.family import Family, Work
from aicli_plugin_worktree.snapshots.git import REPOSITORY_VARIABLES


def can_mount(job: Job, host: Host) -> bool:
    if not job.request.sandbox:
        return False
    return (sandbox := host.sandbox()).name == job.request.sandbox and sandbox.can_mount


class Surroundings:
    def __init__(self, family: Family, work: Work) -> None:
        self.family, self.work, self.tree = family, work, Path(work.tree)
        folders = () if work.mounted else tuple(map(Path, work.originals))
        self.redirect = Redirect(folders, self.tree / work.project)
        self.folder = self.tree.with_name(".environment")

    def added_to(self, update: Update, job: Job) -> Update:
        work, snapshots = self.work, self.family.snapshots
        watch = Watch(work, snapshots)
        env = variables(self.redirect, self.folder, self.family.host)
        # With those variables, git would use the user's repository.
        env |= {**watch.environment(env), **dict.fromkeys(REPOSITORY_VARIABLES)}
        needs = Needs(
            writable=(work.tree, str(watch.journal)),
            readable=(*map(str, (watch.folder, self.folder, snapshots.git_dir)), *work.readable),
            mounts=tuple(self._mounts()) if can_mount(job, self.family.host) else (),
        )
        copy = self.redirect.copy
        paths = dict.fromkeys(work.originals, str(copy.resolve() if work.mounted else copy))
        return replace(update, env=env, needs=needs, paths=paths)

    def _mounts(self) -> Iterator[Mount]:
        work, tree = self.work, self.tree.resolve()
        if work.mounted:
            yield Mount(work.originals[0], str(tree))
        for git_dir in work.covered:
            yield Mount(str(self.second_path(git_dir)), git_dir)
        for path, folders in work.layers.items():
            yield from (Mount(str(tree / path), folder, overlay=True) for folder in folders)

    def second_path(self, git_dir: str) -> Path:
        """For a `.git` that the mounted worktree covers: a link outside, and a mount inside."""
        name = hashlib.sha256(os.fsencode(git_dir)).hexdigest()[:16]
        link = self.family.host.state_dir / "links" / name
        link.parent.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(git_dir)
        return link

    def for_check(self, command: Command, workdir: str) -> Command:
        if not self.redirect.folders:
            return command
        *shell, script = command.argv
        ignored = {os.path.relpath(path, self.work.project) for path in self.work.by_products}
        try:
            check_scripts(script, Path(workdir), self.redirect, ignored)
            script = keeping_imports(script, self.redirect, self.folder)
        except Refused as refusal:  # it counts as a failed check, so that `apply` needs `force`
            fail = "import sys; sys.exit(sys.argv[1])"
            return replace(command, argv=[sys.executable, "-I", "-c", fail, str(refusal)])
        env = command.env | check_variables(self.redirect, self.folder)
        return replace(command, argv=[*shell, script], env=env)
