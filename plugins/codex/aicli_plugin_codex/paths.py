"""Where Codex keeps its login, config and sessions."""

import os
from pathlib import Path

from aicli_core.api import as_folders


def home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()


def private() -> tuple[str, ...]:
    """The usual folder is among them even if another is in use: it may hold a second account."""
    return as_folders(home(), Path.home() / ".codex")
