"""Find files by name and by content."""

import os
import re
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pathspec import GitIgnoreSpec

from aicli_plugin_direct_api.tools.listing import list_files
from aicli_plugin_direct_api.tools.seen import from_root
from aicli_plugin_direct_api.tools.workspace import (
    MAX_FILE_BYTES,
    MAX_RESULT_CHARS,
    Result,
    Tool,
    ToolError,
    Workspace,
    fit_lines,
)

SEARCH_SEC: float = 60
_SHOWN_LINE_CHARS = 300
_NARROW = "There is more; narrow the search."


class Glob(Tool, frozen=True):
    """Find files by name, such as `*.py` or `src/**/*.{ts,js}`. Skips what git ignores."""

    pattern: str
    path: str = "."

    def run(self, workspace: Workspace) -> Result:
        names = _files(workspace, self.path, self.pattern)
        # git also lists tracked files that have been deleted.
        present = (name for name in names if os.path.lexists(workspace.root / name))
        return _first_of(present, "No files match.")


class Grep(Tool, frozen=True):
    """Search files for a Python regular expression; `(?i)` ignores case. `glob` picks files."""

    pattern: str
    path: str = "."
    glob: str = ""

    def run(self, workspace: Workspace) -> Result:
        try:
            expression = re.compile(self.pattern, re.MULTILINE)
        except re.error as error:
            raise ToolError(f"The pattern is no regular expression: {error}.") from None
        with _time_limit():
            return _first_of(self._hits(workspace, expression), "No matches.")

    def _hits(self, workspace: Workspace, expression: re.Pattern[str]) -> Iterator[str]:
        for name in _files(workspace, self.path, self.glob):
            text = _searchable_text(os.path.join(workspace.root, name))
            if text and expression.search(text) and _is_inside(workspace, name):
                # Searched again without keys, so that a pattern cannot spell one out.
                lines = workspace.without_keys(text).removesuffix("\n").split("\n")
                for number, line in enumerate(lines, 1):
                    if match := expression.search(line):
                        yield f"{name}:{number}:{_excerpt(line, match.start())}"


def _files(workspace: Workspace, given: str, pattern: str) -> list[str]:
    """Paths as the model names them. `pattern` may start at the work folder or at `given`."""
    start = workspace.locate(given)
    relative = from_root(start, workspace.root)
    if not stat.S_ISDIR(start.stat().st_mode):
        return [relative]
    prefix = "" if relative == "." else f"{relative}/"
    names = list_files(start, workspace.top_of(start) or start)
    if pattern:
        pattern = pattern.removeprefix(f"{workspace.root.as_posix()}/").removeprefix("./")
        lines = _expand_braces(pattern)
        if prefix:
            lines += _expand_braces(pattern.removeprefix(prefix))
        if pattern.startswith("!"):  # everything except what it matches
            lines.insert(0, "*")
        spec = GitIgnoreSpec.from_lines(lines)
        names = list(filter(spec.match_file, names))
    return [prefix + name for name in names]


def _expand_braces(pattern: str) -> list[str]:
    if pattern.count(",") > 32 or pattern.count("{") > 4:
        raise ToolError("The glob has too many alternatives. Split the search.")
    group = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if group is None:
        return [pattern]
    head, tail = pattern[: group.start()], pattern[group.end() :]
    return [each for part in group[1].split(",") for each in _expand_braces(head + part + tail)]


def _searchable_text(path: str) -> str:
    """Empty for links, devices, and binary, huge or unreadable files."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            return ""
        with open(path, "rb", buffering=0) as file:
            data = file.read(8192)
            if b"\0" in data:
                return ""
            if status.st_size > len(data):
                data += file.readall()
    except OSError:
        return ""
    text = data.decode(errors="replace").removeprefix("\ufeff")
    return text.replace("\r\n", "\n") if "\r" in text else text


def _is_inside(workspace: Workspace, name: str) -> bool:
    """git lists a tracked file even if its folder has since become a link."""
    return bool(workspace.top_of(Path(os.path.realpath(workspace.root / name))))


def _excerpt(line: str, position: int) -> str:
    if len(line) <= _SHOWN_LINE_CHARS:
        return line
    start = max(0, position - _SHOWN_LINE_CHARS // 3)
    excerpt = line[start : start + _SHOWN_LINE_CHARS]
    return f"...{excerpt}..." if start else f"{excerpt}..."


def _first_of(lines: Iterator[str], if_none: str) -> Result:
    """Stops the search once the result is full."""
    found, size = [], 0
    for line in lines:
        found.append(line)
        if (size := size + len(line) + 1) > MAX_RESULT_CHARS:
            break
    return Result(fit_lines(found, _NARROW) or if_none)


@contextmanager
def _time_limit() -> Iterator[None]:
    """Only a signal interrupts a pattern that backtracks without end. Windows has none."""
    if sys.platform == "win32":
        yield
        return

    def expire(*_: object) -> None:
        raise ToolError(f"The search took over {SEARCH_SEC:g} s. Simplify or narrow it.")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, SEARCH_SEC)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
