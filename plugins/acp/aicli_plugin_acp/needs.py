"""What an agent needs of the environment, and in a sandbox."""

import re
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Guard, Host, Needs, Variables, agent_folder, as_folders
from aicli_plugin_acp import configured
from aicli_plugin_acp.row import Row


def describe_variables(host: Host, agent: str) -> Variables:
    if row := configured.rows(host).get(agent):
        return Variables(patterns=(*row.settings, *row.secrets), configured=_configured_keys(row))
    return Variables()


def needs_of(row: Row) -> Needs:
    needs = Needs(writable=row.state_folders(), variables=(*row.secrets, *_configured_keys(row)))
    if row.config_files:  # in an unknown agent's folder, any file may be its login
        folder = Path(row.state_folders()[0])
        paths = as_folders(*(folder / name for name in row.config_folders))
        guards = (Guard(path, ignored=row.routine) for path in paths)
        needs += agent_folder(folder, row.config_files, (), *guards)
    return needs


def _configured_keys(row: Row) -> tuple[str, ...]:
    """The variables that the user's own config names for its providers' keys."""
    if row.key_setting:
        with suppress(OSError):
            text = Path(row.state_folders()[0], row.key_file).read_text("utf-8", "replace")
            names = re.findall(rf"""\b{row.key_setting}"?\s*[=:]\s*\[?\s*["'](\w+)""", text)
            return tuple(dict.fromkeys(names))
    return ()
