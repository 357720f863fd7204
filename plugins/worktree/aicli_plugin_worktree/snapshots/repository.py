"""The user's repository. Everything here only reads it."""

import hashlib
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Self

from aicli_core.api import Refused, name_some, replace_file
from aicli_plugin_worktree.snapshots.git import (
    Git,
    copy_dated,
    listing,
    meanwhile,
    narrowing,
    object_stores,
)
from aicli_plugin_worktree.snapshots.untrusted import (
    GitDirs,
    GuardedGit,
    git_dirs,
    is_real_folder,
    is_safe_path,
)

OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
MAX_UNTRACKED_FILE_MB = 25
MAX_UNTRACKED_MB = 250


@dataclass
class Files:
    """A folder's files, sorted into those that a copy gets and those that it does not."""

    tracked: list[str]
    submodules: list[str]  # and other repositories inside this one, each with a final slash
    inner: dict[str, "Repository"] = field(default_factory=dict)  # those whose files are included
    untracked: dict[str, int] = field(default_factory=dict)  # with their sizes
    too_large: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def is_too_large(self) -> bool:
        return sum(self.untracked.values()) > MAX_UNTRACKED_MB * 10**6

    def include(self, path: str, repository: "Repository", its: "Files") -> None:
        self.submodules = [other for other in self.submodules if other != path]
        self.inner |= {path: repository} | {path + name: it for name, it in its.inner.items()}
        self.untracked |= {path + name: size for name, size in its.untracked.items()}
        for kind in ("tracked", "submodules", "too_large", "unreadable"):
            getattr(self, kind).extend(path + name for name in getattr(its, kind))

    def check_size(self) -> None:
        if self.is_too_large:
            largest = sorted(self.untracked, key=self.untracked.__getitem__, reverse=True)
            raise Refused(
                f"The untracked files come to over {MAX_UNTRACKED_MB} MB, which is too much to "
                f"copy: {name_some(largest)}. Have git ignore some, or leave worktree out."
            )


class Repository:
    is_trusted = True  # its config and hooks are the user's

    def __init__(
        self, root: Path, scratch: Path | None = None, lenders: Collection[str] = ()
    ) -> None:
        """The other arguments are for a `GuardedGit`, here or in a repository inside this one."""
        self.root, self.scratch, self.lenders = root, scratch, lenders

    @cached_property
    def git(self) -> Git:
        return Git(self.root)

    @property
    def settings(self) -> Git:
        """For `git config` alone, with all the settings that are the user's."""
        return self.git

    @staticmethod
    def around(folder: str, scratch: Path | None = None) -> "Repository":
        try:
            root = Git(Path(folder)).text("rev-parse", "--show-toplevel")
        except Refused as error:
            raise Refused(f"{_needs_git(folder)} ({error})") from None
        return Repository(Path(root).resolve(), scratch).checked_for(folder)

    def checked_for(self, folder: str) -> Self:
        version = self.git.text("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
            raise Refused(f"worktree needs git 2.38 or later, and this is {version}. Upgrade git.")
        subfolder = self.subfolder(folder)
        if subfolder.parts and self.git.run("check-ignore", f"./{subfolder}/.", ok=(0, 1)):
            raise Refused(
                f"The git repository {self.root} ignores {folder}, so its worktree would be empty. "
                "Run `git init` there, or leave worktree out."
            )
        return self

    @property
    def key(self) -> str:
        return hashlib.sha256(os.fsencode(self.root)).hexdigest()[:8]

    @cached_property
    def dirs(self) -> GitDirs:
        own, shared = (self.git.text("rev-parse", o) for o in ("--git-dir", "--git-common-dir"))
        return GitDirs(self.root / own, self.root / shared)

    @cached_property
    def git_dir(self) -> Path:
        return self.dirs.shared

    @property
    def readable_dirs(self) -> GitDirs:
        """`dirs`, for reading plain data such as the index."""
        return self.dirs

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

    def subfolder(self, folder: str) -> Path:
        """By identity, since the file system may not mind how a name is spelt."""
        path = Path(folder).resolve()
        top = next(parent for parent in (path, *path.parents) if parent.samefile(self.root))
        return path.relative_to(top)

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
        options = ("--others", "--exclude-standard", "--")
        others = meanwhile(partial(self.git.fields, "ls-files", *options, scope)) if scope else list
        tracked, links = self.git.fields("ls-files"), self.git.with_mode("160000")
        if not self.is_trusted:
            tracked, links = (list(filter(is_safe_path, paths)) for paths in (tracked, links))
        files = Files(tracked, [f"{path}/" for path in links])
        for path in others():
            with suppress(FileNotFoundError):
                self._sort_untracked(path, files)
        for path in list(dict.fromkeys(files.submodules)):
            with suppress(Refused):  # it is not checked out
                files.include(path, inner := self.inner(path), inner.files("."))
        return files

    def inner(self, path: str) -> "Repository":
        """A submodule or another repository in this one, which a sandboxed job may have made."""
        if not is_real_folder(self.root, path):
            raise Refused(f"{self.root / path} is no folder.")
        root = self.root / path
        if self.is_trusted and git_dirs(root).own.is_relative_to(self.git_dir.resolve()):
            return Repository(root, self.scratch)
        return UntrustedRepository(root, self.scratch, self.lenders)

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
        if (index := self.readable_dirs.own / "index").exists():
            with index.open("rb") as original:
                copy_dated(original, target)
            if any(self.readable_dirs.own.glob("sharedindex.*")):
                self.git.with_env(GIT_INDEX_FILE=target).run("update-index", "--no-split-index")

    def export(
        self, source: str | Path, paths: Collection[str], folder: Path, objects: Path | None
    ) -> None:
        """Write files of a commit or an index into a new folder, as a checkout would write them.

        `objects` is a job's store, in which the commit may be.
        """
        folder.mkdir()
        git = self.git.with_env(GIT_INDEX_FILE=folder.with_name(f"{folder.name}.source"))
        if objects:
            git = git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=object_stores(objects))
        above = {parent for path in paths for parent in PurePosixPath(path).parents}
        rules = {str(parent / ".gitattributes") for parent in above}
        wanted = rules.union(paths)
        if objects:  # attributes choose the filters to run, and a job may have written these
            wanted -= {path for path in rules if not (self.root / path).is_file()}
        literal, only = git.with_env(GIT_LITERAL_PATHSPECS=1), narrowing(wanted)
        if isinstance(source, Path):
            listed = literal.with_env(GIT_INDEX_FILE=source).fields("ls-files", "--stage", *only)
        else:
            listed = literal.fields("ls-tree", "-r", source, *only)
        entries = {
            path: f"{details}\t{path}"
            for details, path in (entry.split("\t", 1) for entry in listed)
            if path in wanted and not details.endswith((" 1", " 2", " 3"))  # a conflict's sides
        }
        git.run("update-index", "-z", "--index-info", stdin=listing(entries.values()))
        options = (f"--prefix={folder.as_posix()}/", "-z", "--stdin")
        git.run("checkout-index", *options, stdin=listing(entries.keys() & paths))

    def last_pushed(self, head: str) -> str | None:
        """The newest commit before `head` that a remote has, if `head` itself is not pushed."""
        if not self.git.text("for-each-ref", "--count=1", "refs/remotes"):
            return None
        lines = self.git.text("rev-list", "--boundary", head, "--not", "--remotes").split()
        return next((line[1:] for line in lines if line.startswith("-")), None)

    def copy_ignore_rules(self, git_dir: Path) -> None:
        """Write out those that are in no `.gitignore`, for another repository."""
        self._copy_ignore_rules(self.readable_dirs.shared, git_dir)

    def _copy_ignore_rules(self, source: Path, git_dir: Path) -> None:
        chosen = self.settings.text("config", "--path", "core.excludesFile", ok=(0, 1))
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        files = (self.root / (chosen or config_home / "git/ignore"), source / "info/exclude")
        rules = [
            file.read_bytes().removeprefix(b"\xef\xbb\xbf") for file in files if file.is_file()
        ]
        (git_dir / "info").mkdir(exist_ok=True)
        replace_file(git_dir / "info/exclude", b"\n".join(rules))


class UntrustedRepository(Repository):
    """One whose `.git` a sandboxed job may have written."""

    is_trusted = False

    @staticmethod
    def root_of(folder: str) -> Path:
        path = Path(folder).resolve()
        if root := next((p for p in (path, *path.parents) if os.path.lexists(p / ".git")), None):
            return root
        raise Refused(_needs_git(folder))

    @cached_property
    def git(self) -> GuardedGit:
        git = GuardedGit(self.root, self.dirs, self.scratch, self.lenders)
        self._copy_ignore_rules(git.git_dir, git.git_dir)
        return git

    @property
    def settings(self) -> Git:
        return Git(self.root, {"GIT_DIR": os.devnull})

    @cached_property
    def dirs(self) -> GitDirs:
        return git_dirs(self.root)

    @property
    def readable_dirs(self) -> GitDirs:
        return GitDirs(self.git.git_dir, self.git.git_dir)


def _needs_git(folder: str) -> str:
    return (
        f"worktree needs a folder inside a git repository. Run `git init` in {folder}, "
        "or leave worktree out."
    )
