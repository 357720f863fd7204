"""What the model knows of each file, so that a write undoes no change that it has not seen."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path


class SeenFiles:
    """`digests` has, by path, each file as the model last knew all of it. The session keeps them.

    Any other file counts as known only if it has not changed `since` the session began.
    """

    def __init__(
        self, root: Path, digests: dict[str, str], since: float, dirs: Sequence[Path] = ()
    ) -> None:
        self._tops = (root, *dirs)
        self._root, self._digests, self._since = root, digests, since
        self._pages: defaultdict[tuple[str, str], list[range]] = defaultdict(list)
        self._unsent: dict[str, str] = {}

    def note_read(self, path: Path, text: str, lines: range, line_count: int) -> None:
        """A file becomes known once the pages that were read of one version cover all of it."""
        name, digest = self._name_of(path), _digest(text)
        pages = self._pages[name, digest]
        pages.append(lines)
        covered = 0
        for page in sorted(pages, key=lambda page: page.start):
            if page.start <= covered:
                covered = max(covered, page.stop)
        if covered >= line_count:
            self._unsent[name] = digest

    def note_results_sent(self) -> None:
        """Reads count from now: a write in the same reply was composed without their results."""
        self._digests.update(self._unsent)
        self._unsent.clear()

    def note_written(self, path: Path, text: str) -> None:
        self._unsent.pop(self._name_of(path), None)
        self._digests[self._name_of(path)] = _digest(text)

    def knows(self, path: Path, text: str) -> bool:
        if digest := self._digests.get(self._name_of(path)):
            return digest == _digest(text)
        return not self._may_have_changed(path)

    def _may_have_changed(self, path: Path) -> bool:
        """A move keeps a file's mtime, but sets the ctime of the file or folder that was moved."""
        if sys.platform == "win32":  # where ctime is the time of creation
            return True
        folders = [
            folder for folder in path.parents if any(map(folder.parent.is_relative_to, self._tops))
        ]
        moves = [min(folder.stat().st_ctime, folder.parent.stat().st_ctime) for folder in folders]
        return max([path.stat().st_ctime, *moves]) > self._since

    def _name_of(self, path: Path) -> str:
        return from_root(path, self._root).encode(errors="backslashreplace").decode()


def from_root(path: Path, root: Path) -> str:
    """A path as the model names it: from the work folder, or in full if it is in another."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
