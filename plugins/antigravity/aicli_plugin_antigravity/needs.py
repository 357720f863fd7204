"""What agy needs in a sandbox. Its folders lie within Gemini CLI's."""

from pathlib import Path

from aicli_core.api import Needs, agent_folder, as_folders

_PLACEHOLDERS = {"settings.json": "{}", "hooks.json": None, "mcp_config.json": None}


def private() -> tuple[str, ...]:
    return as_folders(*(Path.home() / ".gemini" / name for name in ("antigravity-cli", "config")))


def needs() -> Needs:
    shared = Path.home() / ".gemini"
    return agent_folder(shared / "antigravity-cli", _PLACEHOLDERS, ("plugins", "skills")) + Needs(
        readable=(*as_folders(shared / "config"), str(shared / "GEMINI.md")),
        variables=("GEMINI_API_KEY",),
    )
