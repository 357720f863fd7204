"""The first snapshot of the user's folder, made from git's own index and objects if possible."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from aicli_plugin_worktree.snapshots.git import borrow_objects, meanwhile
from aicli_plugin_worktree.snapshots.repository import Repository
from aicli_plugin_worktree.snapshots.store import Snapshots, View

# Git may store these files with other bytes of the same length.
_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"


def seed(snapshots: Snapshots, view: View, paths: Iterable[str], source: Repository) -> str:
    alternates = borrow_objects(snapshots.git_dir, source.git_dir)
    try:
        source.copy_index(view.index)
        snapshot = view.capture(paths, sizes=meanwhile(partial(_stored_sizes, source, view)))
        if not _link_objects(source.git_dir / "objects", snapshots.git_dir / "objects"):
            options = ("--quiet", "--revs", "--window=0", "--compression=1")
            snapshots.git.run("pack-objects", *options, "objects/pack/pack", stdin=f"{snapshot}\n")
    except BaseException:
        view.index.unlink(missing_ok=True)  # it names objects that were not copied
        raise
    finally:
        alternates.unlink()
    return snapshot


def _stored_sizes(source: Repository, view: View) -> Iterator[tuple[str, int]]:
    """Of each tracked file, as git has stored it. It is -1 where git's word cannot be taken."""
    users = source.git.with_env(GIT_INDEX_FILE=view.index, GIT_ALLOW_PROTOCOL="none")
    converted = meanwhile(partial(users.fields, "ls-files", "--", ".", _CONVERTED))
    tagged = meanwhile(partial(view.git.fields, "ls-files", "-v"))
    blobs = view.git.run("ls-files", "--format=%(objectname)")
    lines = view.git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=blobs)
    sizes = (
        (entry[2:], int(line) if entry[0] == "H" and line.isdigit() else -1)
        for entry, line in zip(tagged(), lines.splitlines(), strict=True)
    )
    return chain(sizes, zip(converted(), repeat(-1)))


def _link_objects(source: Path, target: Path) -> bool:
    """Hard links take no space, and outlast `git gc`. False where they cannot hold every object."""
    if os.name != "posix" or (source / "info/alternates").exists():
        return False
    try:
        # Packs come last, since that is where `git gc` moves objects to.
        for pattern in ("??/[0-9a-f][0-9a-f][0-9a-f]*", "pack/*.pack", "pack/*.idx"):
            for file in source.glob(pattern):
                (link := target / file.parent.name / file.name).parent.mkdir(exist_ok=True)
                if not link.exists():
                    os.link(file, link)
    except OSError:
        return False
    return True
