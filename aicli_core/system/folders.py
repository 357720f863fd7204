"""Where configuration and state live.

platformdirs takes a tenth of a quick command's time, so it is left out if the folders are given.
"""

import os
from pathlib import Path

from aicli_core.model.errors import Refused

APP = "ai-cli"
STATE_VARIABLE = "AI_CLI_STATE_DIR"
CONFIG_VARIABLE = "AI_CLI_CONFIG_DIR"


def chosen_folder(given: str | os.PathLike[str] | None, variable: str) -> Path | None:
    chosen = given or os.environ.get(variable)
    return Path(os.path.abspath(os.path.expanduser(chosen))) if chosen else None


def default_state_dir() -> Path:
    from platformdirs import user_state_path

    return user_state_path(APP, appauthor=False)


def default_config_file(name: str) -> Path:
    """A file in the Node tools' folder is used where it is, on every platform."""
    from platformdirs import user_data_path

    native = user_data_path(APP, appauthor=False) / name
    inherited = Path.home() / ".local/share" / APP / name
    if not os.path.exists(inherited):
        return native
    if os.path.exists(native) and not native.samefile(inherited):
        raise Refused(f"Both {native} and {inherited} exist. Merge them and delete one.")
    return inherited


def npm_config_file() -> Path:
    """Where the npm tool keeps its aliases, on every platform."""
    if chosen := chosen_folder(None, "AI_CLI_CONFIG_PATH"):
        return chosen
    home = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(home if os.path.isabs(home) else Path.home() / ".config", APP, "config.json")


def project_of(folder: str) -> Path:
    """The root of the git checkout that holds a folder, or else the folder itself."""
    path = Path(folder)
    return next((root for root in (path, *path.parents) if os.path.exists(root / ".git")), path)
