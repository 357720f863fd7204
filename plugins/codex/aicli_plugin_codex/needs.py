"""What Codex needs in a sandbox: its own folder, less the config in it, and its login."""

import os
from pathlib import Path

from aicli_core.api import Guard, Needs, agent_folder, as_folders, cloud_logins
from aicli_plugin_codex import config, paths

_LOGIN_VARIABLES = ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_*_URL_OVERRIDE", "OPENAI_API_KEY")
_PLACEHOLDERS = {
    **dict.fromkeys(("config.toml", "AGENTS.md", "AGENTS.override.md", ".env"), ""),
    "hooks.json": "{}",
    "environments.toml": None,  # no text is known to be neutral
}
_CONFIG_FOLDERS = ("agents", "hooks", "prompts", "rules")
# Codex keeps its own skills and plugins up to date in these.
_PARTLY_CODEXS = {"skills": (".system",), "plugins": (".*", "data", "cache/openai-*")}


def needs(workdir: str) -> Needs:
    home = paths.home()
    special = (Guard(os.path.join(home, key, ""), ignored=it) for key, it in _PARTLY_CODEXS.items())
    scratch = [home / name for name in ("shell_snapshots", "tmp", ".tmp", "plugins/data")]
    if (checkouts := home / "worktrees").is_dir() and not Path(workdir).is_relative_to(checkouts):
        scratch.append(checkouts)
    folder = agent_folder(home, _PLACEHOLDERS, _CONFIG_FOLDERS, *special)
    return folder + Needs(scratch=as_folders(*scratch)) + _login()


def _login() -> Needs:
    name, provider = config.chosen_provider()
    if name.startswith("amazon-bedrock"):
        return cloud_logins.aws(os.environ)
    login = _LOGIN_VARIABLES if config.uses_codex_login() else ()
    return Needs(variables=(*provider.variables, *login))
