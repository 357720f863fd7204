"""The user's repository. Everything here only reads it."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path

from aicli_core.api import Refused, replace_file
from aicli_plugin_worktree.git import Git

OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.git = Git(root)

    @staticmethod
    def around(folder: str) -> "Repository":
        git = Git(Path(folder))
        version = git.text("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
            raise Refused(f"worktree needs git 2.38 or later, and this is {version}. Upgrade git.")
        try:
            root = git.text("rev-parse", "--show-toplevel")
        except Refused as error:
            raise Refused(
                f"worktree needs a folder inside a git repository. Run `git init` in {folder}, "
                f"or leave worktree out. ({error})"
            ) from None
        repository = Repository(Path(root).resolve())
        if repository.subfolder(folder).parts and git.run("check-ignore", ".", ok=(0, 1)):
            raise Refused(
                f"The git repository {root} ignores {folder}, so its worktree would be empty. "
                "Run `git init` there, or leave worktree out."
            )
        return repository

    @property
    def key(self) -> str:
        return hashlib.sha256(os.fsencode(self.root)).hexdigest()[:8]

    @cached_property
    def git_dir(self) -> Path:
        return self.root / self.git.text("rev-parse", "--git-common-dir")

    @cached_property
    def object_format(self) -> str:
        return self.git.text("rev-parse", "--show-object-format")

    @staticmethod
    def subfolder(folder: str) -> Path:
        return Path(Git(Path(folder)).text("rev-parse", "--show-prefix"))

    def commit(self, name: str | None) -> str | None:
        """The id of a commit, if it exists."""
        options = ("--verify", "--quiet", f"{name}^{{commit}}")
        return (name and self.git.text("rev-parse", *options, ok=(0, 1))) or None

    def outside_sparse_checkout(self) -> list[str]:
        skipped = (entry[2:] for entry in self.git.fields("ls-files", "-t") if entry[0] == "S")
        return [path for path in skipped if not os.path.lexists(self.root / path)]

    def files(self) -> tuple[list[str], list[str]]:
        """The paths that are tracked or not ignored, and the repositories inside this one."""
        staged = [entry.split("\t", 1) for entry in self.git.fields("ls-files", "--stage")]
        others = self.git.fields("ls-files", "--others", "--exclude-standard")
        inner = [f"{path}/" for details, path in staged if details.startswith("160000")]
        inner += [path for path in others if path.endswith("/")]
        return [path for _, path in staged] + others, inner

    def copy_ignore_rules(self, git_dir: Path) -> None:
        """Write out those that are in no `.gitignore`, for another repository."""
        chosen = self.git.text("config", "--path", "core.excludesFile", ok=(0, 1))
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        files = (self.root / (chosen or config_home / "git/ignore"), self.git_dir / "info/exclude")
        rules = [
            file.read_bytes().removeprefix(b"\xef\xbb\xbf") for file in files if file.is_file()
        ]
        (git_dir / "info").mkdir(exist_ok=True)
        replace_file(git_dir / "info/exclude", b"\n".join(rules))
