"""Read the user's Pi configuration. A file that is broken is left for Pi to report."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import json5

from aicli_plugin_pi import paths


def read(name: str) -> dict[str, Any]:
    """One of the JSON files in Pi's folder. Some may have comments."""
    with suppress(OSError, ValueError):
        if isinstance(found := json5.loads((paths.home() / name).read_text("utf-8-sig")), dict):
            return found
    return {}


def is_trusted(folder: Path) -> bool:
    """Whether Pi would load the settings and extensions of a project there."""
    decisions = read("trust.json")
    real = Path(os.path.realpath(folder))
    for place in (real, *real.parents):
        if isinstance(decision := decisions.get(str(place)), bool):
            return decision
    return read("settings.json").get("defaultProjectTrust") == "always"


def session_folder() -> Path | None:
    """Where the user has moved its sessions, unless that is within each project."""
    given = os.environ.get("PI_CODING_AGENT_SESSION_DIR") or read("settings.json").get("sessionDir")
    folder = Path(os.path.expanduser(str(given or "")))
    return folder if folder.is_absolute() else None
