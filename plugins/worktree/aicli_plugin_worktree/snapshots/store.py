"""A private git store of folders' contents, byte for byte. A snapshot is a tree's id.

It depends on nothing in the user's repository or the agent's, so no `git gc` can take work away,
and no hook, filter or line-ending rule of theirs runs.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from aicli_core.api import Refused
from aicli_plugin_worktree.snapshots.git import (
    Git,
    Version,
    listing,
    meanwhile,
    object_stores,
    readable,
)
from aicli_plugin_worktree.snapshots.modes import Modes
from aicli_plugin_worktree.snapshots.untrusted import open_in

ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n"
MAX_LISTED_BYTES = 6000


class Snapshots:
    def __init__(self, git_dir: Path) -> None:
        self.git_dir = git_dir
        self.git = Git(git_dir, {"GIT_DIR": str(git_dir)}, own_config=True)

    def create(self, object_format: str) -> None:
        if (self.git_dir / "info/attributes").exists():
            return
        (self.git_dir / "info").mkdir(parents=True, exist_ok=True)
        self.git.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        (self.git_dir / "info/attributes").write_text(ATTRIBUTES, "utf-8")

    def view(self, folder: Path, index: Path) -> "View":
        env = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": index}
        return View(Git(folder, {k: str(v) for k, v in env.items()}, own_config=True), index)

    def reading(self, *object_folders: Path) -> "Snapshots":
        """This store, able to read those objects too. What it makes from them may not last."""
        wider, stores = copy(self), object_stores(*object_folders)
        wider.git = self.git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=stores)
        return wider

    def send(self, other: "Snapshots", *snapshots: str) -> None:
        """Copy whole snapshots to another store."""
        pack, wanted = other.git_dir / "objects/pack/pack", "".join(f"{s}\n" for s in snapshots)
        self.git.run("pack-objects", "--quiet", "--revs", "--window=0", str(pack), stdin=wanted)

    def capture(self, folder: Path, paths: Iterable[str]) -> str:
        """A snapshot of just these files."""
        with self.scratch() as scratch:
            return self.view(folder, scratch / "index").capture(paths, guard=0)

    def tree_of(self, versions: Mapping[str, Version]) -> str:
        """A snapshot of just these versions."""
        entries = listing(f"{version}\t{path}" for path, version in versions.items() if version)
        with self.scratch() as folder:
            git = self.git.with_env(GIT_INDEX_FILE=folder / "index")
            if entries:
                git.run("update-index", "-z", "--index-info", stdin=entries)
            return git.text("write-tree")

    def narrowed(self, old: str, new: str) -> tuple[str, str]:
        """Two snapshots, without the files that they have in common."""
        edits = self.git.versions(old, new).items()
        before, after = ({path: pair[side] for path, pair in edits} for side in (0, 1))
        return self.tree_of(before), self.tree_of(after)

    def diff(self, old: str, new: str, *options: str) -> bytes:
        return self.git.run(
            "-c", "core.quotePath=false", "diff-tree", "-p", "-M", *options, old, new
        )

    def changed(self, old: str, new: str) -> dict[str, str]:
        return self.git.changed(old, new)

    def moves(self, old: str, new: str) -> dict[str, str]:
        return self.git.moves(old, new)

    def overlay(self, snapshot: str, versions: Mapping[str, Version]) -> str:
        """A snapshot like this one, but with these versions of some files."""
        if not versions:
            return snapshot
        removal = f"0 {'0' * len(snapshot)}"
        entries = listing(f"{version or removal}\t{path}" for path, version in versions.items())
        with self.scratch() as folder:
            git = self.git.with_env(GIT_INDEX_FILE=folder / "index")
            git.run("read-tree", snapshot)
            git.run("update-index", "-z", "--index-info", stdin=entries)
            return git.text("write-tree")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=self.git_dir, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def summary(self, old: str, new: str) -> dict[str, Any]:
        """A result's `changes`. A renamed file is listed under both its names."""
        fields = iter(self.git.fields("diff-tree", "-r", "-M", "--numstat", old, new))
        paths, insertions, deletions = [], 0, 0
        for field in fields:
            added, removed, path = field.split("\t", 2)
            paths += [path] if path else [next(fields), next(fields)]
            if added != "-":  # a binary file has no lines
                insertions, deletions = insertions + int(added), deletions + int(removed)
        files, room = [], MAX_LISTED_BYTES
        for path in map(readable, sorted(paths)):
            if (room := room - len(path.encode()) - 3) >= 0:
                files.append(path)
        more = {"moreFiles": len(paths) - len(files)} if room < 0 else {}
        return {"files": files, **more, "insertions": insertions, "deletions": deletions}

    def merge(self, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The merged snapshot, and the paths that conflict."""
        ancestor = self.git.commit(base, None, "base")
        sides = [self.git.commit(side, ancestor, "side") for side in (ours, theirs)]
        # A file goes where the job put it, even if its neighbours have moved since.
        self.git.run("config", "merge.directoryRenames", "false")
        options = ("--write-tree", "--name-only", "--no-messages")
        merged, *conflicts = self.git.fields("merge-tree", *options, *sides, ok=(0, 1))
        return merged, sorted({re.sub(f"~({'|'.join(sides)})$", "", path) for path in conflicts})

    def merge_files(
        self, base: str, ours: str, theirs: str, only: Iterable[str] | None = None
    ) -> tuple[str, list[str]]:
        """Like `merge`, but a file that conflicts, or is not in `only`, stays as in `ours`."""
        merged, conflicts = self.merge(base, ours, theirs)
        allowed = set(self.changed(base, theirs) if only is None else only)
        edits, clean = self.git.versions(ours, merged), allowed.difference(conflicts)
        kept = self.overlay(ours, {path: edits[path][1] for path in edits.keys() & clean})
        return kept, sorted(allowed.intersection(conflicts))


class View:
    """One folder, with the index that lets git skip its unchanged files. One user at a time."""

    def __init__(self, git: Git, index: Path) -> None:
        self.git = git
        self.index = index
        self.modes: dict[str, int] = {}  # of the files last captured, and of their folders
        Path(f"{index}.lock").unlink(missing_ok=True)  # left by a git that was killed

    def capture(
        self,
        paths: Iterable[str],
        guard: int | None = None,
        sizes: Callable[[], Iterable[tuple[str, int]]] | None = None,
    ) -> str:
        """Take a snapshot of those of `paths` that are files or links now.

        Give `guard` for a folder that a job may be writing to: a time, in nanoseconds, at which the
        index was right. Git would check a path and then open it, by when it could be a link to a
        secret. So we read the changed files ourselves.

        Give `sizes` for an index that was made elsewhere: an entry holds only at its size there.
        """
        git: Callable[[], Git] = (lambda: self.git) if guard is None else self._trusting_times
        listed = meanwhile(self.paths)
        differing = meanwhile(
            partial(git().fields, "diff-files", "--name-only", "--ignore-submodules")
        )
        self.modes, files, recent = _scan(self.git.folder, paths, guard)
        known = set(listed())
        gone = known.difference(files)
        if sizes:
            gone.update(path for path, size in sizes() if files.get(path) != size)
        if gone:
            git().run("update-index", "--force-remove", "-z", "--stdin", stdin=listing(gone))
        changed = {*differing(), *recent, *gone} & files.keys() | (files.keys() - known)
        if changed and guard is not None:
            self._add_safely(sorted(changed))
        elif changed:
            options = ("--add", "--remove", "-z", "--stdin")
            self.git.run("update-index", *options, stdin=listing(sorted(changed)))
        return git().text("write-tree")

    def _trusting_times(self) -> Git:
        """Git's times are in seconds, so it would reread every file as new as its index."""
        with suppress(FileNotFoundError):
            os.utime(self.index, (later := time.time() + 2, later))
        return self.git

    def _add_safely(self, paths: Iterable[str]) -> None:
        with TemporaryDirectory(dir=self.index.parent, prefix=".") as scratch:
            added = [path for path in paths if _copy_safely(self.git.folder, path, Path(scratch))]
            git = self._trusting_times().with_env(GIT_WORK_TREE=scratch)
            options = ("--add", "--replace", "-z", "--stdin")
            git.run("-C", scratch, "update-index", *options, stdin=listing(added))

    def versions(self) -> dict[str, Version]:
        entries = self.git.fields("ls-files", "--stage")
        return {path: details[:-2] for details, path in (e.split("\t", 1) for e in entries)}

    def paths(self) -> list[str]:
        return self.git.fields("ls-files")

    def untracked(self, left_out: tuple[str, ...]) -> list[str]:
        """The files that are new since the last capture and not ignored, outside `left_out`."""
        others = self.git.fields("ls-files", "--others", "--exclude-standard")
        paths = [path for path in others if not path.startswith(left_out)]
        # Git looks into a repository that the agent made only while it tracks a file there.
        if placeholders := [f"{path}.placeholder" for path in paths if path.endswith("/")]:
            empty = self.git.text("hash-object", "--stdin")
            entries = listing(f"100644 {empty}\t{path}" for path in placeholders)
            self.git.run("update-index", "-z", "--index-info", stdin=entries)
            paths = self.untracked(left_out)
            self.git.run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=listing(placeholders)
            )
        return paths

    def check_out(self, snapshot: str, modes: Modes) -> None:
        """Capture first what may have changed since the last checkout."""
        command = ("-c", "checkout.workers=0", "read-tree", "--reset", "-u", snapshot)
        self._trusting_times().run(*command, umask=modes.umask)
        modes.restore(self.git.folder)

    def export(self, snapshot: str, paths: Iterable[str]) -> None:
        self.git.run("read-tree", snapshot)
        self.git.run("checkout-index", "-z", "--stdin", stdin=listing(paths))


def _copy_safely(root: Path, path: str, folder: Path) -> bool:
    """False if it has just been removed, or replaced by something that is no file.

    The copy may get the inode, size and second of the last one. It is dated after the index, since
    git then compares the contents too.
    """
    (copy := folder / path).parent.mkdir(parents=True, exist_ok=True)
    tomorrow = (time.time() + 86400,) * 2
    try:
        if (root / path).is_symlink():
            copy.symlink_to(os.readlink(root / path))
            if os.utime in os.supports_follow_symlinks:
                os.utime(copy, tomorrow, follow_symlinks=False)
            return True
        original = open_in(root, path)
    except PermissionError as error:
        raise Refused(f"{root / path} cannot be read: {error.strerror}. Fix that.") from None
    except OSError:
        return False
    with original, copy.open("wb") as new:
        shutil.copyfileobj(original, new)
        copy.chmod(os.fstat(original.fileno()).st_mode & 0o700 | 0o400)
    os.utime(copy, tomorrow)
    return True


class _Scan(NamedTuple):
    modes: dict[str, int]  # of the files and their folders
    sizes: dict[str, int]  # of the files
    recent: list[str]


def _scan(root: Path, paths: Iterable[str], since: int | None) -> _Scan:
    """Look at those of `paths` that are files or links. This loop is much of a large job's cost."""
    modes, sizes, recent = found = _Scan({}, {}, [])
    prefix, kinds = f"{root}/", (stat.S_IFREG, stat.S_IFLNK)

    @cache
    def is_real_folder(path: str) -> bool:
        if not path:
            return True
        with suppress(FileNotFoundError):
            above = path.rpartition("/")[0]
            if is_real_folder(above) and stat.S_ISDIR(mode := os.lstat(prefix + path).st_mode):
                modes[path] = mode
                return True
        return False

    for path in paths:
        if is_real_folder(path.rpartition("/")[0]):
            try:
                status = os.lstat(prefix + path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if stat.S_IFMT(mode := status.st_mode) in kinds:
                modes[path], sizes[path] = mode, status.st_size
                if since is not None and (
                    status.st_ctime_ns >= since or status.st_mtime_ns >= since
                ):
                    recent.append(path)
    return found
