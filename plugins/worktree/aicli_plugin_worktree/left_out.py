"""The files in a worktree that no snapshot holds, and that may be an agent's work."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from aicli_plugin_worktree.git import Git, readable

_CACHE_NAME = re.compile(
    r"[._].*cache_*|node_modules|.*\.(pyc|egg-info|tsbuildinfo)|\.(coverage|gradle|tox|DS_Store)"
)
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")


def left_out_files(git: Git, submodules: Iterable[str]) -> tuple[str, ...]:
    """What is ignored, bar caches and installed packages, and submodules that are not empty."""
    tree, ignored = git.folder, git.ignored()
    # Git also lists a folder that is not ignored itself, if all that is in it is.
    parents = {Path(path).parent for path in ignored}
    paths = [path for path in ignored if Path(path) not in parents and not _is_cache(tree, path)]
    paths += [path for path in submodules if any((tree / path).glob("*"))]
    return tuple(map(readable, paths))


def _is_cache(tree: Path, path: str) -> bool:
    return any(
        _CACHE_NAME.fullmatch(part.name)
        or any(os.path.exists(tree / part / marker) for marker in _CACHE_MARKERS)
        for part in (Path(path), *Path(path).parents[:-1])
    )
