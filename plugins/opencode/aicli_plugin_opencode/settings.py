"""Read the user's OpenCode configuration, which is JSON with comments and trailing commas."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import json5

from aicli_core.api import Refused, Variables

Settings = dict[str, Any]

INLINE_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_VARIABLES = ("OPENCODE_*", "*_API_KEY", "ANTHROPIC_*", "OPENAI_*", "AWS_*", "AZURE_*", "GOOGLE_*")


def describe_variables() -> Variables:
    """OpenCode replaces `{env:NAME}` anywhere in a file's text, before it parses that."""
    names = []
    for name in _FILE_NAMES:
        with suppress(OSError):
            text = (_user_folder() / name).read_text("utf-8", "replace")
            names += re.findall(r"\{env:(\w+)", text)
    return Variables(patterns=_VARIABLES, configured=tuple(names), transient=("OPENCODE_PID",))


def inline() -> Settings:
    try:
        return _parse(os.environ.get(INLINE_VARIABLE) or "{}")
    except ValueError as error:
        raise Refused(f"{INLINE_VARIABLE} cannot be read: {error}. Fix or unset it.") from None


def layers(workdir: str) -> Iterator[Settings]:
    """Each config, the weakest first. A broken file counts as empty: OpenCode reports it."""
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


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"


def _files(workdir: Path) -> Iterator[Path]:
    user = _user_folder()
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
    # JSON5 ends a comment at these two characters, and OpenCode does not.
    settings = json5.loads(text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029"))
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings
