"""Where Claude keeps its login, config and sessions."""

import os
from pathlib import Path

from aicli_core.api import as_folders


def folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()


def profiles() -> Path:
    """The logins that Claude shares with Anthropic's SDKs."""
    config = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(os.environ.get("ANTHROPIC_CONFIG_DIR") or Path(config, "anthropic")).absolute()


def private() -> tuple[str, ...]:
    """The usual folder is among them even if another is in use: it may hold a second account."""
    home = Path.home()
    folders = as_folders(folder(), home / ".claude", profiles())
    return (*folders, str(home / ".claude.json"), str(home / ".claude.json.backup"))
