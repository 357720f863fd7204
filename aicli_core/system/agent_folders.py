"""Describe the folder in which an agent keeps its login, its sessions and its config together."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from aicli_core.model.needs import Guard, Needs

# What the config may name, or the agent's own program.
_SCRIPT_SUFFIXES = (".sh", ".py", ".js", ".mjs", ".ts", ".md", ".toml")
_PROGRAM_FOLDERS = ("bin", "local", "packages", "scripts")


def as_folders(*paths: Path) -> tuple[str, ...]:
    """These paths as `Needs` and `Agent.private` take folders."""
    return tuple(dict.fromkeys(os.path.join(path.absolute(), "") for path in paths))


def agent_folder(
    folder: Path, placeholders: Mapping[str, str | None], guarded: Iterable[str], *special: Guard
) -> Needs:
    """All of `folder` is writable but its config and any scripts and programs at its top.

    `placeholders` has each config file's neutral text, and `guarded` the names of config folders.
    The login must not be a path of its own: a refresh renames a new file over it.
    """
    guards = {}
    for path in sorted(folder.glob("*")):
        if path.name in _PROGRAM_FOLDERS or path.suffix in _SCRIPT_SUFFIXES:
            guards[path] = Guard(str(path))
    for name, text in placeholders.items():
        guards[folder / name] = Guard(str(folder / name), text)
    for name in guarded:
        guards[folder / name] = Guard(os.path.join(folder, name, ""))
    return Needs(writable=as_folders(folder), guarded=(*guards.values(), *special))
