"""Where OpenCode keeps its login, config and sessions. It follows XDG on every system."""

import os
from pathlib import Path

from aicli_core.api import as_folders

_DEFAULTS = {
    "DATA": ".local/share",
    "STATE": ".local/state",
    "CONFIG": ".config",
    "CACHE": ".cache",
}


def folder(kind: str) -> Path:
    base = os.environ.get(f"XDG_{kind}_HOME") or Path.home() / _DEFAULTS[kind]
    return Path(base, "opencode").absolute()


def private() -> tuple[str, ...]:
    """Its config can hold keys too."""
    return as_folders(*map(folder, ("DATA", "STATE", "CONFIG")))
