"""Merge a job's changes into the user's folder: all of them, or none."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Refused
from aicli_plugin_worktree.family import Applying, Family, Work, remove_folder
from aicli_plugin_worktree.git import name_some, readable
from aicli_plugin_worktree.repository import Repository


def merge_into_folder(family: Family, work: Work) -> None:
    """Call this holding the family's lock. The job counts as applied once every file is written."""
    base, result = family.span(work)
    repository, snapshots = Repository(Path(work.root)), family.snapshots
    if not repository.root.is_dir():
        raise Refused(
            f"The folder {work.root} is gone. Put it back, or where it is now run "
            f"`ai-cli diff {work.pid} --patch | git apply`."
        )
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
    parents = {parent for path in changed for parent in Path(path).parents}
    new_folders = [str(path) for path in parents if not os.path.isdir(repository.root / path)]
    applying = Applying(f".ai-cli-apply-{os.urandom(4).hex()}", now, merged, new_folders)
    work = family.save(work, applying=applying)
    try:
        _write(family, repository, applying, changed)
        family.save(work, state="applied", base=base, result=result)
    except OSError as error:
        raise Refused(f"Nothing was applied: {error}. Fix that, and apply again.") from None
    finally:
        settle(family, family.work(work.pid))


def settle(family: Family, work: Work) -> None:
    """Tidy up after a job's apply, undoing it if it did not reach its end. Safe to repeat."""
    if (applying := work.applying) is None:
        return
    root, changed = Path(work.root), family.snapshots.changed(applying.before, applying.after)
    if work.state == "applied":
        for earlier in family.ancestors(work):
            family.save(earlier, state="applied")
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


def _write(
    family: Family, repository: Repository, applying: Applying, changed: dict[str, str]
) -> None:
    """Write the new files beside the folder's first, so that all that remains is to rename."""
    root, stage = repository.root, repository.root / applying.stage
    new, old = stage / "new", stage / "old"
    stage.mkdir(mode=0o700)
    (stage / ".gitignore").write_bytes(b"*\n")
    new.mkdir()
    written = [path for path, status in changed.items() if status != "D"]
    family.snapshots.view(new, stage / "index").export(applying.after, written)
    edited = family.folder_view(repository).git.fields("diff-files", "--name-only")
    if meanwhile := [path for path in edited if path in changed]:
        raise OSError(f"something else is writing to {name_some(meanwhile)}")
    old.mkdir()
    for path in sorted(changed, key=lambda path: changed[path] != "D"):
        _change(changed[path], root, path, new / path, old / path)


def _change(status: str, root: Path, path: str, new: Path, backup: Path) -> None:
    """At every moment, a file that stays has all of its old contents or all of its new."""
    target = root / path
    if status == "A":
        _make_room(root, path)
        new.replace(target)
        return
    backup.parent.mkdir(parents=True, exist_ok=True)
    if status == "D":
        target.replace(backup)
        return
    shutil.copy2(target, backup, follow_symlinks=False)
    if status == "M":
        _keep_permissions(target, new)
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


def _keep_permissions(old: Path, new: Path) -> None:
    """Git knows only whether a file is executable. A private file must stay private."""
    if not new.is_symlink():
        mode = stat.S_IMODE(old.stat().st_mode)
        if bool(mode & stat.S_IXUSR) != bool(new.stat().st_mode & stat.S_IXUSR):
            mode = mode & ~0o111 if mode & stat.S_IXUSR else mode | (mode & 0o444) >> 2
        new.chmod(mode)


def _make_room(root: Path, path: str) -> None:
    """What git ignores was not in the merge, so it may be in the way. Links are not followed."""
    in_the_way = OSError(f"an ignored file or link is in the way of {readable(path)}")
    for folder in (root / parent for parent in reversed(Path(path).parents)):
        if not os.path.lexists(folder):
            folder.mkdir()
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
