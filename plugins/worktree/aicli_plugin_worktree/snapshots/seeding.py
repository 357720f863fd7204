"""The first snapshot of the user's folder, made from git's own index and objects if possible."""

import os
from collections.abc import Iterable
from functools import partial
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
        snapshot = view.capture(paths, sizes=meanwhile(partial(_stored_sizes, source, view.index)))
        if not _link_objects(source.git_dir / "objects", snapshots.git_dir / "objects"):
            options = ("--quiet", "--revs", "--window=0", "--compression=1")
            snapshots.git.run("pack-objects", *options, "objects/pack/pack", stdin=f"{snapshot}\n")
    except BaseException:
        view.index.unlink(missing_ok=True)  # it names objects that were not copied
        raise
    finally:
        alternates.unlink()
    return snapshot


def _stored_sizes(source: Repository, index: Path) -> dict[str, int]:
    """Of each tracked file, as git has stored it. It is -1 where git's word cannot be taken."""
    git = source.git.with_env(GIT_INDEX_FILE=index, GIT_ALLOW_PROTOCOL="none")
    entries = [entry.split("\t", 1) for entry in git.fields("ls-files", "-v", "--stage")]
    plain = {path: details[9:-2] for details, path in entries if details[:4] in ("H 10", "H 12")}
    options = ("--batch-check=%(objectsize)", "--buffer")
    lines = git.text("cat-file", *options, stdin="\n".join(plain.values())).split("\n")
    sizes = dict.fromkeys((path for _, path in entries), -1)
    sizes.update(
        (path, int(line)) for path, line in zip(plain, lines, strict=False) if line.isdigit()
    )
    return sizes | dict.fromkeys(git.fields("ls-files", "--", ".", _CONVERTED), -1)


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
