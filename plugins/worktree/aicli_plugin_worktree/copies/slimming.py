"""Free the ignored files that were copied for a job, so that a batch does not fill the disk."""

import os
from pathlib import Path

from aicli_plugin_worktree.copies.copy import Copy
from aicli_plugin_worktree.family import Family, Work, remove_folder
from aicli_plugin_worktree.snapshots.untrusted import is_real_folder


def give_up_ignored(family: Family, work: Work) -> None:
    """Those that hold none of the job's work. A follow-up gets them from the folder again."""
    copy = Copy(family, work)
    if not (work.by_products and copy.is_there):
        return
    left_out = set(map(Path, work.left_out))
    kept = {*left_out, *map(Path, [*copy.view.paths(), *work.layers])}
    kept |= {parent for path in kept for parent in path.parents}
    for path in map(Path, work.by_products):
        # Without a .gitignore, the files that it names would count as changes.
        is_needed = path in kept or left_out & set(path.parents) or path.name == ".gitignore"
        is_copied = ".." not in path.parts and os.path.lexists(work.root / path)
        if is_copied and not is_needed and is_real_folder(copy.tree, path.parent):
            remove_folder(copy.tree / path)
