"""Start from a large worktree that a job is done with, so that only differences are written."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import psutil

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.copy import Copy, index_of
from aicli_plugin_worktree.family import Family, Work, remove_folder
from aicli_plugin_worktree.snapshots.modes import Modes

# That of about 2,000 files. A smaller worktree is quickly made, and so stays until `cleanup`.
LARGE_INDEX_BYTES = 150_000
MAX_SPARES = 2


def keep_as_spare(family: Family, work: Work) -> None:
    """For a worktree that is about to be removed. Hold the lock."""
    if work.has_tree and _is_large(index_of(work)) and len(_spares(family, work)) < MAX_SPARES:
        with suppress(Refused, OSError):
            if not is_in_use(work):
                (copy := Copy(family, work)).capture()
                _retire(copy, work)
                remove_folder(family.folder / f"{work.pid}.spare")


def take_spare(family: Family, work: Work) -> None:
    """Put one in the place of the job's worktree, if there is one, with its view's index."""
    if not _is_large(family.folder / "folder.index"):
        return
    with family.lock():
        spare = next(iter(_spares(family, work)), None) or _from_finished_job(family, work)
        if spare is None:
            return
        # Not the folder itself, as the earlier job's sandbox may have been granted that.
        (tree := Path(work.tree)).mkdir(parents=True)
        taken = spare.rename(tree.with_name(".spare"))
    for entry in (taken / "files").iterdir():
        entry.rename(tree / entry.name)
    (taken / "index").rename(index_of(work))
    remove_folder(taken)


def _is_large(index: Path) -> bool:
    return index.exists() and index.stat().st_size >= LARGE_INDEX_BYTES


def _spares(family: Family, work: Work) -> list[Path]:
    return list(family.folder.parent.glob(f"{family.key}-*/*.spare-{work.base_modes.umask:o}"))


def _from_finished_job(family: Family, work: Work) -> Path | None:
    """One whose changes are applied, and that has nothing else of the agent's or the user's."""
    for folder in sorted(family.folder.parent.glob(f"{family.key}-*"), reverse=True):
        other = Family(family.host, folder.name)
        for done in other.members():
            is_alike = done.has_tree and done.base_modes.umask == work.base_modes.umask
            if not (is_alike and done.state == "applied" and done.filled and not done.applying):
                continue
            with suppress(Refused, OSError):
                copy = Copy(other, done)
                if _has_extras(done) or copy.traces.moves(done.filled.moves) or is_in_use(done):
                    continue
                if not _has_extras(done := copy.record()):
                    return _retire(copy, done)
    return None


def _has_extras(work: Work) -> bool:
    return bool(work.set_aside or work.left_out or work.edited_late)


def is_in_use(work: Work) -> bool:
    """As by a server that the job left running, or by the user's shell."""
    names = (work.tree, os.path.realpath(work.tree))
    for process in psutil.process_iter(["cwd", "cmdline"]):
        words = (process.info["cwd"] or "", *(process.info["cmdline"] or ()))
        if any(name in word for word in words for name in names):
            return True
    return False


def _retire(copy: Copy, work: Work) -> Path:
    """Leave in a worktree, just captured, only what its view's index has, with the usual modes."""
    family, view, modes = copy.family, copy.view, Modes(work.base_modes.umask)
    folders = [path for path, mode in view.modes.items() if stat.S_ISDIR(mode)]
    others = view.git.fields("ls-files", "--others", "--directory")
    others += (f"{folder}/.git" for folder in (".", *folders))
    # Renamed first, so that a half-emptied worktree is never taken for edits.
    rest = copy.tree.parent.rename(family.folder / f"{work.pid}.spare")
    family.give_up_tree(work)
    tree, spare = rest / copy.tree.name, rest / ".spare"
    for path in Modes.of(view.modes, modes.umask).unusual:
        (tree / path).chmod(modes.usual(view.modes[path] | stat.S_IXUSR * (path in folders)))
    (trash := rest / ".others").mkdir()
    for number, path in enumerate(path.rstrip("/") for path in others):
        with suppress(FileNotFoundError):
            (tree / path).rename(trash / str(number))
    spare.mkdir()
    tree.rename(spare / "files")
    (rest / index_of(work).name).rename(spare / "index")
    return spare.rename(family.folder / f"{work.pid}.spare-{modes.umask:o}")
