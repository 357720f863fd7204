"""Access below `full`: Claude's restricted mode, with a closed list of tools and no shell."""

import os
from pathlib import Path
from typing import Any

import msgspec

from aicli_core.api import Launch, Refused, write_private

_READING = "Read,Grep,Glob,WebSearch"
_LEVELS = {
    "read-only": (f"--tools={_READING}", "--permission-mode=dontAsk"),
    "workspace": (f"--tools={_READING},Edit,Write,NotebookEdit", "--permission-mode=acceptEdits"),
}
_RESTRICTED = (
    "--restricted",
    "--strict-mcp-config",
    "--permission-prompts=none",
    "--allowedTools=WebSearch",
)


class Permissions(msgspec.Struct):
    deny: list[str] = []


class LoginAndModel(msgspec.Struct, rename="camel", omit_defaults=True):
    api_key_helper: Any = None
    aws_auth_refresh: Any = None
    aws_credential_export: Any = None
    gcp_auth_refresh: Any = None
    model: Any = None
    model_overrides: Any = None
    effort_level: Any = None


class Settings(LoginAndModel):
    permissions: Permissions = msgspec.field(default_factory=Permissions)
    env: dict[str, Any] = {}


def restrict(launch: Launch) -> tuple[list[str], dict[str, str | None]]:
    """The flags and variables for this level.

    Restricted mode reads no settings file, so allow rules and hooks are gone. The user's login,
    default model and deny rules would go with them, and are passed on here.
    """
    config_dir = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    project_dir = Path(launch.workdir, ".claude")
    user = _read(config_dir / "settings.json")
    project = [_read(project_dir / name) for name in ("settings.json", "settings.local.json")]

    flags = [*_RESTRICTED, *_LEVELS[launch.access]]
    for settings in (user, *project):
        flags += [f"--disallowedTools={rule}" for rule in settings.permissions.deny]
    if (kept := msgspec.convert(user, LoginAndModel, from_attributes=True)) != LoginAndModel():
        path = launch.job_dir / "claude-settings.json"
        write_private(path, msgspec.json.encode(kept))
        flags.append(f"--settings={path}")

    variables: dict[str, str | None] = {name: str(value) for name, value in user.env.items()}
    variables["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"  # its files lie outside the folder
    return flags, variables


def _read(path: Path) -> Settings:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig").strip() or "{}", type=Settings)
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise Refused(
            f"Cannot read the deny rules in {path}: {error}. Fix or remove that file."
        ) from None
