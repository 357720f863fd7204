"""What Gemini CLI needs in a sandbox: its own folder, less the config in it, and its login."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Needs, agent_folder, cloud_logins
from aicli_plugin_gemini import login, paths, storage

_LOGIN_VARIABLES = (
    *("GEMINI_API_KEY*", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN"),
    *("GEMINI_CLI_CUSTOM_HEADERS", "GOOGLE_*_BASE_URL"),
)
_PLACEHOLDERS = {
    **dict.fromkeys(("settings.json", "trustedFolders.json", "trusted_hooks.json"), "{}"),
    "GEMINI.md": "",
    ".env": None,  # even an empty one would shadow ~/.env
}
_CONFIG_FOLDERS = (
    *("acknowledgments", "agents", "commands", "extensions", "hooks", "policies", "skills"),
    "tmp/bin",
)
_VARIABLE = re.compile(r"""(?m)^\s*(?:export\s+)?((?:GEMINI|GOOGLE)_\w+)\s*=\s*["']?([^\s"'#]*)""")


def needs(variables: Mapping[str, str]) -> Needs:
    env = {**variables, **os.environ}
    own = agent_folder(paths.home(), _PLACEHOLDERS, _CONFIG_FOLDERS)
    own += Needs(variables=_LOGIN_VARIABLES)
    return own + cloud_logins.google(env) if login.method(env) == "vertex-ai" else own


def variables_from_home(workdir: str) -> dict[str, str]:
    """Gemini's own variables in ~/.env, if it would read that file. A sandbox hides it."""
    nearest = next(filter(Path.is_file, storage.variable_files(Path(workdir))), None)
    if nearest != Path.home() / ".env":
        return {}
    with suppress(OSError):
        found = _VARIABLE.findall(nearest.read_text("utf-8-sig", "replace"))
        return {name: value for name, value in found if name not in os.environ}
    return {}
