"""What Claude needs in a sandbox: its own folder, less the config in it, and its login."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Guard, Needs, Refused, agent_folder, as_folders, cloud_logins
from aicli_plugin_claude import paths, settings

_LOGIN_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_IDENTITY_TOKEN*"),
    *("ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_*BASE_URL"),
    *("CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_CLIENT_KEY*"),
)
_PLACEHOLDERS = {"settings.json": "{}", "CLAUDE.md": ""}
_CONFIG_FOLDERS = ("agents", "commands", "hooks", "output-styles", "rules", "skills", "workflows")
# Claude keeps its counters in the same file as these.
_ACTING_KEYS = ("mcpServers", "enabledMcpjsonServers", "allowedTools", "hasTrustDialogAccepted")
# A plugin's hooks do not run unless Claude can make a folder for it in plugins/data.
_SCRATCH = ("shell-snapshots", "session-env", "plugins/data")
# Claude writes these by itself, also for sessions that run meanwhile.
_PLUGIN_STATE = ("store", "data", "*marketplaces*", "*cache.json", "blocklist.json", "*/.in_use")


def needs() -> Needs:
    folder = paths.folder()
    older = folder / ".config.json"  # even an empty one would displace .claude.json
    special = [
        Guard(os.path.join(folder, "plugins", ""), ignored=_PLUGIN_STATE),
        Guard(str(older), keys=_ACTING_KEYS if older.exists() else ()),
    ]
    if os.environ.get("CLAUDE_CONFIG_DIR"):  # otherwise it lies beside the folder
        special.append(Guard(str(folder / ".claude.json"), "{}", keys=_ACTING_KEYS))
    own = agent_folder(folder, _PLACEHOLDERS, _CONFIG_FOLDERS, *special) + Needs(
        writable=as_folders(*_other_logins()),
        readable=(str(Path.home() / ".claude.json"), *as_folders(paths.profiles())),
        scratch=as_folders(*(folder / name for name in _SCRATCH)),
        variables=_LOGIN_VARIABLES,
    )
    env = dict(os.environ)
    with suppress(Refused):  # Claude itself reports settings that are broken
        env |= settings.read(folder / "settings.json").variables
    return sum(_clouds(env), own)


def _other_logins() -> Iterator[Path]:
    """The further folders in which a refreshed token may be saved."""
    if (credentials := paths.profiles() / "credentials").is_dir():
        yield credentials
    if storage := os.environ.get("CLAUDE_SECURESTORAGE_CONFIG_DIR"):
        yield Path(storage)


def _clouds(env: Mapping[str, str]) -> Iterator[Needs]:
    """A project's settings do not count here: they must not be able to ask for your cloud login."""

    def uses(*clouds: str) -> bool:
        values = (env.get(f"CLAUDE_CODE_USE_{cloud}", "").lower() for cloud in clouds)
        return any(value in ("1", "true", "yes", "on") for value in values)

    if uses("BEDROCK", "MANTLE", "ANTHROPIC_AWS"):
        yield cloud_logins.aws(env) + Needs(variables=("ANTHROPIC_AWS_*",))
    if uses("VERTEX", "ANTHROPIC_GOOGLE_CLOUD"):
        yield cloud_logins.google(env)
    if uses("FOUNDRY"):
        yield Needs(variables=("ANTHROPIC_FOUNDRY_*",))
        if not env.get("ANTHROPIC_FOUNDRY_API_KEY"):
            yield cloud_logins.azure(env)
