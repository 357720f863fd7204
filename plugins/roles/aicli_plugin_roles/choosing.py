"""Which of the files' arguments a call gets.

Its own come first, then its role's, then the defaults. Key by key, the project's file is stronger
than the user's, but cannot raise access or a limit.
"""

from typing import Any

from aicli_core.api import Call, Preset, Refused, one_line
from aicli_plugin_roles.files import File, suggestion

_LEVELS = ("read-only", "workspace", "full")
_KEPT_BY_SESSION = ("model", "reasoning_effort", "access")


def presets_for(
    call: Call, role: str | None, users: File | None, projects: File | None
) -> dict[str, Preset]:
    files = list(filter(None, [users, projects]))
    if role and role not in (known := all_roles(users, projects)):
        advice = suggestion(role, known) if known else "No .ai-cli.toml has any roles here."
        raise Refused(f"Unknown role {role!r}. {advice}")
    presets, own = _chosen(call, role, files), _chosen(call, role, [users] if users else [])
    level, usual = _level(call, presets), _level(call, own)
    if projects and _LEVELS.index(level) > _LEVELS.index(usual):
        is_roles = role and "access" in projects.roles.get(role, ())
        raise projects.mistake(
            ("roles", role, "access") if role and is_roles else ("defaults", "access"),
            f"A project's file cannot raise access from {usual} to {level}. "
            "Take that out, or give access to run.",
        )
    for name, limit in _limits(call, own).items():
        if name not in presets or not presets[name].value <= limit.value:  # nan is no limit
            presets[name] = limit
    return presets


def _chosen(call: Call, role: str | None, files: list[File]) -> dict[str, Preset]:
    of_role = {
        name: Preset(value, f"{file.path} [roles.{role}]")
        for file in files
        for name, value in file.roles.get(role or "", {}).items()
    }
    defaults = {
        name: Preset(value, f"{file.path} [defaults]", is_default=True)
        for file in files
        for name, value in file.defaults.items()
        if not ("session_id" in call.given and name in _KEPT_BY_SESSION)
    }
    presets = _applying(call, defaults | of_role)
    # Other defaults are for jobs that may write. One of them may say that this one may not.
    for_reading = _limits(call, presets) | _applying(call, of_role)
    if _level(call, for_reading) == "read-only":
        return for_reading
    if _level(call, presets) == "read-only":
        return for_reading | {"access": presets["access"]}
    return presets


def _limits(call: Call, presets: dict[str, Preset]) -> dict[str, Preset]:
    names = (option.name for option in call.options if option.arg.preset == "limit")
    return {name: presets[name] for name in names if name in presets}


def _applying(call: Call, presets: dict[str, Preset]) -> dict[str, Preset]:
    return {
        name: it for name, it in presets.items() if it.value is not None and name not in call.given
    }


def _level(call: Call, presets: dict[str, Preset]) -> str:
    level: str = presets["access"].value if "access" in presets else call.access
    return level


def all_roles(*files: File | None) -> dict[str, dict[str, Any]]:
    roles: dict[str, dict[str, Any]] = {}
    for file in filter(None, files):
        for name, arguments in file.roles.items():
            roles[name] = roles.get(name, {}) | arguments
    return {
        role: {
            name: one_line(value) if isinstance(value, str) else value
            for name, value in arguments.items()
            if value is not None
        }
        for role, arguments in roles.items()
    }
