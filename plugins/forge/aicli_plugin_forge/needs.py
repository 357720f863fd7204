"""What Forge needs in a sandbox: its own folder, less the config in it."""

import os
from pathlib import Path

from aicli_core.api import Needs, agent_folder, as_folders

_PLACEHOLDERS = {".forge.toml": "", "AGENTS.md": "", ".mcp.json": None, "provider.json": None}


def folder() -> Path:
    older = Path.home() / "forge"
    usual = older if older.exists() else Path.home() / ".forge"
    return Path(os.environ.get("FORGE_CONFIG") or usual).absolute()


def private() -> tuple[str, ...]:
    """A ~/forge with no login in it is more likely a project."""
    in_use = [folder()] if (folder() / ".credentials.json").exists() else []
    return as_folders(*in_use, Path.home() / ".forge")


def needs() -> Needs:
    """Forge keeps its keys in that folder too, so it is given no secret variable."""
    return agent_folder(folder(), _PLACEHOLDERS, ("agents", "commands", "skills"))
