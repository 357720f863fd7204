"""Merge a job's changes into the user's folder: all of them, or none."""

import os
import shutil
import stat
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.family import Family, Work, remove_folder
from aicli_plugin_worktree.git import name_some, readable
from aicli_plugin_worktree.repository import Repository


def merge_into_folder(family: Family, work: Work) -> None:
    """Call this holding the family's lock."""
    base, result = family.span(work)
    repository, snapshots = Repository(Path(work.root)), family.snapshots
    # A file that the job had or made counts, even if git ignores it by now.
    known = snapshots.git.fields("ls-tree", "-r", "--name-only", base)
    paths = [*repository.files()[0], *known, *snapshots.changed(base, result)]
    now = family.capture_folder(repository, paths)
    merged, conflicts = snapshots.merge(base, now, result)
    if conflicts:
        raise Refused(
            f"Nothing was applied: job {work.pid} conflicts with the folder in "
            f"{name_some(conflicts, 50)}. Undo the folder's edits there and apply again, "
            "merge by hand from `ai-cli diff`, or discard the job and run it again."
        )
    changed = snapshots.changed(now, merged)
    try:
        _write(family, repository, merged, changed)
    except OSError as error:
        raise Refused(f"Nothing was applied: {error}. Fix that, and apply again.") from None


def _write(family: Family, repository: Repository, merged: str, changed: dict[str, str]) -> None:
    """Write the new files beside the folder's first, so that all that remains is to rename."""
    root = repository.root
    stage = Path(tempfile.mkdtemp(prefix=".ai-cli-apply-", dir=root))
    new, old = stage / "new", stage / "old"
    written = [path for path, status in changed.items() if status != "D"]
    try:
        (stage / ".gitignore").write_bytes(b"*\n")
        new.mkdir()
        family.snapshots.view(new, stage / "index").export(merged, written)
        edited = family.folder_view(repository).git.fields("diff-files", "--name-only")
        if meanwhile := [path for path in edited if path in changed]:
            raise OSError(f"something else is writing to {name_some(meanwhile)}")
        with ExitStack() as undo:
            for path in sorted(changed, key=lambda path: changed[path] != "D"):
                _change(changed[path], root, path, new / path, old / path, undo)
            undo.pop_all()
    except BaseException as error:
        if any(not path.is_dir() for path in old.rglob("*")):
            raise Refused(
                f"Apply failed and could not be undone: {error}. Move your files back from {old}."
            ) from error
        remove_folder(stage)
        raise
    remove_folder(stage)
    for path in changed.keys() - written:
        _remove_empty_parents(root, path)


def _change(status: str, root: Path, path: str, new: Path, backup: Path, undo: ExitStack) -> None:
    """At every moment, a file that stays has all of its old contents or all of its new."""
    target = root / path
    if status == "A":
        _make_room(root, path, undo)
        new.replace(target)
        undo.callback(target.unlink)
        return
    backup.parent.mkdir(parents=True, exist_ok=True)
    try:
        if status == "D":
            target.replace(backup)
        else:
            shutil.copy2(target, backup, follow_symlinks=False)
            if status == "M":
                _keep_permissions(target, new)
            new.replace(target)
    except OSError:
        backup.unlink(missing_ok=True)
        raise
    undo.callback(backup.replace, target)


def _keep_permissions(old: Path, new: Path) -> None:
    """Git knows only whether a file is executable. A private file must stay private."""
    if not new.is_symlink():
        mode = stat.S_IMODE(old.stat().st_mode)
        if bool(mode & stat.S_IXUSR) != bool(new.stat().st_mode & stat.S_IXUSR):
            mode = mode & ~0o111 if mode & stat.S_IXUSR else mode | (mode & 0o444) >> 2
        new.chmod(mode)


def _make_room(root: Path, path: str, undo: ExitStack) -> None:
    """What git ignores was not in the merge, so it may be in the way. Links are not followed."""
    in_the_way = OSError(f"an ignored file or link is in the way of {readable(path)}")
    for folder in (root / parent for parent in reversed(Path(path).parents)):
        if not os.path.lexists(folder):
            folder.mkdir()
            undo.callback(folder.rmdir)
        elif folder.is_symlink() or not folder.is_dir():
            raise in_the_way
    target = root / path
    if target.is_dir() and not target.is_symlink():
        for emptied, _, files in os.walk(target, topdown=False):
            if files:
                raise in_the_way
            os.rmdir(emptied)
            undo.callback(os.mkdir, emptied)
    elif os.path.lexists(target):
        raise in_the_way


def _remove_empty_parents(root: Path, path: str) -> None:
    with suppress(OSError):
        for parent in Path(path).parents[:-1]:
            if (root / parent).resolve() != root / parent or (root / parent).samefile("."):
                return
            (root / parent).rmdir()
