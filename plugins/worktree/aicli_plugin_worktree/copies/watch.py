"""Observe what git commands do to a worktree's files, so that it need not be guessed afterwards.

`watch.sh` takes a snapshot before and after each command that may rewrite files. It is reached in
two ways, since some agents turn git's hooks off and others start a shell that resets PATH: as a
`git` that comes first on PATH, and through the hooks of the worktree's own `.git`.

Each line of its log is "PROCESS KIND SNAPSHOT HEAD". What changed between two lines of one process
is git's doing. After its last line, KIND says whether it may still have been writing.
"""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from aicli_core.api import Refused
from aicli_plugin_worktree.snapshots.git import Git, Version, borrow_objects
from aicli_plugin_worktree.snapshots.store import Snapshots

# "either" if the end of a command was not seen, and "clean" if that command was `git clean`.
Actor = Literal["agent", "git", "either", "clean"]

_BIN = ".watch/bin"
_AFTER_HOOKS = ("post-index-change", "reference-transaction")
_ACTOR_AFTER: dict[str, Actor] = {"open": "either", "clean": "clean"}


class Step(NamedTuple):
    """A stretch of time in which files changed."""

    actor: Actor
    versions: dict[str, tuple[Version, Version]]  # by path, before and after
    head: str | None = None  # the commit that was checked out at its end


class _Mark(NamedTuple):
    process: str
    kind: str
    files: str
    head: str


class Watch:
    def __init__(self, tree: Path, snapshots: Snapshots) -> None:
        self.tree, self.snapshots = tree, snapshots
        self.bin = tree.parent / _BIN
        self.journal = tree / ".git/ai-cli"  # a sandbox that lets git write lets it write here
        self.first_index = self.journal / "first-index"

    def start(self, watched: str, index: Path) -> None:
        """Begin an empty log of the paths in the snapshot `watched`.

        `index` is that of a view of the worktree, which saves reading unchanged files.
        """
        shutil.rmtree(self.journal, ignore_errors=True)
        (self.journal / "objects/info").mkdir(parents=True, exist_ok=True)
        (self.journal / "log").unlink(missing_ok=True)
        borrow_objects(self.journal, self.snapshots.git_dir)
        shutil.copy2(index, self.journal / "index")
        with suppress(FileNotFoundError):
            shutil.copyfile(self.tree / ".git/index", self.first_index)
        run = f"exec {shlex.quote(self._write_script(watched).as_posix())}"
        _write_program(self.bin / "git", f'{run} shim "$@"\n')
        _write_program(after := self.journal / "after", f'{run} after "$@"\n')
        (hooks := self.tree / ".git/hooks").mkdir(exist_ok=True)
        for name in _AFTER_HOOKS:
            if not os.path.lexists(hooks / name):
                shutil.copy(after, hooks / name)
        git = Git(self.tree)
        with suppress(Refused):
            git.run("config", "core.fsmonitor", f"{run} before")
            git.run("config", "core.fsmonitorHookVersion", "2")
            # The hook itself makes the log, so there is none where it cannot run.
            probe = git.with_env(AI_CLI_WATCHING="probe")
            probe.run("-c", f"core.fsmonitor={run} before", "ls-files", "--unmerged")

    def environment(self) -> dict[str, str]:
        """Puts our `git` first on PATH, and again after a login shell's profile has reset that."""
        if os.name != "posix":  # only the hooks work there
            return {}
        script = f"PATH={shlex.quote(self.bin.as_posix())}:$PATH\n"
        if users_own := os.environ.get("BASH_ENV"):
            script = f"[ ! -r {shlex.quote(users_own)} ] || . {shlex.quote(users_own)}\n{script}"
        _write_program(bash_env := self.bin.with_name("bash-env"), script)
        path = os.environ.get("PATH", os.defpath)
        return {"PATH": f"{self.bin}:{path}", "BASH_ENV": str(bash_env)}

    def _write_script(self, watched: str) -> Path:
        values = {
            "tree": self.tree.resolve().as_posix(),
            "snapshots": self.snapshots.git_dir.as_posix(),
            "watched": watched,
            "bin": _BIN,
        }
        settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
        script = self.bin.with_name("watch.sh")
        _write_program(script, settings + Path(__file__).with_name(script.name).read_text("utf-8"))
        return script

    @property
    def saw_a_rewrite(self) -> bool:
        return any(mark.kind != "store" for mark in self._marks())

    def _marks(self) -> list[_Mark]:
        lines = (self.journal / "log").read_text("utf-8").splitlines()
        return [_Mark._make(line.split()) for line in lines]

    def steps(self, first: str, last: str) -> list[Step] | None:
        """How the snapshot `first` became `last`, or None if the log is gone or damaged."""
        git = self.snapshots.git.with_env(GIT_OBJECT_DIRECTORY=self.journal / "objects")
        try:
            steps = []
            for actor, mark in _stretches([*self._marks(), _Mark("", "closed", last, "")]):
                steps.append(Step(actor, git.versions(first, mark.files), mark.head))
                first = mark.files
        except (OSError, ValueError, TypeError, Refused):
            return None
        return steps


def _stretches(marks: list[_Mark]) -> Iterator[tuple[Actor, _Mark]]:
    """Who was at work up to each mark. A command and those that it starts count as one."""
    last_of = {mark.process: at for at, mark in enumerate(marks) if mark.kind != "store"}
    actor: Actor = "agent"
    running_until = -1
    for at, mark in enumerate(marks):
        if at <= running_until:
            running_until = max(running_until, last_of.get(mark.process, at))
            if at < running_until:
                continue
        # Git moves HEAD after its last hook, so the next mark has the one that counts.
        yield actor, mark._replace(head=marks[min(at + 1, len(marks) - 1)].head)
        running_until = last_of.get(mark.process, at)
        actor = "git" if at < running_until else _ACTOR_AFTER.get(mark.kind, "agent")


def _write_program(file: Path, script: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(f"#!/bin/sh\n{script}"))
    file.chmod(0o700)
