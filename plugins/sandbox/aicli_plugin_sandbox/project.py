"""The files in a job's folder that make other programs run something, outside any sandbox."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

SETTINGS = ".ai-cli.toml"
_READ_ONLY = (".git", SETTINGS)
_IN_GIT = ("config", "config.worktree", "commondir", "hooks")
# These are the project's own files, and editing them may be the task. So they are only reported.
_REPORTED = (".envrc", ".husky", ".mcp.json", ".vscode/tasks.json", ".vscode/settings.json")


def read_only_paths(folder: str) -> Iterator[str]:
    """The folder's own, its submodules', and those of repositories that lie directly in it."""
    yield from (os.path.join(folder, name) for name in _READ_ONLY)
    inner: list[str] = []
    with suppress(OSError):
        inner += [entry.name for entry in os.scandir(folder) if entry.is_dir()]
        if (modules := Path(folder, ".gitmodules")).is_file():
            inner += re.findall(r"(?m)^\s*path\s*=\s*(.+?)\s*$", os.fsdecode(modules.read_bytes()))
    paths = (os.path.join(folder, each, name) for each in inner for name in _READ_ONLY)
    yield from filter(os.path.lexists, paths)


def reported_paths(folder: str, logins: Iterable[str]) -> Iterator[str]:
    """An agent's settings in a project have the name of its folder in the user's home."""
    agents = {name for path in logins if (name := Path(path).name).startswith(".")}
    yield from (os.path.join(folder, name) for name in (*_REPORTED, *sorted(agents)))
    for path in read_only_paths(folder):
        if path.endswith(".git") and not os.path.isfile(path):  # the job may be the one to make it
            yield from (os.path.join(path, name) for name in _IN_GIT)
        else:
            yield path


def git_folders(checkout: Path) -> Iterator[str]:
    """Where a linked worktree or a submodule keeps its history."""
    with suppress(OSError):
        if (link := checkout / ".git").is_file():
            target = os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
            yield str(checkout / target)
