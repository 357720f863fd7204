"""OpenCode's command line, and the configuration that goes with it."""

import json
import os
from pathlib import Path
from typing import Any

from aicli_core.api import Command, Launch, Refused, write_private
from aicli_plugin_opencode import settings
from aicli_plugin_opencode.settings import Settings
from aicli_plugin_opencode.state import State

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


def build_command(launch: Launch) -> Command:
    # Without --dir, an inherited PWD wins over the real working folder.
    argv = [*launch.program, "run", "--format=json", "--auto", f"--dir={launch.workdir}"]
    # The title is then the prompt's start, and not a request whose cost is reported nowhere.
    argv.append("--title=")
    values = {"model": launch.model, "variant": launch.effort, "session": launch.session_id}
    argv += [f"--{flag}={value}" for flag, value in values.items() if value]
    if launch.session_id and launch.fork:
        argv.append("--fork")
    restricted = launch.access != "full"
    # Neither --pure nor OPENCODE_DISABLE_PROJECT_CONFIG keeps it from importing these.
    if restricted and (plugin := next(settings.project_plugins(launch.workdir), None)):
        raise Refused(
            f"OpenCode cannot be read-only here: it always runs a project's plugins ({plugin}). "
            "Use another agent, or access 'full'."
        )
    env: dict[str, str | None] = {"BUN_INSPECT_PRELOAD": _copy_observer(launch.job_dir)}
    if restricted or launch.system_prompt:
        config = settings.inline()
        if launch.system_prompt:
            # An agent's `prompt` would replace OpenCode's own. Instruction files add to it.
            path = launch.job_dir / "opencode-instructions.md"
            write_private(path, launch.system_prompt.encode())
            config["instructions"] = [*config.get("instructions", ()), str(path)]
        if restricted:
            argv.append(f"--agent={_add_read_only_agent(config, launch.workdir)}")
            # It would run the project's tools, and install packages in its .opencode.
            env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
            guides = settings.project_instructions(launch.workdir)
            config["instructions"] = [*guides, *config.get("instructions", ())]
        env[settings.INLINE_VARIABLE] = json.dumps(config)
    state = State(restricted=restricted, model=launch.model, has_fallback=launch.has_fallback)
    return Command(argv, stdin=launch.prompt, env=env, state=dict(state))


def _copy_observer(job_dir: Path) -> str:
    """Copy the script into the job's folder, where an upgrade of ai-cli cannot remove it."""
    path = job_dir / "opencode-observer.cjs"
    write_private(path, Path(__file__).with_name("observer.cjs").read_bytes())
    return str(path)


def _add_read_only_agent(config: Settings, workdir: str) -> str:
    """Add an OpenCode agent to `config`, and give its name.

    An agent's permissions outrank all others. The name is random, so no other config can add to it.
    """
    name = f"ai-cli-read-only-{os.urandom(4).hex()}"
    layers = list(settings.layers(workdir))
    agent = {"mode": "primary", "permission": _read_only_permissions(layers)}
    config["agent"] = {**config.get("agent", {}), name: agent}
    config["mcp"] = {key: {"enabled": False} for layer in layers for key in layer.get("mcp", ())}
    config |= {
        key: layer[key] for layer in layers for key in _MODEL_AND_SHARING_KEYS if key in layer
    }
    config["lsp"] = False  # reading a file starts its language server, which may run a build
    return name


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
