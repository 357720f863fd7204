"""The last net: what `apply` replaced or left behind stays in the state folder for a while."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from aicli_core.api import Refused, write_private
from aicli_plugin_worktree.family import Family, Work, remove_folder

KEPT_DAYS = 30


def keep_replaced(family: Family, work: Work, now: str, changed: Mapping[str, str]) -> Path | None:
    """Keep those files of the snapshot `now` that are about to change and are not as committed."""
    paths = {path for path, status in changed.items() if status != "A"}
    if not paths:
        return None
    present = family.snapshots.git.tree_versions(now)
    with suppress(Refused):  # there may be no commit yet
        committed = family.repository(work).git.tree_versions("HEAD")
        paths = {path for path in paths if present[path] != committed.get(path)}
    if not paths:
        return None
    folder = _new_folder(family, work)
    with family.snapshots.scratch() as scratch:
        family.snapshots.view(folder, scratch / "index").export(now, paths)
    return folder


def latest_replaced(family: Family, work: Work) -> Path | None:
    folders = (family.host.state_dir / "replaced").glob(f"{work.pid}-*")
    return max(folders, key=os.path.getmtime, default=None)


def keep_held_back(family: Family, work: Work) -> None:
    """Keep what `apply --force` would have added, before the job is removed."""
    if work.state != "discarded" and work.held_back and work.result and work.files:
        patch = family.snapshots.diff(work.result, work.files, "--binary")
        write_private(_new_folder(family, work) / "held-back.patch", patch)


def remove_expired(family: Family) -> None:
    for folder in (family.host.state_dir / "replaced").glob("*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - KEPT_DAYS * 86400:
                remove_folder(folder)


def _new_folder(family: Family, work: Work) -> Path:
    remove_expired(family)
    (top := family.host.state_dir / "replaced").mkdir(mode=0o700, exist_ok=True)
    return Path(mkdtemp(prefix=f"{work.pid}-", dir=top))
