"""Read the user's OpenCode configuration, which is JSON with comments and trailing commas."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from aicli_core.api import Refused

Settings = dict[str, Any]

INLINE_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_STRING = r'("(?:[^"\\]|\\.)*")'


def inline() -> Settings:
    try:
        return _parse(os.environ.get(INLINE_VARIABLE) or "{}")
    except ValueError as error:
        raise Refused(f"{INLINE_VARIABLE} cannot be read: {error}. Fix or unset it.") from None


def layers(workdir: str) -> Iterator[Settings]:
    """The weakest first. OpenCode itself reports a file that is broken."""
    for path in _files(Path(workdir)):
        with suppress(OSError, ValueError):
            yield _parse(path.read_text("utf-8-sig"))
    yield inline()


def _files(workdir: Path) -> Iterator[Path]:
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    project = [*reversed(workdir.parents), workdir]
    folders = [user, *project, *(folder / ".opencode" for folder in [Path.home(), *project])]
    if extra_folder := os.environ.get("OPENCODE_CONFIG_DIR"):
        folders.append(workdir / extra_folder)
    yield user / "config.json"
    for folder in folders:
        yield from (folder / "opencode.json", folder / "opencode.jsonc")
        if folder is user and (extra_file := os.environ.get("OPENCODE_CONFIG")):
            yield workdir / extra_file


def _parse(text: str) -> Settings:
    for not_json in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[]}])"):
        text = re.sub(f"{_STRING}|{not_json}", r"\1", text, flags=re.DOTALL)
    settings = json.loads(text)
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings
