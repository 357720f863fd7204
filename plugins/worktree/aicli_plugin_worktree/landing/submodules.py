"""Which of a job's changes lie in repositories inside the user's."""

import os
from collections.abc import Container, Iterable
from pathlib import Path, PurePosixPath


def by_submodule(
    root: Path, paths: Iterable[str], known: Container[str] = ()
) -> dict[str, list[str]]:
    """By the outermost repository around them, those of `paths` that have one, from its root.

    A folder in `known` counts as one even if it has no `.git`.
    """
    found: dict[str, list[str]] = {}
    for path in paths:
        for folder in map(str, reversed(PurePosixPath(path).parents[:-1])):
            if folder in found or folder in known or os.path.lexists(root / folder / ".git"):
                found.setdefault(folder, []).append(path[len(folder) + 1 :])
                break
    return found
