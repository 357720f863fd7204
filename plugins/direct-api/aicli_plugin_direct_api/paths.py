"""Where the agent's keys and sessions are."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host, Refused

_PROVIDERS_VARIABLE = "AI_CLI_PROVIDERS_PATH"


def providers_path(host: Host) -> Path:
    return _path_in(_PROVIDERS_VARIABLE) or host.config_file("providers.json")


def opencode_logins_path() -> Path:
    data = _path_in("XDG_DATA_HOME") or Path.home() / ".local/share"
    return _path_in("AI_CLI_OPENCODE_AUTH_PATH") or data / "opencode/auth.json"


def sessions_folder(host: Host) -> Path:
    return host.state_dir / "api-sessions"


def private_paths(host: Host) -> Iterator[Path]:
    """What a sandbox is to hide, including a providers.json that is not the one in use."""
    yield sessions_folder(host)
    if named := _path_in(_PROVIDERS_VARIABLE):
        yield named
    with suppress(Refused):  # there are two, which a run of this agent reports
        yield host.config_file("providers.json")


def _path_in(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(os.path.expanduser(value)).absolute() if value else None
