"""Codex's own sandbox, with every setting that would widen it turned off.

It enforces `read-only` even where ai-cli has a sandbox, as only it can keep the shell off the
network and leave Codex itself on. It cannot start inside another sandbox.

A command that one of the user's allow rules matches runs outside that sandbox, and the server
cannot be told to ignore rules. But Codex lets no command out while its profile denies any path.
"""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from aicli_core.api import Command, Job, Launch, Refused, Stage, fits_in_argument
from aicli_plugin_codex import config

_DENIED = "denied"  # an empty folder, so that every profile has a path to deny
_CLOSED = {
    "approval_policy": "never",
    # These run outside the sandbox, and may call a script that the job has edited.
    "features.hooks": False,
    "notify": [],
    # Each of these can bring MCP servers of its own.
    "features.apps": False,
    "features.plugins": False,
    "features.skill_mcp_dependency_install": False,
}


def new_profile_name() -> str:
    return f"ai-cli-{os.urandom(4).hex()}"  # so that no config can add to it


def restrict(launch: Launch, profile: str) -> tuple[list[str], dict[str, str | None]]:
    """The flags and variables for this level."""
    configs = config.every_config(launch.workdir)
    settings: dict[str, Any] = {**_CLOSED, "mcp_servers": _disabled_servers(configs)}
    if os.name == "nt" and not any("sandbox" in each.get("windows", {}) for each in configs):
        settings["windows.sandbox"] = "elevated"  # with no backend, no command runs at all
    # Compilers and test runners need a temp folder, and the shared one holds others' files.
    temp, denied = launch.job_dir / "tmp", launch.job_dir / _DENIED
    for folder in (temp, denied):
        folder.mkdir(mode=0o700, exist_ok=True)
    rules = {":root": "read", str(denied): "deny"}
    if launch.access == "workspace":
        settings[f"permissions.{profile}.extends"] = ":workspace"
        rules[":slash_tmp"] = "read"
    settings |= {f"permissions.{profile}.filesystem": rules, "default_permissions": profile}
    return config.overrides(settings), dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temp))


def wrap_command(command: Command, stage: Stage, job: Job) -> Command | None:
    """Have the profile of a read-only job hide paths too. The later of two overrides wins."""
    if stage is not Stage.OWN_SANDBOX or command.hidden is None:
        return None
    temp = Path(str(command.env["TMPDIR"]))
    denied = command.hidden or (str(temp.with_name(_DENIED)),)  # Codex cannot nest them
    rules = {":root": "read", **dict.fromkeys(denied, "deny"), str(temp): "write"}
    settings: dict[str, Any] = {
        f"permissions.{command.state['profile']}.filesystem": rules,
        "features.shell_snapshot": False,  # it is taken outside, where the shell's files have keys
    }
    if job.ancestors:  # the job that started this one can rewrite the project's config meanwhile
        folder = Path(job.workdir).resolve()
        untrusted = {"trust_level": "untrusted"}
        settings["projects"] = dict.fromkeys(map(str, (folder, *folder.parents)), untrusted)
    flags = config.overrides(settings)
    if not all(map(fits_in_argument, flags)):
        raise Refused("There are too many jobs' folders to hide from Codex. Run `ai-cli cleanup`.")
    return replace(command, argv=[*command.argv, *flags], sandboxed=True)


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
