"""What each MCP client calls things, and where it keeps them."""

import json
import os
import re
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from aicli_plugin_setup.server import NAME, TOOL_TIMEOUT_SEC, Server
from aicli_plugin_setup.variables import FOLDER_VARIABLES

Entry = dict[str, Any]

_STARTUP_TIMEOUT_SEC = 60
_GRACE_KEY = "mcp_optional_startup_grace_ms"
_GRACE_MS = 10_001  # odd, so that `--remove` can tell it from a value of the user's
_WITHHELD_BY_GEMINI = re.compile(r"KEY|TOKEN|SECRET|PASSW|AUTH|CRED|PRIVATE|CERT|PROXY", re.I)


class McpClient(ABC):
    name: str
    table = "mcpServers"
    env_key = "env"
    has_cli = True
    note = ""  # what its user must know once the server is registered

    @abstractmethod
    def files(self) -> list[Path]:
        """Where its user settings may be, the preferred place first."""

    def entry(self, server: Server, old: Entry) -> Entry:
        """The server's entry, with all that the user has added to the `old` one."""
        command, *args = server.argv
        return self._with_env({**old, "command": command, "args": args}, server.env)

    def general_settings(self, server: Server | None, data: dict[str, Any]) -> dict[str, Any]:
        """Changes to the file's top-level keys, which are in `data`. None deletes a key."""
        return {}

    def add_command(self, server: Server, entry: Entry) -> list[str] | None:
        return None

    def remove_command(self) -> list[str] | None:
        return None

    def _with_env(self, entry: Entry, variables: dict[str, str]) -> Entry:
        old = entry.get(self.env_key, {})
        own = {name: value for name, value in old.items() if name not in FOLDER_VARIABLES}
        env = variables | own
        return {**entry, self.env_key: env} if env or old else entry


class Claude(McpClient):
    name = "claude"

    def files(self) -> list[Path]:
        return [_folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"]

    def entry(self, server: Server, old: Entry) -> Entry:
        # Otherwise `claude -p` takes its first step without the tools of a slow server.
        return super().entry(server, old) | {"alwaysLoad": old.get("alwaysLoad", True)}

    def add_command(self, server: Server, entry: Entry) -> list[str]:
        return ["mcp", "add-json", "--scope", "user", NAME, json.dumps(entry)]

    def remove_command(self) -> list[str]:
        return ["mcp", "remove", "--scope", "user", NAME]


class Codex(McpClient):
    name = "codex"
    table = "mcp_servers"
    note = (
        "`codex exec` cannot ask for approval, so it cancels `run`. To allow that, add\n"
        '  default_tools_approval_mode = "approve"\n'
        f"under [{table}.{NAME}]. Jobs then start unasked, outside Codex's sandbox."
    )

    def files(self) -> list[Path]:
        return [_folder("CODEX_HOME", ".codex") / "config.toml"]

    def entry(self, server: Server, old: Entry) -> Entry:
        entry = super().entry(server, old) | _at_least(old, "tool_timeout_sec", TOOL_TIMEOUT_SEC)
        entry |= _at_least(old, "startup_timeout_sec", _STARTUP_TIMEOUT_SEC)
        # Codex gives a server almost none of its environment unless it is asked by name.
        passed = old.get("env_vars", [])
        if new := [name for name in server.variables if name not in passed]:
            entry["env_vars"] = [*passed, *new]
        return entry

    def general_settings(self, server: Server | None, data: dict[str, Any]) -> dict[str, Any]:
        # Codex gives its servers one second to start. It would wait for one that is `required`,
        # but would then not start at all once ai-cli is moved or removed.
        if server:
            return {} if _GRACE_KEY in data else {_GRACE_KEY: _GRACE_MS}
        return {_GRACE_KEY: None} if data.get(_GRACE_KEY) == _GRACE_MS else {}

    def add_command(self, server: Server, entry: Entry) -> list[str]:
        return ["mcp", "add", NAME, *_env_flags(server), "--", *server.argv]

    def remove_command(self) -> list[str]:
        return ["mcp", "remove", NAME]


class Gemini(McpClient):
    name = "gemini"
    note = "Without a terminal, Gemini offers MCP tools only with --yolo."

    def files(self) -> list[Path]:
        return [_folder("GEMINI_CLI_HOME", "") / ".gemini" / "settings.json"]

    def entry(self, server: Server, old: Entry) -> Entry:
        # Gemini withholds keys from a server unless its entry refers to them.
        # It knows them by their name or by their value, such as a proxy's URL with a password.
        keys = sorted({*server.named_keys, *filter(_WITHHELD_BY_GEMINI.search, server.variables)})
        variables = server.env | {name: f"${{{name}}}" for name in keys}
        entry = self._with_env(super().entry(server, old), variables)
        return entry | _at_least(old, "timeout", TOOL_TIMEOUT_SEC * 1000)

    def add_command(self, server: Server, entry: Entry) -> list[str]:
        command, *args = server.argv
        return ["mcp", "add", *_env_flags(server), "--scope", "user", NAME, command, "--", *args]

    def remove_command(self) -> list[str]:
        return ["mcp", "remove", "--scope", "user", NAME]


class OpenCode(McpClient):
    name = "opencode"
    table = "mcp"
    env_key = "environment"

    def files(self) -> list[Path]:
        folder = _folder("XDG_CONFIG_HOME", ".config") / "opencode"
        return [folder / "opencode.json", folder / "opencode.jsonc"]

    def entry(self, server: Server, old: Entry) -> Entry:
        entry = self._with_env({**old, "type": "local", "command": server.argv}, server.env)
        return entry | _at_least(old, "timeout", TOOL_TIMEOUT_SEC * 1000)

    def add_command(self, server: Server, entry: Entry) -> list[str]:
        return ["mcp", "add", NAME, *_env_flags(server), "--", *server.argv]


class Cursor(McpClient):
    name = "cursor"
    has_cli = False

    def files(self) -> list[Path]:
        return [Path.home() / ".cursor" / "mcp.json"]


class ClaudeDesktop(McpClient):
    name = "claude-desktop"
    has_cli = False

    def files(self) -> list[Path]:
        if sys.platform == "darwin":
            folders = [Path.home() / "Library/Application Support"]
        elif sys.platform == "win32":
            # Installed as an MSIX package, it has a private copy of the roaming folder.
            packages = _folder("LOCALAPPDATA", "AppData/Local") / "Packages"
            folders = [*packages.glob("Claude_*/LocalCache/Roaming")]
            folders.append(_folder("APPDATA", "AppData/Roaming"))
        else:
            folders = [_folder("XDG_CONFIG_HOME", ".config")]
        return [folder / "Claude" / "claude_desktop_config.json" for folder in folders]


CLIENTS = {
    client.name: client
    for client in (Claude(), Codex(), Gemini(), OpenCode(), Cursor(), ClaudeDesktop())
}


def _folder(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home)


def _env_flags(server: Server) -> list[str]:
    return [f"--env={name}={value}" for name, value in server.folders.items()]


def _at_least(old: Entry, key: str, least: int) -> Entry:
    value = old.get(key)
    return {key: value if isinstance(value, int | float) and value >= least else least}
