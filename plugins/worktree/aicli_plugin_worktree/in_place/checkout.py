"""Compare a checkout's files with its index, as that was when a job began.

The git that does so has a folder of its own, with a copy of the index and a few harmless settings.
So it writes nothing of the user's, and nothing in the checkout can make it run a program.
"""

import os
import re
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct

from aicli_plugin_worktree.snapshots.git import Git, borrow_objects, copy_dated, narrowing

A = TypeVar("A")
B = TypeVar("B")

# Not `trustCtime` or `checkStat`, with which git misses a file that is swapped for a similar one.
_SETTINGS = r"^core\.(excludesfile|attributesfile|filemode|symlinks|ignorecase|precomposeunicode)$"
_FLAGGED = re.compile(rb"\0[a-zS] ([^\0]*)")  # entries that git never compares with their files
_STAGED = re.compile(r"(\d+) (\w+) \d\t([^\0]*)\0.*?size: (\d+)\t[^\n]*\n", re.DOTALL)
_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"


class Status(NamedTuple):
    """A folder's path has a final slash."""

    modified: list[str]
    untracked: list[str]
    ignored: list[str]


class Special(NamedTuple):
    flagged: list[str]  # such as skip-worktree
    submodules: list[str]
    converted: list[str]  # git stores them in another form, as with LFS, apart from line endings


class Indexed(NamedTuple):
    mode: str
    blob: str
    size: int  # of the file, whose line endings may differ from those that git stores


class Checkout(Struct, frozen=True):
    """The repository or one of its submodules. All paths are from the repository's root."""

    root: str
    prefix: str  # a submodule's path, with a final slash
    ours: str  # our git folder for it
    common_dir: str  # the user's
    object_format: str
    head: str | None
    settings: dict[str, str]

    @staticmethod
    def freeze(root: Path, prefix: str, ours: Path) -> "Checkout":
        users = Git(root / prefix, {"GIT_ALLOW_PROTOCOL": "none"})
        facts = ("--git-dir", "--git-common-dir", "--show-object-format")
        found = users.text("rev-parse", *facts, "--verify", "--quiet", "HEAD", ok=(0, 1))
        git_dir, common_dir, object_format, *head = found.split("\n")
        own, common = users.folder / git_dir, users.folder / common_dir
        for name in ("objects/info", "refs", "info"):
            (ours / name).mkdir(parents=True)
        (ours / "HEAD").write_bytes(f"{head[0] if head else 'ref: refs/heads/none'}\n".encode())
        config = f"[core]\nrepositoryFormatVersion=1\n[extensions]\nobjectFormat={object_format}\n"
        (ours / "config").write_bytes(config.encode())
        borrow_objects(ours, common)
        files = {file.name: file for file in (own / "index", *own.glob("sharedindex.*"))}
        files |= {name: common / name for name in ("info/exclude", "info/attributes", "shallow")}
        for name, file in files.items():
            if file.is_file():
                with file.open("rb") as original:
                    copy_dated(original, ours / name)
        entries = users.fields("config", "--get-regexp", _SETTINGS, ok=(0, 1))
        pairs = (entry.partition("\n") for entry in entries)
        settings = {name: value if has_value else "true" for name, has_value, value in pairs}
        places = (str(root), prefix, str(ours), str(common))
        return Checkout(*places, object_format, next(iter(head), None), settings)

    @property
    def git(self) -> Git:
        folder = Path(self.root, self.prefix)
        env = {"GIT_DIR": self.ours, "GIT_WORK_TREE": str(folder)}
        for number, (name, value) in enumerate(self.settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        return Git(folder, env | {"GIT_CONFIG_COUNT": str(len(self.settings))}, own_config=True)

    def survey(self, scope: str | None) -> tuple[Status, Special]:
        """`scope` is a pathspec for where to look. With None, untracked files are left out."""
        untracked = ("-uall", "--ignored=matching") if scope else ("-uno",)
        return _together(lambda: self._status(scope, *untracked), self._special)

    def changed(self, scope: str | None) -> tuple[list[str], list[str]]:
        """The modified files, and the untracked ones."""
        if not self.git.folder.is_dir():
            return self._paths(self._without_folder().fields("ls-files")), []
        others = ("--others", "--exclude-standard", *_within(scope))
        return _together(
            lambda: self._status(scope, "-uno").modified,
            lambda: self._paths(self.git.fields("ls-files", *others)) if scope else [],
        )

    def _status(self, scope: str | None, *options: str) -> Status:
        status = Status([], [], [])
        options += ("--porcelain", "--no-renames", "--ignore-submodules=all")
        for entry in self.git.fields("status", *options, *_within(scope)):
            if (state := entry[1]) != " ":
                paths = {"?": status.untracked, "!": status.ignored}.get(state, status.modified)
                paths.append(self.prefix + entry[3:])
        return status

    def _special(self) -> Special:
        git, submodules, converted = self.git, [], []
        listed = b"\0" + git.run("ls-files", "-z", "-v")
        if os.path.exists(git.folder / ".gitmodules"):
            submodules = git.with_mode("160000")
        if b".gitattributes\0" in listed or self._has_other_attributes():
            converted = git.fields("ls-files", "--", _CONVERTED)
        return Special(
            self._paths([os.fsdecode(path) for path in _FLAGGED.findall(listed)]),
            self._paths([f"{path}/" for path in submodules]),
            self._paths(converted),
        )

    def _has_other_attributes(self) -> bool:
        config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        files = (
            Path(config_home, "git/attributes"),
            Path(self.ours, "info/attributes"),
            Path(self.root, self.prefix, ".gitattributes"),
        )
        return "core.attributesfile" in self.settings or any(map(os.path.exists, files))

    def indexed(self, paths: Collection[str]) -> dict[str, Indexed]:
        own = {path.removeprefix(self.prefix) for path in paths if path.startswith(self.prefix)}
        if not own:
            return {}
        git = self._without_folder().with_env(GIT_LITERAL_PATHSPECS=1)
        listed = os.fsdecode(git.run("ls-files", "-z", "--stage", "--debug", *narrowing(own)))
        return {
            self.prefix + path: Indexed(mode, blob, int(size))
            for mode, blob, path, size in _STAGED.findall(listed)
            if path in own and mode != "160000"
        }

    def tracks_modes(self) -> bool:
        """False where the file system cannot be trusted with the executable bit, or with links."""
        values = (self.settings.get(name, "") for name in ("core.filemode", "core.symlinks"))
        return not {value.lower() for value in values} & {"false", "no", "off", "0"}

    def _without_folder(self) -> Git:
        return Git(Path(self.ours), {"GIT_DIR": self.ours}, own_config=True)

    def _paths(self, paths: list[str]) -> list[str]:
        return [self.prefix + path for path in paths]


def _within(scope: str | None) -> tuple[str, ...]:
    return ("--", scope) if scope and scope != "." else ()


def _together(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    with ThreadPoolExecutor(1) as aside:
        later = aside.submit(second)
        return first(), later.result()
