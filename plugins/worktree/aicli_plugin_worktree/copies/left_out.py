"""The files in a worktree that no snapshot holds: caches, and some that may be an agent's work."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from aicli_plugin_worktree.snapshots.untrusted import is_real_folder

DIFFS_FOLDER = ".ai-cli-diffs"
_CACHE_NAME = re.compile(
    r"__pycache__|node_modules|\.[\w-]*cache|.*\.(pyc|egg-info|tsbuildinfo)"
    rf"|\.(coverage|gradle|hypothesis|tox|DS_Store)|{re.escape(DIFFS_FOLDER)}"
)
# Only where git ignores them: a project may well keep its own files in a folder of such a name.
_BUILD_FOLDERS = {"build", "coverage", "dist", "htmlcov", "target", ".next", ".nuxt", ".turbo"}
_PYTHONS = ("bin/python", "Scripts/python.exe")


def cache_finder(tree: Path) -> Callable[[str], str | None]:
    """A function that gives the cache or set of installed packages that a path is part of."""

    def has(folder: str, *names: str) -> bool:
        return any(os.path.lexists(f"{tree}/{folder}/{name}") for name in names)

    @cache
    def cache_around(path: str) -> str | None:
        parent, _, name = path.rstrip("/").rpartition("/")
        if parent and (found := cache_around(parent)):
            return found
        is_marked = has(path, "CACHEDIR.TAG") or (has(path, "pyvenv.cfg") and has(path, *_PYTHONS))
        return path if is_marked or _CACHE_NAME.fullmatch(name) else None

    return cache_around


def is_handmade(tree: Path, cache: str) -> bool:
    """Whether this is a `node_modules/` below the root in which no installer has left its files."""
    return cache.endswith("/node_modules/") and not any((tree / cache).glob(".*"))


def is_by_product(tree: Path, path: str, by_products: Mapping[str, float]) -> bool:
    """Whether a file is one of these, or in one, and was not written to after the given time."""
    since, name = 0.0, path
    while name:
        since = max(since, by_products.get(name, 0), by_products.get(f"{name}/", 0))
        name = name.rpartition("/")[0]
    try:
        status = os.lstat(tree / path)
    except OSError:
        return False
    # A carried file keeps its mtime, which may be in the future. On Windows, ctime is its birth.
    return (status.st_ctime if os.name == "posix" else status.st_mtime) <= since


def left_out_work(
    tree: Path, paths: list[str], by_products: Mapping[str, float]
) -> tuple[str, ...]:
    """Those of `paths` that hold something other than caches, build output and `by_products`."""
    cache_around = cache_finder(tree)

    def holds_work(path: str) -> bool:
        if cache_around(path):
            return False
        file = tree / path
        if is_real_folder(tree.parent, os.path.normpath(f"{tree.name}/{path}")):
            return any(holds_work(f"{path}/{inner.name}") for inner in file.glob("*"))
        return (file.is_symlink() or file.is_file()) and not is_by_product(tree, path, by_products)

    # Git also lists a folder that is not ignored itself, if all that is in it is.
    parents = {Path(path).parent for path in paths}
    innermost = (path for path in paths if Path(path) not in parents)
    innermost = (p for p in innermost if not (p.endswith("/") and Path(p).name in _BUILD_FOLDERS))
    return tuple(path for path in innermost if holds_work(path.rstrip("/")))
