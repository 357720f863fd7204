"""Access below `full`: Codex's sandbox, with every setting that would widen it turned off."""

import os
from typing import Any

from aicli_core.api import Launch
from aicli_plugin_codex import config

_SANDBOXES = {"read-only": "read-only", "workspace": "workspace-write"}

_CLOSED = {
    "approval_policy": "never",
    "sandbox_workspace_write.writable_roots": [],
    "sandbox_workspace_write.exclude_slash_tmp": True,
    # These run outside the sandbox, and may call a script that the job has edited.
    "features.hooks": False,
    "notify": [],
    # Each of these can bring MCP servers of its own.
    "features.apps": False,
    "features.plugins": False,
    "features.skill_mcp_dependency_install": False,
}


def restrict(launch: Launch) -> tuple[list[str], dict[str, str | None]]:
    """The flags and variables for this level."""
    configs = config.every_config(launch.workdir)
    settings: dict[str, Any] = {**_CLOSED, "mcp_servers": _disabled_servers(configs)}
    if os.name == "nt" and not any("sandbox" in each.get("windows", {}) for each in configs):
        settings["windows.sandbox"] = "elevated"  # with no backend, no command runs at all
    # A command that an allow rule matches would run outside the sandbox.
    flags = [f"--sandbox={_SANDBOXES[launch.access]}", "--ignore-rules"]
    # Compilers and test runners need a temp folder, and the shared one holds others' files.
    temp = launch.job_dir / "tmp"
    temp.mkdir(mode=0o700, exist_ok=True)
    return flags + config.overrides(settings), dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temp))


def _disabled_servers(configs: list[dict[str, Any]]) -> dict[str, Any]:
    """Settings that turn off every MCP server.

    Codex merges overrides into its config, so each server has to be named. Each also gets a
    transport, or it would be invalid where Codex skips the file that defines it.
    """
    servers: dict[str, Any] = {}
    for each in configs:
        for name, server in each.get("mcp_servers", {}).items():
            transport = {"url": "http://off.invalid"} if "url" in server else {"command": "off"}
            servers.setdefault(name, {"enabled": False, **transport})
    return servers
