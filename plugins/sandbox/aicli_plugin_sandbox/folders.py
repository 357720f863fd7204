"""The plugin's own folders: where they are, and a job's temp folders."""

import os
import shutil
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Job


def top(host: Host) -> Path:
    """On macOS the state folder's path has a space, which many build tools cannot take."""
    if sys.platform == "darwin":
        return Path.home().resolve() / f"Library/Caches/ai-cli/{digest(host.state_dir)}"
    return host.state_dir.resolve() / "sandbox"


def of_job(job: Job, host: Host) -> Path:
    """Removed when the job ends."""
    return top(host) / "jobs" / str(job.pid)


def new_temp(job: Job, host: Host) -> Path:
    """Each command gets its own, so that no mount is made through a link that another has left."""
    (folder := of_job(job, host)).mkdir(mode=0o700, parents=True, exist_ok=True)
    (temp := folder / os.urandom(3).hex()).mkdir(mode=0o700)
    return temp


def remove(folder: Path) -> None:
    """Tools such as Go leave folders that are read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def digest(path: Path) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii(str(path))).hex[:16]
