"""Follow the uncommitted lines of one file through the versions that it has had."""

from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property

from aicli_core.api import Refused
from aicli_plugin_worktree.copies.watch import Step
from aicli_plugin_worktree.snapshots.git import ABSENT, Git, Version
from aicli_plugin_worktree.snapshots.store import Snapshots

_MAX_BYTES = 1 << 20


class Texts:
    """Reads versions of files through `git`, and writes new ones to `snapshots`."""

    def __init__(self, snapshots: Snapshots, git: Git) -> None:
        self.snapshots, self._git = snapshots, git
        self._read: dict[Version, bytes | None] = {ABSENT: b""}

    def read(self, version: Version) -> bytes | None:
        """None for a link, and for a file that is binary or large."""
        if version not in self._read:
            self._read[version] = None
            with suppress(Refused):
                blob = version.split()[1]
                if (
                    version[:3] == "100"
                    and int(self._git.text("cat-file", "-s", blob)) < _MAX_BYTES
                ):
                    data = self._git.run("cat-file", "blob", blob)
                    self._read[version] = None if b"\0" in data else data
        return self._read[version]

    def write(self, data: bytes, like: Version) -> Version:
        blob = self.snapshots.git.run("hash-object", "-w", "--stdin", stdin=data)
        return f"{like.split()[0]} {blob.decode().strip()}"

    def pending(self, committed: Version, start: Version) -> "Pending | None":
        return Pending(self, committed, start) if start and start != committed else None


class Pending:
    """How the file that a job started with differs from the committed one."""

    def __init__(self, texts: Texts, committed: Version, start: Version) -> None:
        self._texts, self._committed, self.start = texts, committed, start

    def _lines(self, version: Version) -> list[bytes] | None:
        return None if (data := self._texts.read(version)) is None else data.splitlines()

    @cached_property
    def _edits(self) -> tuple[set[int], set[bytes]] | None:
        """The numbers of the lines that were added, and the lines that were removed."""
        old, new = self._lines(self._committed), self._lines(self.start)
        if old is None or new is None:
            return None
        edits = [
            edit for edit in SequenceMatcher(None, old, new).get_opcodes() if edit[0] != "equal"
        ]
        added = {number for *_, first, end in edits for number in range(first, end)}
        return added, {line for _, first, end, *_ in edits for line in old[first:end]}

    def is_in(self, version: Version) -> bool:
        """Whether every added line is there, and no removed one is back."""
        if not version or version == self.start:
            return bool(version)
        start, lines = self._lines(self.start), self._lines(version)
        if self._edits is None or start is None or lines is None:
            return False
        added, removed = self._edits
        return not any(
            added.intersection(range(first, end)) or removed.intersection(lines[at:stop])
            for kind, first, end, at, stop in SequenceMatcher(None, start, lines).get_opcodes()
            if kind != "equal"
        )

    def added_to(self, version: Version) -> Version | None:
        """That version with this work in it, unless the two conflict."""
        if version == self._committed:
            return self.start
        sides = [
            self._texts.read(self.respelt(it)) for it in (self.start, self._committed, version)
        ]
        with self._texts.snapshots.scratch() as scratch, suppress(Refused):
            for number, data in enumerate(sides):
                if data is None or not version:
                    return None
                (scratch / str(number)).write_bytes(data)
            merged = self._texts.snapshots.git.run("-C", str(scratch), "merge-file", "-p", *"012")
            return self._texts.write(merged, self.start)
        return None

    def _ending(self, version: Version) -> bytes | None:
        """None unless all its lines end alike."""
        data = self._texts.read(version) or b""
        lines, crlf = data.count(b"\n"), data.count(b"\r\n")
        return None if 0 < crlf < lines or not lines else b"\r\n" if crlf else b"\n"

    def had_endings_changed(self, path: str, steps: Sequence[Step]) -> bool:
        """As git does on rewriting a file whose line endings are not those that it is set to."""
        written = (s.versions[path][1] for s in steps if s.actor != "agent" and path in s.versions)
        own = self._ending(self.start)
        return bool(own) and any(self._ending(new) not in (own, None) for new in written)

    def respelt(self, version: Version) -> Version:
        """With the line endings that the file started with."""
        ending, data = self._ending(self.start), self._texts.read(version)
        if not (ending and data) or self._ending(version) == ending:
            return version
        return self._texts.write(data.replace(b"\r\n", b"\n").replace(b"\n", ending), version)
