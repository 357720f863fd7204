"""Make OpenCode read-only, with an agent of ours that has only the harmless tools."""

import os
import shlex
from pathlib import Path
from typing import Any

from aicli_core.api import Launch, Refused, git_reading, python_command, write_private
from aicli_plugin_opencode import settings
from aicli_plugin_opencode.settings import Settings

# Not `task`: a sub-agent has permissions of its own.
_HARMLESS_PERMISSIONS = (
    "read",
    "grep",
    "glob",
    "list",
    "skill",
    "todowrite",
    "webfetch",
    "websearch",
    "external_directory",
    "doom_loop",
)
_MODEL_AND_SHARING_KEYS = (
    "model",
    "small_model",
    "enabled_providers",
    "disabled_providers",
    "share",
)


def restrict(launch: Launch, config: Settings) -> tuple[list[str], dict[str, str | None]]:
    """Add to `config`, and give the flags and variables that go with it."""
    # Neither --pure nor OPENCODE_DISABLE_PROJECT_CONFIG keeps it from importing these.
    if plugin := next(settings.project_plugins(launch.workdir), None):
        raise Refused(
            f"OpenCode cannot be read-only here: it always runs a project's plugins ({plugin}). "
            "Use another agent, or more access."
        )
    layers = list(settings.layers(launch.workdir))
    permissions = _read_only_permissions(layers)
    # It would run the project's tools, and install packages in its .opencode.
    variables: dict[str, str | None] = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
    if launch.sandboxed:
        permissions["bash"] = _git_permissions(layers)
        config["shell"] = variables["SHELL"] = _write_git_shell(launch.job_dir)
        variables |= git_reading.variables()

    # An agent's permissions outrank all others. The name is random, so no config can add to it.
    name = f"ai-cli-read-only-{os.urandom(4).hex()}"
    agent = {"mode": "primary", "permission": permissions}
    config["agent"] = {**config.get("agent", {}), name: agent}
    config["mcp"] = {key: {"enabled": False} for layer in layers for key in layer.get("mcp", ())}
    config |= {
        key: layer[key] for layer in layers for key in _MODEL_AND_SHARING_KEYS if key in layer
    }
    config["lsp"] = False  # reading a file starts its language server, which may run a build
    guides = settings.project_instructions(launch.workdir)
    config["instructions"] = [*guides, *config.get("instructions", ())]
    return [f"--agent={name}"], variables


def _read_only_permissions(layers: list[Settings]) -> dict[str, Any]:
    """The last rule that matches wins. The user's limits on the harmless tools still hold."""
    rules = {permission: {"*": "allow"} for permission in _HARMLESS_PERMISSIONS}
    for layer in layers:
        own = layer.get("permission")
        for permission in rules.keys() & (own if isinstance(own, dict) else ()):
            rule = layer["permission"][permission]
            rules[permission] |= rule if isinstance(rule, dict) else {"*": rule}
    rules["read"]["mcp:*"] = "deny"  # MCP resources count as reading
    # Some permissions take no patterns, only a bare action.
    return {"*": "deny"} | {
        key: rule["*"] if len(rule) == 1 else rule for key, rule in rules.items()
    }


def _git_permissions(layers: list[Settings]) -> dict[str, str]:
    """What the user has denied the shell stays denied."""
    own: dict[str, str] = {}
    for layer in layers:
        if isinstance(permission := layer.get("permission"), dict):
            rule = permission.get("bash", {})
            own |= rule if isinstance(rule, dict) else {"*": rule}
    if own.get("*") == "deny":  # then their allow rules say what is left
        return {"*": "deny"} | {key: it for key, it in own.items() if key.startswith("git")}
    return {"*": "deny", "git *": "allow"} | {key: it for key, it in own.items() if it == "deny"}


def _write_git_shell(job_dir: Path) -> str:
    path = job_dir / "git-only"
    program = shlex.join(python_command("aicli_plugin_opencode.git_shell"))
    write_private(path, os.fsencode(f'#!/bin/sh\nexec {program} "$@"\n'))
    path.chmod(0o700)
    return str(path)
