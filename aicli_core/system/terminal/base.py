"""What a terminal does on every platform."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self


class BaseTerminal(ABC):
    """A running program and its terminal. As a context manager, it closes itself."""

    @classmethod
    def start(
        cls,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        columns: int = 200,
        rows: int = 50,
        share_stderr: bool = False,
    ) -> Self:
        """Raises OSError if the program cannot start.

        With `share_stderr` it writes to this process's stderr, except on Windows, where a
        terminal takes both streams.
        """
        env = {**(os.environ if env is None else env), "TERM": "xterm-256color"}
        env |= {"COLUMNS": str(columns), "LINES": str(rows)}
        return cls(argv, cwd or os.getcwd(), env, (columns, rows), share_stderr)

    @abstractmethod
    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        size: tuple[int, int],
        share_stderr: bool,
    ) -> None: ...

    @abstractmethod
    def read(self, timeout: float) -> str | None:
        """Raw output: empty if none came in time, None once the program has ended."""

    @abstractmethod
    def write(self, keys: str) -> None:
        """Type `keys`. Enter is a carriage return. Keys that nothing reads may be dropped."""

    @abstractmethod
    def close(self) -> int:
        """Kill what is left of the program and its children, and give its exit code."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
