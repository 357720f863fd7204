"""Roles and defaults: arguments of `run` that are kept in `.ai-cli.toml`."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aicli_core.api import Arg, Call, Host, Option, Preset, hookimpl, project_of

AICLI_STAYS_LOCAL = True

FILE_NAME = ".ai-cli.toml"
ROLE = "role"


@hookimpl
def run_options() -> list[Option]:
    arg = Arg(
        "A preset from `models`.",
        cli_help=f"A named set of arguments, from {FILE_NAME}.",
        preset="never",
    )
    return [Option(ROLE, str, arg)]


@hookimpl
def preset_arguments(call: Call, host: Host) -> dict[str, Preset] | None:
    paths = _paths(call.folder, host)
    if not (any(paths) or ROLE in call.given):
        return None
    from aicli_plugin_roles.choosing import presets_for
    from aicli_plugin_roles.files import read_both

    return presets_for(call, call.given.get(ROLE), *read_both(*paths, call.options))


@hookimpl
def list_roles(folder: str, options: Sequence[Option], host: Host) -> dict[str, dict[str, Any]]:
    from aicli_plugin_roles.choosing import all_roles
    from aicli_plugin_roles.files import read_both

    return all_roles(*read_both(*_paths(folder, host), options))


def _paths(folder: str, host: Host) -> tuple[Path | None, Path | None]:
    """The user's file and the project's, as far as they are there."""
    users, projects = host.config_file(FILE_NAME), project_of(folder) / FILE_NAME
    # Anyone can leave a file in a folder such as /tmp.
    is_projects = os.path.lexists(projects) and not projects.parent.stat().st_mode & stat.S_ISVTX
    return (
        users if os.path.lexists(users) else None,
        projects if is_projects and projects != users else None,
    )
