"""Git as the user runs it: with their identity, signing key and commit hooks.

Hooks are run one by one, and not by `git commit`, so that no ref moves before all have passed.
"""

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from aicli_core.api import Refused, clip, plain
from aicli_plugin_worktree.family import IN_HOOK
from aicli_plugin_worktree.landing.submodules import by_submodule
from aicli_plugin_worktree.snapshots.git import NO_WINDOW, REPOSITORY_VARIABLES, Git, program
from aicli_plugin_worktree.snapshots.repository import Repository

COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
# Where tools that manage hooks keep the commands to run.
_MANAGERS = re.compile(
    r"\.husky/|(.*/)?\.?(pre-commit-config|prek|lefthook|lint-?staged|overcommit|huskyrc"
    r"|simple-git-hooks|commitlint)[^/]*$"
)
# A word that a script runs: the first of a command, or what an interpreter is given.
_PROGRAM = re.compile(
    r"""(?m)(?:^|[;&|(`!]|\b(?:then|do|exec|source|entry:|run:?)\s"""
    r"""|\b(?:\w*sh|python[\d.]*|node|ruby|perl)\s|(?<!\S)\.\s)"""
    r"""(?=\s*(?:-\S+\s+)*(?:\$\(.*?\)|["'])*([\w$.{}@+/"-]+))"""
)
_SCRIPT_BYTES = 1 << 20


class User:
    """Hooks run in `folder`, and see `index` as what is being committed.

    `locked` is the key of the checkout whose lock we hold meanwhile.
    """

    def __init__(self, repository: Repository, index: Path, locked: str) -> None:
        self.locked = locked
        self.repository, self.index, self.folder = repository, index, repository.root
        self.hooks = hooks_folder(repository)

    @property
    def has_hooks(self) -> bool:
        return any((self.hooks / name).is_file() for name in COMMIT_HOOKS)

    def git(self, *args: str, failure: str, folder: Path | None = None, **more: str) -> str:
        """Output goes to files: a hook may leave a process behind that would hold a pipe open."""
        env = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES}
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            code = subprocess.call(
                [program(), *args],
                cwd=folder or self.repository.root,
                env=env | more,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                creationflags=NO_WINDOW,
            )
            (output := stderr if code else stdout).seek(0)
            text = plain(output.read().decode(errors="replace")).strip()
        if code:
            raise Refused(f"{failure}: {clip(text, 3000) or f'it exited with code {code}.'}")
        return text

    def run_hook(self, name: str, *args: str) -> None:
        if not (self.hooks / name).is_file():
            return
        command = ("-c", f"core.hooksPath={self.hooks}", "hook", "run", "--ignore-missing", name)
        env = {"GIT_EDITOR": ":", IN_HOOK: self.locked}
        if name != "post-commit":
            env["GIT_INDEX_FILE"] = str(self.index)
        self.git(
            *command, "--", *args, failure=f"your {name} hook failed", folder=self.folder, **env
        )

    def require_identity(self) -> None:
        for role in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
            self.git("var", role, failure=f"git cannot commit in {self.repository.root}")

    def commit(self, tree: str, parent: str | None, message: Path) -> str:
        signs = self.repository.git.text("config", "--bool", "commit.gpgSign", ok=(0, 1)) == "true"
        options = [*["-S"] * signs, *(("-p", parent) if parent else ()), "-F", str(message)]
        return self.git("commit-tree", *options, tree, failure="git could not commit")

    def move_to_checkout(self, folder: Path, parent: str | None) -> None:
        """Have hooks run in an empty checkout of the repository, which git does not list."""
        (git_dir := folder.with_suffix(".git")).mkdir()
        (git_dir / "commondir").write_bytes(os.fsencode(self.repository.git_dir) + b"\n")
        folder.mkdir()
        (folder / ".git").write_bytes(b"gitdir: " + os.fsencode(git_dir) + b"\n")
        self.folder, self.index = folder, git_dir / "index"
        self.note_head(parent or "ref: refs/heads/ai-cli/none")

    def note_head(self, commit: str) -> None:
        """In a checkout of ours. The user's own HEAD follows its branch."""
        if self.folder != self.repository.root:
            (self.index.parent / "HEAD").write_bytes(f"{commit}\n".encode())

    def show(self, tree: str) -> None:
        """Make `tree` what hooks see as staged, and in a checkout of ours as the files too."""
        git = Git(self.folder).with_env(GIT_INDEX_FILE=self.index)
        if self.folder == self.repository.root:
            git.run("read-tree", "--reset", "--no-recurse-submodules", tree)
            return
        git.run("read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
        for path in self.repository.git.ignored():  # hooks need their tools
            with suppress(OSError):
                if (link := self.folder / path).parent.resolve() == link.parent:
                    link.symlink_to(self.repository.root / path, path.endswith("/"))

    def staged(self) -> str:
        return Git(self.folder).with_env(GIT_INDEX_FILE=self.index).text("write-tree")


def hooks_folder(repository: Repository) -> Path:
    # The last value is ours, which keeps hooks from running for our own commands.
    *chosen, _ = repository.git.fields("config", "--path", "--get-all", "core.hooksPath")
    folder = repository.root / chosen[-1] if chosen else repository.git_dir / "hooks"
    return Path(os.path.normpath(folder))


def hooks_among(repository: Repository, paths: Collection[str]) -> list[str]:
    """Those that a commit would run: hooks, their settings, and what a hook or a filter runs."""
    root, folder = repository.root, hooks_folder(repository)
    hooks = [folder / name for name in COMMIT_HOOKS if (folder / name).is_file()]
    scripts = [*hooks, *(root / ".husky" / hook.name for hook in hooks)]
    if hooks:
        scripts += (file for file in root.iterdir() if _MANAGERS.match(file.name))
    filters = repository.git.text("config", "--get-regexp", r"^filter\.", ok=(0, 1))
    words = [*re.findall(r"[\w.@+/-]+", filters), *_PROGRAM.findall("\n".join(_texts(scripts)))]
    named = {ending for word in words for ending in _endings(word.replace('"', ""))}
    targets = {hook.resolve() for hook in hooks}

    def is_run(path: str) -> bool:
        file = root / path
        is_hook = file.name in COMMIT_HOOKS if folder == root else folder in file.parents
        is_managed = bool(hooks) and bool(_MANAGERS.match(path))
        return is_hook or is_managed or file in targets or file in folder.parents or path in named

    found = set(filter(is_run, paths))
    for top, names in by_submodule(root, paths).items():
        with suppress(Refused):  # then nothing is committed there
            found.update(f"{top}/{name}" for name in hooks_among(repository.inner(top), names))
    return sorted(found)


def _texts(files: list[Path]) -> Iterator[str]:
    for file in filter(Path.is_file, files):
        with suppress(OSError), file.open("rb") as opened:
            yield opened.read(_SCRIPT_BYTES).decode(errors="replace")


def _endings(word: str) -> list[str]:
    """A script may name a file from a variable or from `.`, so any end of a path may be one."""
    parts = word.split("/")
    return ["/".join(parts[at:]) for at in range(len(parts))]
