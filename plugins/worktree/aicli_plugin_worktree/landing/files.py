"""Replace files in the user's folder in a way that can be taken back at any point."""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from aicli_core.api import name_some
from aicli_plugin_worktree.family import Applying, Work
from aicli_plugin_worktree.snapshots.git import readable
from aicli_plugin_worktree.snapshots.modes import Modes, executable_like
from aicli_plugin_worktree.snapshots.store import Snapshots


def write(snapshots: Snapshots, root: Path, applying: Applying, modes: Modes) -> None:
    """Write the new files beside the folder's first, so that all that remains is to rename."""
    if not (changed := snapshots.changed(applying.before, applying.after)):
        return
    stage = root / applying.stage
    new, old = stage / "new", stage / "old"
    stage.mkdir(mode=0o700)
    (stage / ".gitignore").write_bytes(b"*\n")
    new.mkdir()
    written = [path for path, status in changed.items() if status != "D"]
    with snapshots.scratch() as scratch:
        snapshots.view(new, scratch / "index").export(applying.after, written)
    moves = snapshots.moves(applying.before, applying.after)
    sources = {target: source for source, target in moves.items()}
    for path in written:
        before = sources.get(path) if changed[path] == "A" else path
        _set_permissions(modes, path, new / path, root / before if before else None)
    now = snapshots.capture(root, (path for path, status in changed.items() if status != "A"))
    if meanwhile := list(snapshots.changed(applying.before, now)):
        raise OSError(f"something else is writing to {name_some(meanwhile)}")
    old.mkdir()
    for path in sorted(changed, key=lambda path: changed[path] != "D"):
        _change(changed[path], root, modes, path, new / path, old / path)


def carry_edits_back(snapshots: Snapshots, root: Path, applying: Applying) -> tuple[str, list[str]]:
    """Merge what was edited since `write` into the old files that `take_back` restores.

    Gives a snapshot of the written files as they are, and those whose edits could not be merged.
    """
    stage, written = root / applying.stage, _written(snapshots, root, applying)
    now = snapshots.capture(root, written)
    if not (edited := written.intersection(snapshots.changed(applying.after, now))):
        return now, []
    sides = map(snapshots.git.tree_versions, (applying.after, now, applying.before))
    merged, conflicts = snapshots.merge_files(
        *(snapshots.tree_of({path: it[path] for path in edited & it.keys()}) for it in sides)
    )
    clean = edited.intersection(snapshots.git.tree_versions(merged)).difference(conflicts)
    clean = {path for path in clean if os.path.lexists(stage / "old" / path)}
    with TemporaryDirectory(dir=stage) as folder, snapshots.scratch() as scratch:
        snapshots.view(Path(folder), scratch / "index").export(merged, clean)
        for path in clean:
            _set_permissions(Modes(), path, Path(folder, path), stage / "old" / path)
            Path(folder, path).replace(stage / "old" / path)
    return now, sorted(edited - clean)


def _written(snapshots: Snapshots, root: Path, applying: Applying) -> set[str]:
    """The new files that `write` has moved into the folder."""
    changed, new = snapshots.changed(applying.before, applying.after), root / applying.stage / "new"
    return {p for p, status in changed.items() if status != "D" and not os.path.lexists(new / p)}


def take_back(snapshots: Snapshots, root: Path, applying: Applying, *, but: Iterable[str]) -> None:
    stage, changed = root / applying.stage, snapshots.changed(applying.before, applying.after)
    moved = _written(snapshots, root, applying).difference(but)
    for path in moved:
        if changed[path] == "A":
            (root / path).unlink(missing_ok=True)
    for folder in sorted(applying.new_folders, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()
    for path, status in changed.items():
        target, backup = root / path, stage / "old" / path
        is_free = not os.path.lexists(target) if status == "D" else path in moved
        if status != "A" and is_free and os.path.lexists(backup):
            target.parent.mkdir(parents=True, exist_ok=True)
            backup.replace(target)


def withdraw_permissions(root: Path, work: Work) -> None:
    for path, bits in work.withdrawn_permissions().items():
        with suppress(OSError):
            if (file := root / path).resolve() == file:
                file.chmod(stat.S_IMODE(file.stat().st_mode) & ~bits)


def remove_empty_parents(root: Path, path: str) -> None:
    with suppress(OSError):
        for parent in Path(path).parents[:-1]:
            if (root / parent).resolve() != root / parent or (root / parent).samefile("."):
                return
            (root / parent).rmdir()


def _change(status: str, root: Path, modes: Modes, path: str, new: Path, backup: Path) -> None:
    """At every moment, a file that stays has all of its old contents or all of its new."""
    target = root / path
    if status == "A":
        _make_room(root, modes, path)
        new.replace(target)
        return
    backup.parent.mkdir(parents=True, exist_ok=True)
    if status == "D":
        target.replace(backup)
        return
    shutil.copy2(target, backup, follow_symlinks=False)
    new.replace(target)


def _set_permissions(modes: Modes, path: str, new: Path, old: Path | None) -> None:
    """An edited or moved file keeps those of `old`. A new file has those that the job gave it."""
    if new.is_symlink():
        return
    exported = new.stat().st_mode
    if old and not old.is_symlink():
        mode = stat.S_IMODE(old.stat().st_mode)
    else:
        mode = modes.get(path, exported)
    new.chmod(executable_like(mode, exported))


def _make_room(root: Path, modes: Modes, path: str) -> None:
    """Other files were not in the merge, so they may be in the way. Links are not followed."""
    in_the_way = OSError(f"a file or link is in the way of {readable(path)}")
    for parent in reversed(Path(path).parents):
        if not os.path.lexists(folder := root / parent):
            folder.mkdir(stat.S_IRWXU)
            inherited = folder.stat().st_mode & stat.S_ISGID
            folder.chmod(modes.get(parent.as_posix(), stat.S_IRWXU) | stat.S_IRWXU | inherited)
        elif folder.is_symlink() or not folder.is_dir():
            raise in_the_way
    target = root / path
    if target.is_dir() and not target.is_symlink():
        for emptied, _, files in os.walk(target, topdown=False):
            if files:
                raise in_the_way
            os.rmdir(emptied)
    elif os.path.lexists(target):
        raise in_the_way
