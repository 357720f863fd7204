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
_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_STRING = r'("(?:[^"\\]|\\.)*")'


def inline() -> Settings:
    try:
        return _parse(os.environ.get(INLINE_VARIABLE) or "{}")
    except ValueError as error:
        raise Refused(f"{INLINE_VARIABLE} cannot be read: {error}. Fix or unset it.") from None


def layers(workdir: str) -> Iterator[Settings]:
    """The weakest first. OpenCode itself reports a file that is broken."""
    yield from map(_read, _files(Path(workdir)))
    yield inline()


def project_plugins(workdir: str) -> Iterator[Path]:
    """The project's files that are plugins, or name some."""
    for folder in {Path(workdir), *Path(workdir).parents} - {Path.home()}:
        yield from folder.glob(".opencode/plugin*/*.[jt]s")
        for place in (folder, folder / ".opencode"):
            for path in (place / name for name in _FILE_NAMES):
                if any(map(_read(path).get, ("plugin", "plugins"))):
                    yield path


def project_instructions(workdir: str) -> list[str]:
    """The files that OpenCode would find by itself, up to the top of the repository."""
    folders = [Path(workdir), *Path(workdir).parents]
    top = next((n for n, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
    for name in ("AGENTS.md", "CLAUDE.md"):
        if found := [str(each / name) for each in folders[: top + 1] if (each / name).is_file()]:
            return found
    return []


def _files(workdir: Path) -> Iterator[Path]:
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    project = [*reversed(workdir.parents), workdir]
    folders = [user, *project, *(folder / ".opencode" for folder in [Path.home(), *project])]
    if extra_folder := os.environ.get("OPENCODE_CONFIG_DIR"):
        folders.append(workdir / extra_folder)
    yield user / "config.json"
    for folder in folders:
        yield from (folder / name for name in _FILE_NAMES)
        if folder is user and (extra_file := os.environ.get("OPENCODE_CONFIG")):
            yield workdir / extra_file


def _read(path: Path) -> Settings:
    with suppress(OSError, ValueError):
        return _parse(path.read_text("utf-8-sig", "replace"))
    return {}


def _parse(text: str) -> Settings:
    for not_json in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[]}])"):
        text = re.sub(f"{_STRING}|{not_json}", r"\1", text, flags=re.DOTALL)
    settings = json.loads(text)
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings
