"""Where Gemini CLI keeps its login, config and sessions."""

import os
from pathlib import Path

from aicli_core.api import as_folders


def home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()).absolute() / ".gemini"


def private() -> tuple[str, ...]:
    """The usual folder is among them even if another is in use: it may hold a second account."""
    return as_folders(home(), Path.home() / ".gemini")
