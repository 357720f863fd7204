"""The `.git` that an agent finds in its worktree.

It has the user's history, settings, hooks and staged changes, but its branches, index and stash
are its own. `git worktree add` would share the branches and the stash.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.left_out import DIFFS_FOLDER
from aicli_plugin_worktree.family import remove_folder
from aicli_plugin_worktree.snapshots.git import Git, borrow_objects, listing, object_stores
from aicli_plugin_worktree.snapshots.repository import Repository
from aicli_plugin_worktree.snapshots.store import View
from aicli_plugin_worktree.snapshots.untrusted import files_in, is_real_folder, open_in, read_in

FIRST_TIPS = "ai-cli-first-tips"  # the refs that a clone began with, and last its HEAD
OVERRIDES = (
    ("core.bare", "false"),
    ("core.sparseCheckout", "false"),
    ("core.logAllRefUpdates", "true"),
    ("core.excludesFile", ".git/info/ai-cli-exclude"),
    ("gc.auto", "0"),
    # Or a fetch runs git in the user's `.git`, which for a submodule fails behind the mount.
    ("core.alternateRefsCommand", "true"),
)
# Where git-crypt and transcrypt keep what their filters need.
_FOR_FILTERS = ("git-crypt", "crypt")

# These describe the user's `.git` itself.
_NOT_COPIED = ("core.worktree", "core.repositoryformatversion", "extensions.", "core.fsmonitor")

_OWN = ("local", "worktree")

Setting = tuple[str, str]


class Branches(NamedTuple):
    """The branches that an agent has made, and a pack of their commits."""

    tips: Mapping[str, str] = {}
    pack: bytes = b""


class Clone:
    """Made in two steps. Once it has the user's settings, git there may run the job's files."""

    def __init__(
        self, source: Repository, tree: Path, lender: Path, redirect: Callable[[bytes], bytes]
    ) -> None:
        """`lender` leads to the source's `.git`. `redirect` is for the paths in a hook."""
        self._lender, self._redirect = lender, redirect
        self.source, self.tree, self.git_dir = source, tree, tree / ".git"
        self.git = Git(tree, {"GIT_DIR": str(self.git_dir)}, own_config=True)

    def create(
        self,
        head: str | None,
        index: Path | None,
        branch: str | None,
        checkout: tuple[View, str] | None = None,
    ) -> None:
        """`index` is a copy of the user's. Without one, nothing is staged, and flags are as now.

        `checkout` is the view that has just written the worktree's files, and their snapshot.
        """
        source, git, git_dir = self.source, self.git, self.git_dir
        remove_folder(git_dir)
        options = ("--quiet", "--template=", f"--object-format={source.object_format}")
        Git(self.tree, own_config=True).run("init", *options)
        borrow_objects(git_dir, self._lender)
        refs = self._copy_refs()
        source.copy_ignore_rules(git_dir)
        # Not in `info/exclude`: some agents refuse to read what that or a `.gitignore` names.
        (git_dir / "info/ai-cli-exclude").write_text(f"{DIFFS_FOLDER}\n", "utf-8")
        for name in ("shallow", "info/attributes"):
            with suppress(FileNotFoundError):
                shutil.copyfile(source.readable_dirs.shared / name, git_dir / name)
        for name in ("hooks", *_FOR_FILTERS):
            self._copy(name)
        branch = branch or source.branch()
        git.run("symbolic-ref", "HEAD", "refs/heads/ai-cli" if branch == "HEAD" else branch)
        if head:
            git.run("update-ref", "HEAD", head)
        if index and index.exists():
            shutil.copyfile(index, git_dir / "index")
        else:
            git.run("read-tree", head or "--empty")
            self._copy_flags()
        if not (checkout and self._take_times(*checkout)):
            git.run("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
        (git_dir / FIRST_TIPS).write_bytes(refs + f"{head or ''}\n".encode())

    def _take_times(self, view: View, snapshot: str) -> bool:
        """Remake the index from the view's, so that git need not read every file to refresh it.

        False if it has more than that can hold, such as a conflict.
        """
        index = self.git_dir / "index"
        flagged = re.search(rb"\0[^H] ", b"\0" + self.git.run("ls-files", "-z", "-v"))
        theirs = view.git.with_env(
            GIT_INDEX_FILE=index,
            GIT_ALTERNATE_OBJECT_DIRECTORIES=object_stores(self.git_dir / "objects"),
        )
        fields = theirs.fields("diff-index", "--cached", "--ignore-submodules=none", snapshot, "--")
        entries = {path: it.split() for it, path in zip(fields[::2], fields[1::2], strict=True)}
        empty = self.git.text("hash-object", "--stdin")  # as after `git add --intent-to-add`
        if flagged or any(status == "U" or blob == empty for *_, blob, status in entries.values()):
            return False
        written = view.index.stat().st_mtime_ns
        shutil.copyfile(view.index, index)
        # Removals come first, so that a file may take the place of a folder.
        ordered = sorted(entries.items(), key=lambda entry: entry[1][-1] != "D")
        staged = listing(f"{mode} {blob}\t{path}" for path, (_, mode, _, blob, _) in ordered)
        for command in (("update-index", "-z", "--index-info"), ("write-tree", "--missing-ok")):
            os.utime(index, ns=(later := written + 3600 * 10**9, later))  # so that none is reread
            self.git.run(*command, stdin=staged)
        os.utime(index, ns=(written, written))
        return True

    def _copy_refs(self) -> bytes:
        kinds = ("refs/heads", "refs/remotes", "refs/tags", "refs/notes")
        style = "--format=%(objectname) %(refname) %(symref)"
        refs = []
        for line in self.source.git.run("for-each-ref", style, *kinds).splitlines():
            ref, _, target = line.rpartition(b" ")
            refs.append(ref + b"\n")
            if target:  # such as origin/HEAD, which names the default branch
                self.git.run("symbolic-ref", os.fsdecode(ref.split()[1]), os.fsdecode(target))
        (self.git_dir / "packed-refs").write_bytes(b"".join(refs))
        return b"".join(refs)

    def adopt(self, branches: Branches) -> None:
        """Add those of an earlier clone's branches whose names are free."""
        if not branches.tips:
            return
        with suppress(Refused):  # the commits beneath them may be gone
            self.git.run("index-pack", "--stdin", stdin=branches.pack)
            for ref, commit in branches.tips.items():
                self.git.run("rev-list", "--quiet", commit, "--not", "--all")
                if not self.git.commit_id(ref):
                    self.git.run("update-ref", ref, commit)
                    tips = self.git_dir / FIRST_TIPS
                    tips.write_bytes(os.fsencode(f"{commit} {ref}\n") + tips.read_bytes())

    def _copy(self, name: str) -> None:
        """Copied, so that a hook that the agent installs is not installed for the user too."""
        source, top = self.source, self.source.git_dir.resolve()
        if source.is_trusted and (top / name).is_symlink() and (top / name).is_dir():
            paths: Iterable[str] = [f"{name}/{file.name}" for file in (top / name).iterdir()]
        else:
            paths = files_in(top, name)
        for path in (path for path in paths if not path.endswith(".sample")):
            original, copy = top / path, self.git_dir / path
            with suppress(OSError):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if os.path.isfile(original) and not _is_reached_directly(top, path):
                    copy.symlink_to(self._target_of(original, copy))
                    continue
                with open_in(top, path) as file:
                    copy.write_bytes(self._redirect(file.read()))
                    copy.chmod(os.fstat(file.fileno()).st_mode & 0o777)

    def _target_of(self, link: Path, copy: Path) -> Path:
        """A link into the project leads into the worktree."""
        target = link.resolve()
        if target.is_relative_to(self.source.root):
            inside = self.tree / target.relative_to(self.source.root)
            if not inside.is_relative_to(self.git_dir):
                return Path(os.path.relpath(inside, copy.parent))
        return target

    def _copy_flags(self) -> None:
        """These keep a private edit, such as a password, out of `git commit -a`."""
        tags = {entry[2:]: entry[0] for entry in self.source.git.fields("ls-files", "-v")}
        for flag, flagged in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
            self.flag(flag, [path for path, tag in tags.items() if tag in flagged])

    def flag(self, flag: str, paths: list[str]) -> None:
        if paths:
            tracked = set(self.git.fields("ls-files")).intersection(paths)
            self.git.run("update-index", flag, "-z", "--stdin", stdin=listing(tracked))

    def configure(self, more: Iterable[Setting]) -> None:
        """The user's settings are copied, not included, so that the agent can replace one."""
        own, shared = self._users_settings()
        everywhere = _settings(Git(self.tree, {"GIT_DIR": os.devnull}), "--includes")
        usual, here = dict(setting for _, setting in everywhere), dict(shared)
        # What `includeIf` gives the user's folder for its path, such as an identity.
        differing = {key for key in here if usual.get(key) != here[key]}
        by_place = [it for it in shared if it[0] in differing and not it[0].startswith("include")]
        own = [(key, value) for key, value in own if not key.startswith(_NOT_COPIED)]
        settings = [*by_place, *own]
        self._append([*settings, *self._anchored(settings), *OVERRIDES, *more])

    def _users_settings(self) -> tuple[list[Setting], list[Setting]]:
        """The repository's own, and those that it gets from the user's and the system's files."""
        source = self.source
        if source.is_trusted:
            found = _settings(source.git, "--includes")
            own = [it for scope, it in found if scope in _OWN and not it[0].startswith("include")]
            return own, [it for scope, it in found if scope not in _OWN]
        # A job's file is parsed, and no more. What it includes is left for git in the sandbox.
        (self.git_dir / "theirs").write_bytes(read_in(source.git_dir, "config"))
        found = _settings(self.git, "--no-includes", "--file", str(self.git_dir / "theirs"))
        (self.git_dir / "theirs").unlink()
        there = Git(self.tree, {"GIT_DIR": str(source.dirs.own)})
        return [it for _, it in found], [it for _, it in _settings(there, "--includes", "--global")]

    def _anchored(self, settings: Iterable[Setting]) -> Iterator[Setting]:
        """A relative path that leaves the user's folder means that path from there."""
        root = self.source.root.as_posix()
        for key, value in settings:
            is_remote = key.startswith("remote.") and key.endswith((".url", ".pushurl"))
            if is_remote and value.startswith(("./", "../")):
                yield f"url.{root}/{value}.insteadOf", value
            elif key == "core.hookspath" and value.startswith(".."):
                yield key, f"{root}/{value}"
            elif key == "core.hookspath" or key.startswith("filter."):
                new = os.fsdecode(self._redirect(os.fsencode(value)))
                yield from [(key, new)] if new != value else ()

    def _append(self, settings: Iterable[Setting]) -> None:
        with (self.git_dir / "config").open("ab") as config:
            for key, value in settings:
                (section, *middle, name) = key.split(".")
                heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
                config.write(os.fsencode(f"[{heading}]\n\t{name} = {_quoted(value)}\n"))


def _is_reached_directly(top: Path, path: str) -> bool:
    return is_real_folder(top, Path(path).parent) and not (top / path).is_symlink()


def _settings(git: Git, *options: str) -> list[tuple[str, Setting]]:
    """Each setting with its scope, without those that come from the command line."""
    fields = git.fields("config", *options, "--list", "--show-scope", ok=(0, 128))
    settings = []
    for scope, setting in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = setting.partition("\n")
        if scope != "command" or "--file" in options:
            settings.append((scope, (key, value if has_value else "true")))
    return settings


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
