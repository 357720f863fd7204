"""A private git store of folders' contents, byte for byte. A snapshot is a tree's id.

It depends on nothing in the user's repository or the agent's, so no `git gc` can take work away,
and no hook, filter or line-ending rule of theirs runs.
"""

import os
import re
import stat
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from aicli_plugin_worktree.git import Git, borrow_objects, listing, readable

ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n"
MAX_LISTED_BYTES = 6000


class Snapshots:
    def __init__(self, git_dir: Path) -> None:
        self.git_dir = git_dir
        self.git = Git(git_dir, {"GIT_DIR": str(git_dir)}, own_config=True)

    def create(self, object_format: str) -> None:
        (self.git_dir / "info").mkdir(parents=True, exist_ok=True)
        self.git.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        (self.git_dir / "info/attributes").write_text(ATTRIBUTES, "utf-8")

    def seed(self, view: "View", paths: Iterable[str], source: Path) -> str:
        """Take a first snapshot. Copying packed objects from `source` beats writing each anew."""
        alternates = borrow_objects(self.git_dir, source)
        try:
            snapshot = view.capture(paths)
            options = ("--quiet", "--revs", "--window=0", "--compression=1")
            self.git.run("pack-objects", *options, "objects/pack/pack", stdin=f"{snapshot}\n")
        except BaseException:
            view.index.unlink(missing_ok=True)  # it names objects that were not copied
            raise
        finally:
            alternates.unlink()
        self.git.run("prune-packed", "--quiet")
        return snapshot

    def view(self, folder: Path, index: Path) -> "View":
        env = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": index}
        return View(Git(folder, {k: str(v) for k, v in env.items()}, own_config=True), index)

    def diff(self, old: str, new: str, *options: str) -> bytes:
        return self.git.run(
            "-c", "core.quotePath=false", "diff-tree", "-p", "-M", *options, old, new
        )

    def changed(self, old: str, new: str) -> dict[str, str]:
        """By path: A for added, D for deleted, another letter for modified."""
        fields = self.git.fields("diff-tree", "-r", "--name-status", old, new)
        return dict(zip(fields[1::2], fields[::2], strict=True))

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


class View:
    """One folder, with the index that lets git skip its unchanged files. One user at a time."""

    def __init__(self, git: Git, index: Path) -> None:
        self.git = git
        self.index = index
        Path(f"{index}.lock").unlink(missing_ok=True)  # left by a git that was killed

    def capture(self, paths: Iterable[str]) -> str:
        """Take a snapshot of those of `paths` that are files or links now."""
        present = _existing(self.git.folder, paths)
        gone = set(self.git.fields("ls-files")).difference(present)
        self.git.run("update-index", "--force-remove", "-z", "--stdin", stdin=listing(gone))
        self.git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=listing(present))
        return self.git.text("write-tree")

    def capture_all(self, left_out: tuple[str, ...], also: Iterable[str] = ()) -> str:
        """Take a snapshot of the files checked out here, and of new ones that are not ignored."""
        paths = self.git.fields("ls-files") + self._untracked(left_out)
        return self.capture(paths + [path for path in also if not path.startswith(left_out)])

    def _untracked(self, left_out: tuple[str, ...]) -> list[str]:
        paths = []
        for path in self.git.fields("ls-files", "--others", "--exclude-standard"):
            if path.startswith(left_out):
                continue
            if path.endswith("/"):
                # Git looks into a repository that the agent made only once it tracks a file there.
                empty = self.git.text("hash-object", "--stdin")
                entry = f"100644,{empty},{path}.placeholder"
                self.git.run("update-index", "--add", "--replace", "--cacheinfo", entry)
            paths.append(path)
        return self._untracked(left_out) if any(path.endswith("/") for path in paths) else paths

    def check_out(self, snapshot: str) -> None:
        self.git.run("-c", "checkout.workers=0", "read-tree", "--reset", "-u", snapshot)

    def export(self, snapshot: str, paths: Iterable[str]) -> None:
        self.git.run("read-tree", snapshot)
        self.git.run("checkout-index", "-z", "--stdin", stdin=listing(paths))


def _existing(root: Path, paths: Iterable[str]) -> list[str]:
    @cache
    def is_real_folder(path: str) -> bool:
        return not path or (is_real_folder(path.rpartition("/")[0]) and kind(path) == stat.S_IFDIR)

    def kind(path: str) -> int:
        try:
            return stat.S_IFMT(os.lstat(f"{root}/{path}").st_mode)
        except FileNotFoundError:
            return 0

    return [
        path
        for path in sorted(set(paths))
        if is_real_folder(path.rpartition("/")[0]) and kind(path) in (stat.S_IFREG, stat.S_IFLNK)
    ]
