"""Which files a search looks at: those that `.gitignore` does not exclude."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from aicli_core.api import find_program

_SUBMODULE = "160000 "
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set inside a git hook


def list_files(folder: Path, root: Path) -> list[str]:
    """Sorted paths from `folder`, with forward slashes. An ignored `folder` is still listed."""
    return sorted(_ask_git(folder, root) or _walk(folder, "", _outer_rules(folder, root)))


def git_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}


def _ask_git(folder: Path, root: Path) -> set[str]:
    """Much quicker than matching the rules here. Empty outside a repository."""
    git = find_program("git")
    if git is None:
        return set()
    env = git_environment()

    def ask(*options: str) -> list[str]:
        # A repository's fsmonitor setting is a command, which a read-only job must not run.
        argv = [git, "-c", "core.fsmonitor=false", "ls-files", "-z", *options]
        done = subprocess.run(argv, cwd=folder, env=env, input=b"", capture_output=True)
        return os.fsdecode(done.stdout).split("\0")[:-1]

    paths = set(ask("--others", "--exclude-standard"))
    for entry in ask("--stage"):
        path = entry.partition("\t")[2]
        paths.add(f"{path}/" if entry.startswith(_SUBMODULE) else path)
    for nested in [path for path in paths if path.endswith("/")]:
        paths.remove(nested)
        if nested != "./" and (folder / nested).is_dir() and not (folder / nested).is_symlink():
            paths.update(nested + path for path in list_files(folder / nested, root))
    return paths


# The rules of one .gitignore, with the length of its folder's path.
_Rules = list[tuple[int, GitIgnoreSpec]]


def _walk(folder: Path, prefix: str, outer: _Rules) -> Iterator[str]:
    rules = _rules_in(folder) + outer
    base = os.path.join(folder, "").replace(os.sep, "/")
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            name = f"{entry.name}/" if is_folder else entry.name
            if entry.name == ".git" or _is_ignored(base + name, rules):
                continue
            if is_folder:
                yield from _walk(folder / entry.name, prefix + name, rules)
            else:
                yield prefix + name


def _is_ignored(path: str, nearest_first: _Rules) -> bool:
    for start, spec in nearest_first:
        if (verdict := spec.check_file(path[start:]).include) is not None:
            return verdict
    return False


def _outer_rules(folder: Path, root: Path) -> _Rules:
    parents = [parent for parent in folder.parents if parent.is_relative_to(root)]
    rules = [rule for parent in parents for rule in _rules_in(parent)]
    return [] if _is_ignored(f"{folder.as_posix()}/", rules) else rules


def _rules_in(folder: Path) -> _Rules:
    path = folder / ".gitignore"
    if not os.path.isfile(path):
        return []
    patterns: list[Any] = []
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        with suppress(ValueError):  # git skips a bad pattern too
            patterns.extend(GitIgnoreSpec.from_lines([line]).patterns)
    return [(len(os.path.join(folder, "")), GitIgnoreSpec(patterns))]
