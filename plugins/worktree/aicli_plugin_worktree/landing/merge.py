"""Merge a job's changes into the user's folder: all of them, or none."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.projects import is_project_of, moved_away
from aicli_plugin_worktree.family import Applying, Changes, Family, Work, remove_folder
from aicli_plugin_worktree.landing.replaced import keep_replaced
from aicli_plugin_worktree.snapshots.git import name_some, readable
from aicli_plugin_worktree.snapshots.modes import executable_like
from aicli_plugin_worktree.snapshots.repository import Repository


def merge_into_folder(family: Family, work: Work, changes: Changes) -> None:
    """Call this holding the family's lock. The job counts as applied once every file is written."""
    base, result = changes.base, changes.result
    repository, snapshots = Repository(Path(work.root)), family.snapshots
    if not is_project_of(work, repository):
        raise Refused(moved_away(work.pid, work.root))
    # A file that the job had or made counts, even if git ignores it by now.
    known = snapshots.git.fields("ls-tree", "-r", "--name-only", base)
    files = repository.files(repository.untracked_scope(Path()))
    # Untracked files matter only as the new names of files that the job edited.
    renamed = () if files.is_too_large else files.untracked
    paths = [*files.tracked, *renamed, *known, *snapshots.changed(base, result)]
    now, _ = family.capture_folder(repository, paths)
    merged, conflicts = snapshots.merge(base, now, result)
    if conflicts:
        raise Refused(_about_conflicts(work, changes, conflicts))
    changed = snapshots.changed(now, merged)
    parents = {parent for path in changed for parent in Path(path).parents}
    new_folders = [str(path) for path in parents if not os.path.isdir(repository.root / path)]
    applying = Applying(f".ai-cli-apply-{os.urandom(4).hex()}", now, merged, new_folders)
    work = family.save(work, applying=applying)
    try:
        keep_replaced(family, work, now, changed)
        _write(family, work, applying, changed)
        family.save(work, state="applied", base=base, result=result)
    except OSError as error:
        raise Refused(f"Nothing was applied: {error}. Fix that, and apply again.") from None
    finally:
        settle(family, family.work(work.pid))


def _about_conflicts(work: Work, changes: Changes, conflicts: list[str]) -> str:
    message = (
        f"Nothing was applied: job {work.pid} conflicts with the folder in "
        f"{name_some(conflicts, 50)}. Both changed the same lines. Merge by hand from "
        "`ai-cli diff`, or discard the job and run it again on the folder as it is now."
    )
    if changes.discarded:
        message += f" It builds on job {changes.discarded}, which was discarded."
    return message


def settle(family: Family, work: Work) -> None:
    """Tidy up after a job's apply, undoing it if it did not reach its end. Safe to repeat."""
    if (applying := work.applying) is None:
        return
    root, changed = Path(work.root), family.snapshots.changed(applying.before, applying.after)
    if work.state == "applied":
        _mark_ancestors_applied(family, work)
        _withdraw_permissions(root, work)
        for path in (path for path, status in changed.items() if status == "D"):
            _remove_empty_parents(root, path)
    elif (root / applying.stage / "old").is_dir():
        try:
            _undo(family, root, applying, changed)
        except (OSError, Refused) as error:
            raise Refused(
                f"Job {work.pid} is half applied, and that could not be undone: {error}. Fix that, "
                f"and apply again. Your files as they were are in {root / applying.stage / 'old'}."
            ) from None
    remove_folder(root / applying.stage)
    family.save(work, applying=None)


def _mark_ancestors_applied(family: Family, work: Work) -> None:
    """One that was edited after it passed its result on still has something to apply."""
    for earlier, passed in family.ancestors(work):
        if earlier.state != "unapplied":
            return
        if earlier.result == passed:
            family.save(earlier, state="applied")


def _withdraw_permissions(root: Path, work: Work) -> None:
    for path, bits in work.withdrawn_permissions().items():
        with suppress(OSError):
            if (file := root / path).resolve() == file:
                file.chmod(stat.S_IMODE(file.stat().st_mode) & ~bits)


def _write(family: Family, work: Work, applying: Applying, changed: dict[str, str]) -> None:
    """Write the new files beside the folder's first, so that all that remains is to rename."""
    root = Path(work.root)
    stage = root / applying.stage
    new, old = stage / "new", stage / "old"
    stage.mkdir(mode=0o700)
    (stage / ".gitignore").write_bytes(b"*\n")
    new.mkdir()
    written = [path for path, status in changed.items() if status != "D"]
    family.snapshots.view(new, stage / "index").export(applying.after, written)
    moves = family.snapshots.moves(applying.before, applying.after)
    sources = {target: source for source, target in moves.items()}
    for path in written:
        before = sources.get(path) if changed[path] == "A" else path
        _set_permissions(work, path, new / path, root / before if before else None)
    edited = family.folder_view(Repository(root)).git.fields("diff-files", "--name-only")
    if meanwhile := [path for path in edited if path in changed]:
        raise OSError(f"something else is writing to {name_some(meanwhile)}")
    old.mkdir()
    for path in sorted(changed, key=lambda path: changed[path] != "D"):
        _change(changed[path], work, path, new / path, old / path)


def _change(status: str, work: Work, path: str, new: Path, backup: Path) -> None:
    """At every moment, a file that stays has all of its old contents or all of its new."""
    target = Path(work.root, path)
    if status == "A":
        _make_room(work, path)
        new.replace(target)
        return
    backup.parent.mkdir(parents=True, exist_ok=True)
    if status == "D":
        target.replace(backup)
        return
    shutil.copy2(target, backup, follow_symlinks=False)
    new.replace(target)


def _undo(family: Family, root: Path, applying: Applying, changed: dict[str, str]) -> None:
    """A file that somebody has edited since it was written stays as it is."""
    stage, snapshots = root / applying.stage, family.snapshots
    moved = [
        path
        for path, status in changed.items()
        if status != "D" and not os.path.lexists(stage / "new" / path)
    ]
    now = snapshots.view(root, stage / "undo-index").capture(moved)
    untouched = set(moved).difference(snapshots.changed(applying.after, now))
    for path in untouched:
        if changed[path] == "A":
            (root / path).unlink()
    for folder in sorted(applying.new_folders, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()
    for path, status in changed.items():
        target, backup = root / path, stage / "old" / path
        is_free = not os.path.lexists(target) if status == "D" else path in untouched
        if status != "A" and is_free and os.path.lexists(backup):
            target.parent.mkdir(parents=True, exist_ok=True)
            backup.replace(target)


def _set_permissions(work: Work, path: str, new: Path, old: Path | None) -> None:
    """An edited or moved file keeps those of `old`. A new file has those that the job gave it."""
    if new.is_symlink():
        return
    exported = new.stat().st_mode
    if old and not old.is_symlink():
        mode = stat.S_IMODE(old.stat().st_mode)
    else:
        mode = (work.modes or work.base_modes).get(path, exported)
    new.chmod(executable_like(mode, exported))


def _make_room(work: Work, path: str) -> None:
    """What git ignores was not in the merge, so it may be in the way. Links are not followed."""
    root, modes = Path(work.root), work.modes or work.base_modes
    in_the_way = OSError(f"an ignored file or link is in the way of {readable(path)}")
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


def _remove_empty_parents(root: Path, path: str) -> None:
    with suppress(OSError):
        for parent in Path(path).parents[:-1]:
            if (root / parent).resolve() != root / parent or (root / parent).samefile("."):
                return
            (root / parent).rmdir()
