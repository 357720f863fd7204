"""Read, write, edit and list files."""

import os
import re
from typing import Annotated

from msgspec import Meta

from aicli_core.api import REDACTED, Access
from aicli_plugin_direct_api.tools.workspace import (
    Result,
    Tool,
    ToolError,
    Workspace,
    count_fitting,
    fit_lines,
)

_Count = Annotated[int, Meta(ge=0)]


class ReadFile(Tool, frozen=True):
    """Read a text file. To read a part, skip `offset` lines and take `limit` lines."""

    path: str
    offset: _Count = 0
    limit: _Count = 0

    def run(self, workspace: Workspace) -> Result:
        text = workspace.read(self.path)
        lines = workspace.for_model(text).split("\n")
        count = len(lines) if lines[-1] else len(lines) - 1
        if 0 < count <= self.offset:
            raise ToolError(f"{self.path} has only {count} lines.")
        wanted = lines[self.offset : self.offset + self.limit if self.limit else None]
        shown = range(self.offset, self.offset + count_fitting(wanted))
        workspace.seen.note_read(workspace.locate(self.path), text, shown, count)
        page = fit_lines(wanted, f"Of {count} lines; go on at offset {{next}}.", self.offset)
        return Result(page if count else "(empty file)")


class _Writer(Tool, frozen=True):
    @staticmethod
    def is_offered(access: Access, sandboxed: bool) -> bool:
        return access != "read-only"


class WriteFile(_Writer, frozen=True):
    """Create or overwrite a file, making its folders."""

    path: str
    content: str

    def run(self, workspace: Workspace) -> Result:
        with workspace.lock():
            workspace.check_unchanged(self.path)
            workspace.write(self.path, self.content)
        return Result(f"Wrote {self.path}.")


class EditFile(_Writer, frozen=True):
    """Replace exact text in a file. `old_string` must occur once, unless `replace_all`."""

    path: str
    old_string: str
    new_string: str
    replace_all: bool = False

    def run(self, workspace: Workspace) -> Result:
        if not self.old_string.removesuffix("\r"):
            raise ToolError("old_string is empty. To make a file, use write_file.")
        with workspace.lock():
            edited, count = self._apply(workspace.read(self.path))
            workspace.write(self.path, edited)
        return Result(f"Edited {self.path}" + (f" in {count} places." if count > 1 else "."))

    def _apply(self, text: str) -> tuple[str, int]:
        pattern = r"\r?\n".join(map(re.escape, _lines(self.old_string)))
        new_lines = _lines(self.new_string)
        edited, count = re.subn(
            pattern, lambda match: _line_end_near(text, match.start()).join(new_lines), text
        )
        if not count:
            hint = (
                f" {REDACTED} stands for a key: edit around it."
                if REDACTED in self.old_string
                else ""
            )
            raise ToolError(f"old_string is not in {self.path}. Copy it exactly.{hint}")
        if count > 1 and not self.replace_all:
            raise ToolError(
                f"old_string occurs {count} times in {self.path}. "
                "Add the lines around it, or set replace_all."
            )
        return edited, count


class ListDir(Tool, frozen=True):
    """List a folder. Folders end in a slash."""

    path: str = "."

    def run(self, workspace: Workspace) -> Result:
        with os.scandir(workspace.locate(self.path)) as entries:
            names = sorted(entry.name + ("/" if entry.is_dir() else "") for entry in entries)
        return Result(fit_lines(names, f"{len(names)} entries; use glob.") or "(empty folder)")


def _lines(text: str) -> list[str]:
    """A last carriage return is the first half of a line end, which stays as it is."""
    return re.split(r"\r?\n", text.removesuffix("\r"))


def _line_end_near(text: str, position: int) -> str:
    at = text.find("\n", position)
    if at < 0:
        at = text.rfind("\n")
    return "\r\n" if at > 0 and text[at - 1] == "\r" else "\n"
