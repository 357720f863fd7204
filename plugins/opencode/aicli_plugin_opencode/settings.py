"""Read the user's OpenCode configuration, which is JSON with comments and trailing commas."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import json5

from aicli_core.api import Refused, Variables, is_secret
from aicli_plugin_opencode import paths

Settings = dict[str, Any]

INLINE_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_VARIABLES = ("OPENCODE_*", "*_API_KEY", "ANTHROPIC_*", "OPENAI_*", "AWS_*", "AZURE_*", "GOOGLE_*")


def describe_variables() -> Variables:
    """OpenCode replaces `{env:NAME}` anywhere in a file's text, before it parses that."""
    names = []
    for name in _FILE_NAMES:
        with suppress(OSError):
            text = (paths.folder("CONFIG") / name).read_text("utf-8", "replace")
            names += re.findall(r"\{env:(\w+)", text)
    return Variables(patterns=_VARIABLES, configured=tuple(names), transient=("OPENCODE_PID",))


def inline() -> Settings:
    try:
        return _parse(os.environ.get(INLINE_VARIABLE) or "{}")
    except ValueError as error:
        raise Refused(f"{INLINE_VARIABLE} cannot be read: {error}. Fix or unset it.") from None


def layers(workdir: str) -> Iterator[Settings]:
    """Each config, the weakest first."""
    yield from map(_read, _files(Path(workdir), [*reversed(Path(workdir).parents), Path(workdir)]))
    yield inline()


def users_layers() -> Iterator[Settings]:
    """Those that are not a project's. One that is broken is left for OpenCode to report."""
    for path in _files(paths.folder("CONFIG"), []):
        with suppress(Refused):
            yield _read(path, keep_quoted=True)
    with suppress(Refused):
        yield inline()


def project_plugins(workdir: str) -> Iterator[Path]:
    """The project's files that are plugins, or name some."""
    for folder in {Path(workdir), *Path(workdir).parents} - {Path.home()}:
        yield from folder.glob(".opencode/plugin*/*.[jt]s")
        for place in (folder, folder / ".opencode"):
            for path in (place / name for name in _FILE_NAMES):
                keys = [key for key, value in _read(path).items() if value]
                if any(key in ("plugin", "plugins") or "{file:" in key for key in keys):
                    yield path


def project_instructions(workdir: str) -> list[str]:
    """The files that OpenCode would find by itself, up to the top of the repository."""
    folders = [Path(workdir), *Path(workdir).parents]
    top = next((n for n, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
    for name in ("AGENTS.md", "CLAUDE.md"):
        if found := [str(each / name) for each in folders[: top + 1] if (each / name).is_file()]:
            return found
    return []


def _files(workdir: Path, project: list[Path]) -> Iterator[Path]:
    user = paths.folder("CONFIG")
    folders = [user, *project, *(folder / ".opencode" for folder in [Path.home(), *project])]
    if extra_folder := os.environ.get("OPENCODE_CONFIG_DIR"):
        folders.append(workdir / extra_folder)
    yield user / "config.json"
    for folder in folders:
        yield from (folder / name for name in _FILE_NAMES)
        if folder is user and (extra_file := os.environ.get("OPENCODE_CONFIG")):
            yield workdir / extra_file


def _read(path: Path, *, keep_quoted: bool = False) -> Settings:
    """Read a file as OpenCode does, which replaces `{env:NAME}` anywhere before it parses."""
    try:
        text = path.read_text("utf-8-sig", "replace")
        return _parse(_substituted(text, keep_quoted).strip() or "{}")
    except OSError:
        return {}
    except ValueError as error:
        raise Refused(
            f"OpenCode cannot be read-only while {path} cannot be checked: {error}. "
            "Fix that file, and put any {file:...} or secret {env:...} in it in quotes."
        ) from None


def _substituted(text: str, keep_quoted: bool) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        text = os.environ.get(found[1], "")
        return "" if is_secret(found[1], text) else text  # parts of a config are passed on

    strings = r'|"(?:[^"\\\n]|\\.)*"' if keep_quoted else ""
    return re.sub(r"\{env:([^}]+)\}" + strings, value, text)


def _parse(text: str) -> Settings:
    # JSON5 ends a comment at these two characters, and OpenCode does not.
    settings = json5.loads(text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029"))
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings
