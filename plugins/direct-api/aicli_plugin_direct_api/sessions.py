"""Where sessions are kept, and which of them one job may touch.

A session is the file ID.json. Saving replaces that file, which takes the right to write in its
folder. So once a sandboxed job uses it, it moves to a folder of its own, and ID.json becomes a
link. What is in that folder may be the job's work: no link there is ever followed.
"""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Launch, Needs
from aicli_plugin_direct_api.paths import sessions_folder
from aicli_plugin_direct_api.task import SessionFiles

_VALID_ID = r"[A-Za-z0-9._-]{1,200}"
_KEPT_SEC = 30 * 86400  # as long as the core keeps a session's record
_NAME_IN_FOLDER = "session"
_NO_LINK = getattr(os, "O_NOFOLLOW", 0)


def prepare(launch: Launch, host: Host) -> tuple[SessionFiles, Needs]:
    """The job's files, and what a sandbox has to allow for them."""
    top = sessions_folder(host)
    top.mkdir(mode=0o700, parents=True, exist_ok=True)
    resumed = launch.session_id if re.fullmatch(_VALID_ID, launch.session_id or "") else None
    if resumed:  # a fork uses a session without writing to it
        with suppress(FileNotFoundError):
            os.utime(_place(top, resumed))
    _remove_unused(top)
    own = resumed if resumed and not launch.fork else f"ses_{os.urandom(12).hex()}"
    if launch.sandboxed:
        _give_own_folder(top, own)
    lock = top / "writes.lock"
    os.close(os.open(lock, os.O_RDWR | os.O_CREAT | _NO_LINK, 0o600))
    files = SessionFiles(
        id=own,
        path=str(top / f"{own}.json"),
        target=str(_file(top, own)),
        source=str(_file(top, resumed)) if resumed else None,
        write_lock=str(lock),
    )
    writable = [_place(top, own), *([] if launch.access == "read-only" else [lock])]
    readable = (str(_place(top, resumed)),) if resumed and resumed != own else ()
    return files, Needs(writable=tuple(map(str, writable)), readable=readable)


def read(file: Path) -> str:
    more = _NO_LINK if file.name == _NAME_IN_FOLDER else 0
    with open(
        file, encoding="utf-8-sig", opener=lambda name, flags: os.open(name, flags | more)
    ) as opened:
        return opened.read()


def _folder(top: Path, session_id: str) -> Path:
    return top / f"{session_id}.d"


def _place(top: Path, session_id: str) -> Path:
    """The session's folder if it has one, else its file."""
    folder = _folder(top, session_id)
    if folder.is_symlink():
        folder.unlink()
    return folder if folder.is_dir() else top / f"{session_id}.json"


def _file(top: Path, session_id: str) -> Path:
    place = _place(top, session_id)
    return place / _NAME_IN_FOLDER if place == _folder(top, session_id) else place


def _give_own_folder(top: Path, session_id: str) -> None:
    file, folder = top / f"{session_id}.json", _folder(top, session_id)
    if _place(top, session_id) != folder:
        # In this order, the session is whole wherever a crash interrupts.
        draft = folder.with_name(f".{folder.name}.{os.urandom(6).hex()}")
        draft.mkdir(mode=0o700)
        if file.is_file():
            shutil.copy(file, draft / _NAME_IN_FOLDER)
        draft.rename(folder)
    if not file.is_symlink():
        file.unlink(missing_ok=True)
        file.symlink_to(Path(folder.name, _NAME_IN_FOLDER))


def _remove_unused(top: Path) -> None:
    oldest = time.time() - _KEPT_SEC
    for entry in os.scandir(top):
        with suppress(OSError):
            if entry.is_symlink() or entry.name.endswith(".lock") or entry.stat().st_mtime > oldest:
                continue
            if entry.is_dir():
                shutil.rmtree(entry)
                Path(entry).with_suffix(".json").unlink()
            else:
                os.unlink(entry)
