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
_LOGIN_AND_MODEL = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "model",
    "modelOverrides",
    "effortLevel",
)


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
        denied = settings.get("permissions", {}).get("deny", ())
        flags += [f"--disallowedTools={rule}" for rule in denied]
    if kept := {key: user[key] for key in _LOGIN_AND_MODEL if key in user}:
        path = launch.job_dir / "claude-settings.json"
        write_private(path, msgspec.json.encode(kept))
        flags.append(f"--settings={path}")

    variables: dict[str, str | None] = {
        name: str(value) for name, value in user.get("env", {}).items()
    }
    variables["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"  # its files lie outside the folder
    return flags, variables


def _read(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig").strip() or "{}", type=dict[str, Any])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise Refused(
            f"Cannot read the deny rules in {path}: {error}. Fix or remove that file."
        ) from None
