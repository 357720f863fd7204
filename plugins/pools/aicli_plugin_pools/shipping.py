"""Send a job's copy to a worker, and write the worker's changes back into it."""

import hashlib
import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Job, Refused, project_of, replace_file
from aicli_plugin_pools.objects import Store, git
from aicli_plugin_pools.protocol import Change

MAX_CHANGED_BYTES = 2 * 1024**3
_LINK, _GONE = 0o120000, 0


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


class Shipment:
    """The last commit, with no history, and the files as they are, less the ignored ones."""

    def __init__(self, job: Job, host: Host, project: str) -> None:
        self.original, self.copy = project_of(job.request.folder), project_of(job.workdir)
        asked = ("rev-parse", "--show-object-format", "--path-format=absolute", "--git-common-dir")
        self.object_format, git_dir = os.fsdecode(git(*asked, cwd=self.original)).splitlines()
        self._store = store = Store(host.state_dir / "pools" / f"{project}.git")
        store.create(self.object_format)
        # Replaced whole, as other jobs' gits are reading them.
        replace_file(store.folder / "objects/info/alternates", os.fsencode(f"{git_dir}/objects"))
        with suppress(FileNotFoundError):
            replace_file(store.folder / "info/exclude", Path(git_dir, "info/exclude").read_bytes())
        self.head, self._trees = self._head()
        with tempfile.TemporaryDirectory() as scratch:
            index = Path(scratch, "index")
            store.in_tree(self.copy, index, "read-tree", self.head or "--empty")
            self.files = store.snapshot(self.copy, index)
        self._trees.append(self.files)

    def _head(self) -> tuple[str | None, list[str]]:
        """The copy's, unless that is a commit of an agent's, which the repository lacks."""
        for checkout in (self.copy, self.original):
            with suppress(Refused):
                head = (
                    git("rev-parse", "--verify", "HEAD", GIT_DIR=checkout / ".git").decode().strip()
                )
                return head, [self._store.git("rev-parse", f"{head}^{{tree}}").decode().strip()]
        return None, []

    def pack(self, workers_trees: list[str]) -> Iterator[bytes]:
        known = [tree for tree in self._store.kept_trees() if tree in workers_trees]
        self._store.keep(self._trees)
        return self._store.pack(self.head, self._trees, known)


class Receiver:
    """Writes only real files below the copy's root, whatever the worker says."""

    def __init__(self, job: Job) -> None:
        self._root = project_of(job.workdir)
        self._written: dict[bytes, Change] = {}
        self._room = MAX_CHANGED_BYTES

    def remove_and_choose(self, changes: list[Change]) -> list[Change]:
        """Delete what is gone, which may be in the way of the rest. Gives the files to fetch."""
        self._room = MAX_CHANGED_BYTES
        fresh = [change for change in changes if self._written.get(change.path) != change]
        for change in fresh:
            if change.mode == _GONE:
                self._remove(self._parts(change.path))
                self._written[change.path] = change
        return [change for change in fresh if change.mode != _GONE]

    def write(self, change: Change, chunks: Iterable[bytes]) -> None:
        *folders, name = self._parts(change.path)
        path = self._root
        for folder in folders:
            with suppress(FileExistsError):
                (path := path / folder).mkdir()
            if not _is_real_folder(path):
                raise _bad(change.path, "leads through a link or a file")
        path, draft = path / name, path / f".ai-cli-{os.urandom(6).hex()}"
        try:
            with draft.open("xb") as file:
                file.writelines(map(self._counted, chunks))
            if change.mode == _LINK:
                with draft.open("rb") as file:
                    target = file.read(4096)
                draft.unlink()
                os.symlink(target, os.fsencode(draft))
            else:
                draft.chmod(_permissions(path, draft, executable=bool(change.mode & 0o100)))
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        self._written[change.path] = change

    def _counted(self, chunk: bytes) -> bytes:
        self._room -= len(chunk)
        if self._room < 0:
            raise Refused("The job's changes are over 2 GiB. Have git ignore what it builds.")
        return chunk

    def _remove(self, parts: list[str]) -> None:
        folders = [self._root.joinpath(*parts[:depth]) for depth in range(1, len(parts))]
        if all(map(_is_real_folder, folders)):
            with suppress(OSError):  # it is gone already, or they have other files
                self._root.joinpath(*parts).unlink()
                for folder in reversed(folders):
                    folder.rmdir()

    def _parts(self, path: bytes) -> list[str]:
        parts = os.fsdecode(path).split("/")
        for part in parts:
            # macOS and Windows have many spellings for one name.
            name = "".join(it for it in part if unicodedata.category(it) != "Cf").casefold()
            is_special = os.name == "nt" and ("\\" in part or ":" in part or not name.strip(". "))
            if part in ("", ".", "..") or name.rstrip(". ") in (".git", "git~1") or is_special:
                raise _bad(path, "is outside the job's files")
            if "\0" in part:
                raise _bad(path, "is no file name")
        return parts


def _is_real_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _permissions(path: Path, draft: Path, *, executable: bool) -> int:
    """git knows only whether a file is executable, so the rest stays as it was."""
    is_file = not path.is_symlink() and path.is_file()
    mode = stat.S_IMODE((path if is_file else draft).stat().st_mode)
    if bool(mode & 0o100) == executable:
        return mode
    return mode | (mode & 0o444) >> 2 if executable else mode & ~0o111


def _bad(path: bytes, why: str) -> Refused:
    return Refused(f"The worker sent the path {os.fsdecode(path)[:200]!r}, which {why}.")
