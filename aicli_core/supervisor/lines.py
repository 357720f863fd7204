"""Follow a growing log as whole lines, in bounded memory."""

from collections.abc import Iterator
from typing import IO

MAX_LINE_BYTES = 64 * 1024**2
_PIECE_BYTES = 1024**2
_LINE_FEED = ord("\n")


class LineReader:
    def __init__(self, file: IO[bytes], offset: int) -> None:
        file.seek(offset)
        self.offset = offset  # where the first line that has not been given out starts
        self.skipped_a_line = False
        self._file = file
        self._pieces: list[bytes] = []
        self._held = 0

    @property
    def position(self) -> int:
        return self.offset + self._held

    def read(self, size: int) -> Iterator[str]:
        """The next whole lines, about a megabyte of them, of a file that has `size` bytes."""
        until = min(size, self.position + _PIECE_BYTES)
        self._file.seek(self.position)  # in Wine's C runtime an end of file lasts until a seek
        readline = self._file.readline
        while self.offset + self._held < until and (piece := readline(_PIECE_BYTES)):
            if self._held or piece[-1] != _LINE_FEED:
                self._hold(piece)
                if piece[-1] == _LINE_FEED:
                    yield from self.rest()
            else:
                self.offset += len(piece)
                yield piece.decode("utf-8", "replace").rstrip("\r\n")

    def rest(self) -> Iterator[str]:
        """The line that is held, ended or not."""
        line = b"".join(self._pieces)
        self.offset += self._held
        self._pieces, self._held = [], 0
        if line:
            yield line.decode("utf-8", "replace").rstrip("\r\n")

    def _hold(self, piece: bytes) -> None:
        self._held += len(piece)
        self._pieces.append(piece)
        if self._held > MAX_LINE_BYTES:
            self._pieces.clear()
            self.skipped_a_line = True
