"""The user's repository. Everything here only reads it."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from aicli_core.api import Refused, replace_file
from aicli_plugin_worktree.snapshots.git import Git, listing, name_some

OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
MAX_UNTRACKED_FILE_MB = 25
MAX_UNTRACKED_MB = 250


@dataclass
class Files:
    """A folder's files, sorted into those that a copy gets and those that it does not."""

    tracked: list[str]
    submodules: list[str]  # and other repositories inside this one, each with a final slash
    untracked: dict[str, int] = field(default_factory=dict)  # with their sizes
    too_large: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def is_too_large(self) -> bool:
        return sum(self.untracked.values()) > MAX_UNTRACKED_MB * 10**6

    def check_size(self) -> None:
        if self.is_too_large:
            largest = sorted(self.untracked, key=self.untracked.__getitem__, reverse=True)
            raise Refused(
                f"The untracked files come to over {MAX_UNTRACKED_MB} MB, which is too much to "
                f"copy: {name_some(largest)}. Have git ignore some, or leave worktree out."
            )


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
    def checkout_git_dir(self) -> Path:
        """Where the index is: not `git_dir`, in a checkout that `git worktree add` made."""
        return self.root / self.git.text("rev-parse", "--git-dir")

    @property
    def stamp(self) -> int | None:
        """When the repository was made, by a file that git writes only then."""
        with suppress(OSError, Refused):
            return (self.git_dir / "description").stat().st_mtime_ns
        return None

    @cached_property
    def object_format(self) -> str:
        return self.git.text("rev-parse", "--show-object-format")

    def branch(self) -> str:
        """The ref that a commit would move."""
        return self.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"

    @staticmethod
    def subfolder(folder: str) -> Path:
        return Path(Git(Path(folder)).text("rev-parse", "--show-prefix"))

    def untracked_scope(self, subfolder: Path) -> str | None:
        """A pathspec for where untracked files belong to the project, if anywhere.

        In a repository of dotfiles the whole home folder is untracked, keys and all.
        """
        home = Path.home().resolve()
        if not home.is_relative_to(self.root):
            return "."
        is_project = not home.is_relative_to(self.root / subfolder)
        return f":(literal){subfolder.as_posix()}" if is_project else None

    def files(self, scope: str | None) -> Files:
        staged = [entry.split("\t", 1) for entry in self.git.fields("ls-files", "--stage")]
        links = [f"{path}/" for details, path in staged if details.startswith("160000")]
        files = Files([path for _, path in staged], links)
        options = ("--others", "--exclude-standard", "--")
        for path in self.git.fields("ls-files", *options, scope) if scope else ():
            with suppress(FileNotFoundError):
                self._sort_untracked(path, files)
        return files

    def _sort_untracked(self, path: str, files: Files) -> None:
        file = self.root / path
        if path.endswith("/"):
            files.submodules.append(path)
        elif not (os.access(file, os.R_OK) or os.path.islink(file)):
            files.unreadable.append(path)
        elif (size := file.lstat().st_size) > MAX_UNTRACKED_FILE_MB * 10**6:
            files.too_large.append(path)
        else:
            files.untracked[path] = size

    def copy_index(self, target: Path) -> None:
        """The index holds what is staged, and flags such as skip-worktree."""
        if (self.checkout_git_dir / "index").exists():
            shutil.copyfile(self.checkout_git_dir / "index", target)
            if any(self.checkout_git_dir.glob("sharedindex.*")):
                self.git.with_env(GIT_INDEX_FILE=target).run("update-index", "--no-split-index")

    def export(
        self, source: str | Path, paths: Collection[str], folder: Path, objects: Path
    ) -> None:
        """Write files of a commit or an index into a new folder, as a checkout would write them.

        `objects` is another repository's store, in which the commit may be.
        """
        folder.mkdir()
        index = folder.with_name(f"{folder.name}.source")
        quoted = objects.as_posix().replace("\\", "\\\\").replace('"', '\\"')
        git = self.git.with_env(
            GIT_INDEX_FILE=index, GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"'
        )
        if isinstance(source, Path):
            shutil.copyfile(source, index)
        else:
            git.run("read-tree", source)
        entries = (entry.split("\t", 1) for entry in git.fields("ls-files", "--stage"))
        files = (path for details, path in entries if path in paths and details.endswith(" 0"))
        options = (f"--prefix={folder.as_posix()}/", "--ignore-skip-worktree-bits", "-z", "--stdin")
        git.run("checkout-index", *options, stdin=listing(files))

    def last_pushed(self, head: str) -> str | None:
        """The newest commit before `head` that a remote has, if `head` itself is not pushed."""
        if not self.git.text("for-each-ref", "--count=1", "refs/remotes"):
            return None
        lines = self.git.text("rev-list", "--boundary", head, "--not", "--remotes").split()
        return next((line[1:] for line in lines if line.startswith("-")), None)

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
