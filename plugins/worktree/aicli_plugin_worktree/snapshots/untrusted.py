"""Read what a sandboxed job has written, without doing for it what the sandbox forbids.

Its links may lead to files that it cannot read, and its `.git` may name programs for git to run.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import BinaryIO, NamedTuple

from aicli_core.api import Refused
from aicli_plugin_worktree.snapshots.git import Git, borrow_objects, copy_dated

# The parts of a `.git` that are plain data.
_SHARED = ("packed-refs", "shallow", "refs", "reftable", "logs", "info/exclude", "info/attributes")
_OF_CHECKOUT = ("HEAD", "MERGE_HEAD", "index", "logs/HEAD")
_FORMAT = re.compile(rb"(?im)^\s*(objectformat\s*=\s*sha256|refstorage\s*=\s*reftable)\s*$")


class GitDirs(NamedTuple):
    """Where a checkout has its index, and where its objects. `git worktree add` parts the two."""

    own: Path
    shared: Path


class GuardedGit(Git):
    """Git for the checkout `root`, using a `.git` of our own with that one's refs and index.

    It is made in `scratch`, and removed with this object. The checkout's objects are read where
    they are, if they borrow from none but the repositories `lenders`.
    """

    def __init__(
        self, root: Path, dirs: GitDirs, scratch: Path | None, lenders: Collection[str]
    ) -> None:
        own, shared = dirs
        check_objects(shared, lenders)
        if scratch is None:  # the system's temp folder may be one that the job can write to
            raise Refused(f"{root} cannot be read safely from here.")
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.git_dir = twin = Path(mkdtemp(".git", ".", scratch))
        self._owner = _Owner(twin)  # `with_env` shares it
        for folder in ("refs", "objects/info"):
            (twin / folder).mkdir(parents=True)
        split_index = [file.name for file in own.glob("sharedindex.*")]
        for source, names in ((shared, _SHARED), (own, (*_OF_CHECKOUT, *split_index))):
            for path in (path for name in names for path in files_in(source, name)):
                with suppress(OSError), open_in(source, path) as original:
                    (twin / path).parent.mkdir(parents=True, exist_ok=True)
                    copy_dated(original, twin / path)
        extensions = b"\n".join(_FORMAT.findall(read_in(shared, "config")))
        config = b"[core]\nrepositoryFormatVersion = 1\n[extensions]\n%s\n" % extensions
        (twin / "config").write_bytes(config)
        borrow_objects(twin, shared)
        super().__init__(root, {"GIT_DIR": str(twin), "GIT_WORK_TREE": str(root)}, own_config=True)


class _Owner:
    def __init__(self, folder: Path) -> None:
        self._remove = partial(shutil.rmtree, folder, ignore_errors=True)

    def __del__(self) -> None:
        self._remove()


def git_dirs(root: Path) -> GitDirs:
    """A `.git` file could name any repository, so it counts only if that one names it back."""
    if is_real_folder(root, ".git"):
        return GitDirs(root / ".git", root / ".git")
    pointer = os.fsdecode(read_in(root, ".git")).removeprefix("gitdir: ").rstrip("\r\n")
    if pointer and "\0" not in pointer and os.path.isdir(own := Path(_real(root / pointer))):
        back = os.fsdecode(read_in(own, "gitdir")).rstrip("\r\n")
        if own.parent.name == "worktrees" and _real(own / back) == _real(root / ".git"):
            return GitDirs(own, own.parents[1])
        submodule = re.search(r"(?m)^\s*worktree = (.*)", os.fsdecode(read_in(own, "config")))
        if submodule and _real(own / submodule[1].strip('"\r')) == _real(root):
            return GitDirs(own, own)
    raise Refused(f"{root / '.git'} is gone, or leads to another folder's repository.")


def _real(path: Path) -> str:
    return os.path.realpath(str(path).replace("\0", ""))


def check_objects(git_dir: Path, lenders: Collection[str]) -> None:
    """Refuse a store that leads git to other objects than its own and those of `lenders`."""
    objects = git_dir / "objects"
    allowed = {_real(Path(lender, "objects")) for lender in lenders}
    lines = os.fsdecode(read_in(objects, "info/alternates")).split("\n")
    borrows = any(line[0] == '"' or _real(objects / line) not in allowed for line in lines if line)
    if borrows or not (
        is_real_folder(git_dir.parent, f"{git_dir.name}/objects") and _is_plain(objects)
    ):
        raise Refused(
            f"{git_dir} takes objects from elsewhere, which a sandboxed job may have arranged. "
            "Use a repository that has its own."
        )


def _is_plain(folder: str | Path) -> bool:
    """Whether it holds nothing but files and folders."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return all(
            entry.is_file(follow_symlinks=False)
            or (entry.is_dir(follow_symlinks=False) and _is_plain(entry.path))
            for entry in entries
        )
    return True


def is_real_folder(root: Path, path: str | Path) -> bool:
    """Whether `path` is a folder in `root`, with no link on the way to it."""
    return os.path.isdir(root / path) and Path(_real(root / path)) == Path(_real(root), path)


def make_real_folder(root: Path, path: str | Path) -> bool:
    """Make a folder in `root` and those above it. False if a link or a file is in the way."""
    for part in Path(path).parts:
        with suppress(FileExistsError):
            (root := root / part).mkdir()
        if root.is_symlink() or not root.is_dir():
            return False
    return True


def is_safe_path(path: str) -> bool:
    """Whether a name from an index stays in the checkout. Git checks that only as it adds one."""
    parts = path.replace(os.sep, "/").lower().split("/")
    return not (os.path.splitdrive(path)[0] or {"", ".", "..", ".git"}.intersection(parts))


def files_in(root: Path, path: str) -> Iterator[str]:
    """`path` itself, or the files beneath it if it is a folder."""
    if not is_real_folder(root, path):
        yield path
        return
    for folder, _, names in os.walk(root / path):
        yield from (Path(folder, name).relative_to(root).as_posix() for name in names)


def open_in(root: Path, path: str) -> BinaryIO:
    """Open an ordinary file beneath `root`. No link is followed, even one made meanwhile."""
    if sys.platform == "win32":  # there is no sandbox to keep up
        return (root / path).open("rb")
    with ExitStack() as opened:
        found, flags = None, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        for name in (str(root), *path.split("/")):
            opened.callback(os.close, found := os.open(name, flags, dir_fd=found))
        assert found is not None
        if not stat.S_ISREG(os.fstat(found).st_mode):
            raise OSError(f"{root / path} is not a file")
        return open(os.dup(found), "rb")


def read_in(root: Path, path: str) -> bytes:
    """A small file's contents, or nothing if `open_in` refuses it."""
    with suppress(OSError), open_in(root, path) as file:
        return file.read(64 << 20)
    return b""
