"""Turn Claude's own limits off, or hold it in restricted mode with a closed list of tools."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

import msgspec

from aicli_core.api import Launch, git_reading, python_command, write_private
from aicli_plugin_claude import paths, settings

AS_ROOT = (
    "Claude had no shell and no MCP servers, because it refuses to skip its permission checks as "
    "root. Run ai-cli as an ordinary user to give it those."
)

_READING = "Read,Grep,Glob,WebSearch"
_LEVELS = {
    "read-only": (_READING, "dontAsk"),
    "workspace": (f"{_READING},Edit,Write,NotebookEdit", "acceptEdits"),
}
_RESTRICTED = (
    "--restricted",
    "--strict-mcp-config",
    "--permission-prompts=none",
    "--allowedTools=WebSearch",
)


def is_held_back(launch: Launch) -> bool:
    """Whether the sandbox would let Claude work freely, but its check for root does not."""
    is_root = sys.platform != "win32" and os.getuid() == 0
    return is_root and launch.sandboxed and launch.access == "workspace"


def unrestrict(launch: Launch) -> list[str]:
    # Its own sandbox cannot start inside ours.
    own_sandbox = ['--settings={"sandbox":{"enabled":false}}'] if launch.sandboxed else []
    return ["--dangerously-skip-permissions", *own_sandbox]


def restrict(launch: Launch) -> tuple[list[str], dict[str, str | None]]:
    """The flags and variables for this level.

    Restricted mode reads no settings file, so allow rules and hooks are gone. The user's login,
    default model and deny rules would go with them, and are passed on here.
    """
    user = settings.read(paths.folder() / "settings.json")
    names = ("settings.json", "settings.local.json")
    project = [settings.read(Path(launch.workdir, ".claude", name)) for name in names]
    kept = msgspec.to_builtins(msgspec.convert(user, settings.LoginAndModel, from_attributes=True))
    # Its memory files lie outside the folder.
    variables: dict[str, str | None] = {**user.variables, "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}

    tools, mode = _LEVELS[launch.access]
    if launch.sandboxed and launch.access == "read-only":
        tools += ",Bash"
        kept["hooks"] = _git_only()
        variables |= git_reading.variables()
    flags = [*_RESTRICTED, f"--tools={tools}", f"--permission-mode={mode}"]
    for each in (user, *project):
        flags += [f"--disallowedTools={rule}" for rule in each.permissions.deny]
    if kept:
        path = launch.job_dir / "claude-settings.json"
        write_private(path, msgspec.json.encode(kept))
        flags.append(f"--settings={path}")
    return flags, variables


def _git_only() -> dict[str, Any]:
    """An allow rule would not do: beside it, Claude runs whatever it takes for harmless."""
    hook = shlex.join(python_command("aicli_plugin_claude.git_hook"))
    command = {"type": "command", "command": f"{hook} || exit 2"}  # 2 denies the call
    return {"PreToolUse": [{"matcher": "Bash", "hooks": [command]}]}
