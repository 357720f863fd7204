"""Observe what git commands do to a worktree's files, so that it need not be guessed afterwards.

`watch.sh` takes a snapshot before and after each command that may rewrite files. It is reached in
two ways, since some agents turn git's hooks off and others start a shell that resets PATH: as a
`git` that comes first on PATH, and through the hooks of the worktree's own `.git`.

Each line of its log is "PROCESS KIND SNAPSHOT HEAD". What changed between two lines of one process
is git's doing. After its last line, KIND says whether it may still have been writing.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from aicli_core.api import Refused
from aicli_plugin_worktree.family import Work, remove_folder
from aicli_plugin_worktree.snapshots.git import Git, Version, borrow_objects
from aicli_plugin_worktree.snapshots.store import Snapshots
from aicli_plugin_worktree.snapshots.untrusted import check_objects, open_in, read_in

# "either" if the end of a command was not seen, and "clean" if that command was `git clean`.
Actor = Literal["agent", "git", "either", "clean"]

_BIN = ".watch/bin"
_AFTER_HOOKS = ("post-index-change", "reference-transaction")
_CACHES = ("node_modules", ".venv", "__pycache__")  # too large to watch, should git not ignore them
_ACTOR_AFTER: dict[str, Actor] = {"open": "either", "clean": "clean"}
_RM = """\
recursive=
for word; do
    case $word in --recursive | -[rR]* | -[!-]*[rR]*) recursive=1 ;; esac
done
for word; do
    shift
    for mount in MOUNTS; do
        if [ "$recursive" ] && [ ! -L "${word%/}" ] && [ "$word" -ef "$mount" ]; then
            find "$mount" -mindepth 1 -delete || exit
            word=$mount/removed # so that rm has something in its place
            : >"$word"
        fi
    done
    set -- "$@" "$word"
done
command -p rm "$@"
"""
_MKDIR = """\
for word; do
    for mount in MOUNTS; do
        [ "$word" -ef "$mount" ] && [ -z "$(ls -A "$mount")" ] && set -- -p "$@"
    done
done
command -p mkdir "$@"
"""


class Step(NamedTuple):
    """A stretch of time in which files changed."""

    actor: Actor
    versions: dict[str, tuple[Version, Version]]  # by path, before and after
    snapshots: tuple[str, str] | None = None  # before and after
    head: str | None = None  # the commit that was checked out at its end


class _Mark(NamedTuple):
    process: str
    kind: str
    files: str
    head: str


class Watch:
    def __init__(self, work: Work, snapshots: Snapshots) -> None:
        self.tree, self.snapshots = (tree := Path(work.tree)), snapshots
        self._seen_at = work.seen_at
        self.bin = tree.parent / _BIN
        self.folder = self.bin.parent
        self.journal = self.folder / "journal"  # the only part that the job writes to
        self.first_index = self.folder / "first-index"
        self._run = f"exec {shlex.quote((self.folder / 'watch.sh').as_posix())}"

    def install(self, git_dir: Path) -> list[tuple[str, str]]:
        """Add our hooks to a new `.git`. Returns the settings that it needs too."""
        for name in _AFTER_HOOKS:
            hook = git_dir / "hooks" / name
            # One of ours is there if the folder is itself a worktree.
            if not os.path.lexists(hook) or b"/.watch/watch.sh" in read_in(hook.parent, name):
                _write_program(hook, f'{self._run} after "$@"\n')
        return [("core.fsmonitor", f"{self._run} before"), ("core.fsmonitorHookVersion", "2")]

    def start(self, watched: str, index: Path, since: int, staged: Path | None) -> None:
        """Begin an empty log of the paths in the snapshot `watched`.

        `index` is that of a view of the worktree, right at the time `since`, which saves reading
        unchanged files. `staged` is the worktree's own.
        """
        remove_folder(self.folder)
        (self.journal / "objects/info").mkdir(parents=True)
        borrow_objects(self.journal, self.snapshots.git_dir)
        shutil.copyfile(index, self.journal / "index")
        os.utime(self.journal / "index", ns=(since, since))
        if staged and staged.exists():
            shutil.copyfile(staged, self.first_index)
        self._write_script(watched)
        (self.folder / "caches").write_text("\n".join(_CACHES), "utf-8")
        _write_program(self.bin / "git", f'{self._run} shim "$@"\n')
        _write_program(self.folder / "after", f'{self._run} after "$@"\n')
        # The hook itself makes the log, so there is none where it cannot run.
        probe = self.snapshots.view(self.tree, self.folder / "none").git
        with suppress(Refused):
            hook = f"core.fsmonitor={self._run} before"
            probe.with_env(AI_CLI_WATCHING="probe").run("-c", hook, "ls-files")

    def stand_in_for_rm(self, layers: Iterable[str]) -> None:
        """A mount cannot be removed, so `rm -r` of one just empties it, and `mkdir` plays along."""
        mounts = shlex.join(f"{self._seen_at}/{path}" for path in layers)
        if mounts:
            _write_program(self.bin / "rm", _RM.replace("MOUNTS", mounts))
            _write_program(self.bin / "mkdir", _MKDIR.replace("MOUNTS", mounts))

    def environment(self, changed: Mapping[str, str | None]) -> dict[str, str]:
        """Puts our `git` first on PATH, and again after a login shell's profile has reset that."""
        if os.name != "posix":  # only the hooks work there
            return {}
        script = f"PATH={shlex.quote(self.bin.as_posix())}:$PATH\n"
        bash_env = self.folder / "bash-env"
        users_own = changed.get("BASH_ENV") or os.environ.get("BASH_ENV")
        if users_own and users_own != str(bash_env):
            script = f"[ ! -r {shlex.quote(users_own)} ] || . {shlex.quote(users_own)}\n{script}"
        _write_program(bash_env, script)
        path = changed.get("PATH") or os.environ.get("PATH", os.defpath)
        return {"PATH": f"{self.bin}:{path}", "BASH_ENV": str(bash_env)}

    def _write_script(self, watched: str) -> None:
        values = {
            "tree": self.tree.resolve().as_posix(),
            "seen_at": self._seen_at,
            "journal": self.journal.as_posix(),
            "snapshots": self.snapshots.git_dir.as_posix(),
            "watched": watched,
            "bin": _BIN,
        }
        settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
        script = self.bin.with_name("watch.sh")
        _write_program(script, settings + Path(__file__).with_name(script.name).read_text("utf-8"))

    @property
    def git(self) -> Git:
        """For the snapshots in the log. Use it only if `steps` has given some."""
        return self.snapshots.git.with_env(GIT_OBJECT_DIRECTORY=self.journal / "objects")

    @property
    def saw_a_rewrite(self) -> bool:
        return any(mark.kind != "store" for mark in self._marks())

    def _marks(self) -> list[_Mark]:
        with open_in(self.folder, "journal/log") as log:
            marks = [_Mark._make(line.split()) for line in log.read().decode().splitlines()]
        if not all(re.fullmatch("[0-9a-f]{40,}", mark.files) for mark in marks):
            raise ValueError("not a snapshot")
        return marks

    def steps(self, first: str, last: str) -> list[Step] | None:
        """How the snapshot `first` became `last`, or None if the log is gone or damaged."""
        git = self.git
        try:
            check_objects(self.journal, [str(self.snapshots.git_dir)])
            steps = []
            for actor, mark in _stretches([*self._marks(), _Mark("", "closed", last, "")]):
                steps.append(
                    Step(actor, git.versions(first, mark.files), (first, mark.files), mark.head)
                )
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
