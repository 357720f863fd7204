"""The files in a worktree that no snapshot holds: caches, and some that may be an agent's work."""

import os
import re
from collections.abc import Callable, Container, Mapping
from functools import cache
from pathlib import Path

DIFFS_FOLDER = ".ai-cli-diffs"
_CACHE_NAME = re.compile(
    r"__pycache__|node_modules|\.[\w-]*cache|.*\.(pyc|egg-info|tsbuildinfo)"
    rf"|\.(coverage|gradle|hypothesis|tox|DS_Store)|{re.escape(DIFFS_FOLDER)}"
)
# Only where git ignores them: a project may well keep its own files in a folder of such a name.
_BUILD_FOLDERS = {"build", "coverage", "dist", "htmlcov", "target", ".next", ".nuxt", ".turbo"}
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")


def cache_finder(tree: Path) -> Callable[[str], str | None]:
    """A function that gives the cache or set of installed packages that a path is part of."""

    @cache
    def cache_around(path: str) -> str | None:
        parent, _, name = path.rstrip("/").rpartition("/")
        if parent and (found := cache_around(parent)):
            return found
        is_marked = any(os.path.exists(tree / path / marker) for marker in _CACHE_MARKERS)
        return path if is_marked or _CACHE_NAME.fullmatch(name) else None

    return cache_around


def left_out_work(
    tree: Path, paths: list[str], ours: Container[str], by_products: Mapping[str, float]
) -> tuple[str, ...]:
    """Those of `paths` that hold something other than caches, build output and `ours`.

    `by_products` count only if they were written to after the given times.
    """
    cache_around = cache_finder(tree)

    def holds_work(path: str, since: float) -> bool:
        if path in ours or cache_around(path):
            return False
        file = tree / path
        if file.is_dir() and not file.is_symlink():
            return any(holds_work(f"{path}/{inner.name}", since) for inner in file.glob("*"))
        try:
            status = file.lstat()
        except OSError:
            return False
        return max(status.st_mtime, status.st_ctime) > since

    # Git also lists a folder that is not ignored itself, if all that is in it is.
    parents = {Path(path).parent for path in paths}
    innermost = (path for path in paths if Path(path) not in parents)
    innermost = (p for p in innermost if not (p.endswith("/") and Path(p).name in _BUILD_FOLDERS))
    return tuple(p for p in innermost if holds_work(p.rstrip("/"), by_products.get(p, 0)))
