"""A git store of our own, for snapshots of a folder's exact bytes. Both ends have one a project.

A job may have written its folder's `.git`, so git is never pointed at that.
"""

import os
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

from aicli_core.api import Refused, locked, one_line, replace_file
from aicli_plugin_pools.protocol import CHUNK_BYTES

_KEPT_TREES = 16
_EXACT_BYTES = "* -text -filter -ident -working-tree-encoding\n"
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")


def git(*arguments: object, stdin: bytes = b"", cwd: Path | None = None, **env: object) -> bytes:
    argv = [*_GIT, *map(str, arguments)]
    try:
        done = subprocess.run(argv, input=stdin, cwd=cwd, env=_with(env), capture_output=True)
    except FileNotFoundError:
        raise Refused("git is not installed, or the job's folder is gone.") from None
    if done.returncode:
        raise Refused(f"git failed: {one_line(done.stderr.decode(errors='replace'), 500)}")
    return done.stdout


def _with(env: dict[str, object]) -> dict[str, str]:
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("GIT_")}
    return inherited | {name: str(value) for name, value in env.items()}


def _paths(listing: bytes) -> list[bytes]:
    return listing.split(b"\0")[:-1]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept = folder / "kept-trees"

    def create(self, object_format: str) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.lock():
            if not self._kept.exists():
                git(
                    "init", "--bare", "--template=", f"--object-format={object_format}", self.folder
                )
                (self.folder / "info").mkdir(exist_ok=True)
                (self.folder / "info/attributes").write_text(_EXACT_BYTES)
                self._kept.touch()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with locked(self.folder.with_suffix(".lock")):
            yield

    def git(self, *arguments: object, stdin: bytes = b"") -> bytes:
        return git(*arguments, stdin=stdin, GIT_DIR=self.folder)

    def in_tree(self, folder: Path, index: Path, *arguments: object, stdin: bytes = b"") -> bytes:
        places = {"GIT_DIR": self.folder, "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": index}
        return git(*arguments, stdin=stdin, cwd=folder, **places)

    @contextmanager
    def process(self, *arguments: str, stdin: int | IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
        env = _with({"GIT_DIR": self.folder})
        with subprocess.Popen([*_GIT, *arguments], stdin=stdin, stdout=-1, env=env) as process:
            yield process
        if process.returncode:
            raise Refused(f"git {arguments[0]} failed. Check the free space in {self.folder}.")

    def kept_trees(self) -> list[str]:
        """The newest snapshots. They are safe from `git gc`."""
        return self._kept.read_text().split() if self._kept.exists() else []

    def keep(self, trees: Iterable[str]) -> None:
        with self.lock():
            before = self.kept_trees()
            kept = list(dict.fromkeys([*trees, *before]))[:_KEPT_TREES]
            if set(kept) != set(before):
                steps = [f"update refs/kept/{it} {it}\n" for it in kept if it not in before]
                steps += [f"delete refs/kept/{it}\n" for it in before if it not in kept]
                self.git("update-ref", "--stdin", stdin="".join(steps).encode())
            replace_file(self._kept, "\n".join(kept).encode())

    def untracked(self, folder: Path, index: Path) -> list[bytes]:
        """The files that are neither in the index nor ignored, those of inner repositories too."""
        listed, found = self.in_tree(folder, index, "ls-files", "-zo", "--exclude-standard"), []
        for path in _paths(listed):
            if path.endswith(b"/"):
                inner = self.untracked(folder / os.fsdecode(path), index.with_suffix(".none"))
                found += [path + each for each in inner]
            else:
                found.append(path)
        return found

    def snapshot(self, folder: Path, index: Path, left_out: Iterable[bytes] = ()) -> str:
        """The tree of the files that are in the index or not ignored. Submodules become folders."""

        @cache
        def is_folder(path: bytes) -> bool:
            return not path or has_type(path, stat.S_IFDIR)

        def has_type(path: bytes, *types: int) -> bool:
            try:
                mode = os.lstat(os.path.join(os.fsencode(folder), path)).st_mode
            except OSError:
                return False
            return stat.S_IFMT(mode) in types and is_folder(path.rpartition(b"/")[0])

        def update(paths: Iterable[bytes], *flags: str) -> None:
            if listing := b"".join(path + b"\0" for path in paths):
                self.in_tree(folder, index, "update-index", *flags, "-z", "--stdin", stdin=listing)

        indexed = _paths(self.in_tree(folder, index, "ls-files", "-z"))
        files = {path for path in indexed if has_type(path, stat.S_IFREG, stat.S_IFLNK)}
        update(set(indexed) - files, "--force-remove")
        new = set(self.untracked(folder, index)).difference(left_out)
        update(sorted(files | new), "--add", "--remove")
        return self.in_tree(folder, index, "write-tree").decode().strip()

    def pack(self, commit: str | None, trees: list[str], known: list[str]) -> Iterator[bytes]:
        """The commit without its history, and all of the trees that is not in a known one."""
        wanted = [*trees, *(f"^{tree}" for tree in known)]
        with tempfile.TemporaryFile() as objects:
            listing = "\n".join([*wanted, ""]).encode()
            objects.write(self.git("rev-list", "--objects", "--stdin", stdin=listing))
            objects.write(f"{commit}\n".encode() if commit else b"")
            objects.seek(0)
            with self.process("pack-objects", "-q", "--stdout", stdin=objects) as packer:
                assert packer.stdout
                while chunk := packer.stdout.read(CHUNK_BYTES):
                    yield chunk

    def unpack(self, chunks: Iterable[bytes]) -> None:
        with self.process("index-pack", "--stdin", stdin=subprocess.PIPE) as indexer:
            assert indexer.stdin and indexer.stdout
            indexer.stdin.writelines(chunks)
            indexer.stdin.close()
            indexer.stdout.read()

    def blobs(self, ids: Iterable[str]) -> Iterator[Iterator[bytes]]:
        """Each blob in pieces. Use one up before taking the next."""
        with self.process("cat-file", "--batch", stdin=subprocess.PIPE) as reader:
            assert reader.stdin and reader.stdout
            for blob in ids:
                reader.stdin.write(f"{blob}\n".encode())
                reader.stdin.flush()
                size = int(reader.stdout.readline().split()[2])
                sizes = (min(CHUNK_BYTES, size - at) for at in range(0, size, CHUNK_BYTES))
                yield map(reader.stdout.read, sizes)
                reader.stdout.read(1)
