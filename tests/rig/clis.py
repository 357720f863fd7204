"""Point the four real CLIs at the scripted model."""

import base64
import json
import os
import shutil
import socket
from pathlib import Path

from aicli_plugin_demo.scripted import ScriptedModel
from tests.rig import acp_clis

AGENTS = ("claude", "codex", "gemini", "opencode")
API_KEY = "made-up-key"
OPENCODE_MODEL = "mock/scripted"


def configure(home: Path, model: ScriptedModel) -> dict[str, str]:
    """Write each CLI's config under `home`, and return the whole environment to run them in."""
    _require_sandbox()
    # A sibling, because codex objects to a HOME inside the temp folder.
    temp = home.with_name(f"{home.name}-tmp")
    temp.mkdir(parents=True, exist_ok=True)
    return {
        "HOME": str(home),
        "TMPDIR": str(temp),
        "PATH": os.environ["PATH"],
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        **acp_clis.configure(home, model.url, API_KEY),
        **claude_variables(model.url),
        **_codex(home, model.url),
        **_gemini(home, model.url),
        **_opencode(home, model.url),
        **_pi(home, model.url),
    }


def _require_sandbox() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Real CLIs need a loopback-only network: use scripts/sandbox")
    if missing := [agent for agent in AGENTS if not shutil.which(agent)]:
        raise RuntimeError(f"Not on PATH: {', '.join(missing)}. scripts/sandbox installs them")


def claude_variables(url: str) -> dict[str, str]:
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": API_KEY,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",
    }


def _codex(home: Path, url: str) -> dict[str, str]:
    config = f"""\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
    _write(home / ".codex/config.toml", config)
    return {"MOCK_API_KEY": API_KEY}


def _gemini(home: Path, url: str) -> dict[str, str]:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {
            "enableAutoUpdate": False,
            "enableAutoUpdateNotification": False,
            "maxAttempts": 1,
        },
        "privacy": {"usageStatisticsEnabled": False},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": API_KEY}


def _opencode(home: Path, url: str) -> dict[str, str]:
    dollars_per_million = {"input": 2, "output": 6, "cache_read": 0.6}
    variants = {effort: {"reasoningEffort": effort} for effort in ("low", "medium", "high")}
    model = {"cost": dollars_per_million, "variants": variants}
    model["modalities"] = {"input": ["text", "image", "pdf"], "output": ["text"]}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": API_KEY},
        "models": {"scripted": model, "other": model},
    }
    config = {"model": OPENCODE_MODEL, "autoupdate": False, "provider": {"mock": provider}}
    _write(home / ".config/opencode/opencode.json", json.dumps(config))
    return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1"}


def _pi(home: Path, url: str) -> dict[str, str]:
    dollars_per_million = {"input": 2, "output": 6, "cacheRead": 0.6, "cacheWrite": 0}
    model = {"cost": dollars_per_million, "reasoning": True, "input": ["text", "image"]}
    provider = {
        "api": "openai-completions",
        "baseUrl": f"{url}/v1",
        "apiKey": "$MOCK_API_KEY",
        "models": [model | {"id": name} for name in ("scripted", "other")],
    }
    settings = {"defaultProvider": "mock", "defaultModel": "scripted", "retry": {"baseDelayMs": 1}}
    _write(home / ".pi/agent/models.json", json.dumps({"providers": {"mock": provider}}))
    _write(home / ".pi/agent/settings.json", json.dumps(settings))
    return {"PI_OFFLINE": "1"}


def add_mcp_server(agent: str, home: Path, name: str, argv: list[str]) -> None:
    """Add a server to the user's own config of that CLI."""
    command, *arguments = argv
    if agent == "codex":
        with (home / ".codex/config.toml").open("a") as file:
            file.write(f'[mcp_servers.{name}]\nrequired = true\ncommand = "{command}"\n')
            file.write(f"args = {json.dumps(arguments)}\n")
        return
    usual = {"command": command, "args": arguments}
    file_name, key, entry = {
        "claude": (".claude.json", "mcpServers", usual | {"alwaysLoad": True}),
        "gemini": (".gemini/settings.json", "mcpServers", usual),
        "opencode": (".config/opencode/opencode.json", "mcp", {"type": "local", "command": argv}),
    }[agent]
    path = home / file_name
    config = json.loads(path.read_text()) if path.exists() else {}
    _write(path, json.dumps(config | {key: {name: entry}}))


def chatgpt_token(expires: int) -> str:
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a", "chatgpt_user_id": "u"}
    claims = {"email": "me@example.com", "https://api.openai.com/auth": account, "exp": expires}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.eA"


def log_codex_in(home: Path, expires: int, refreshed: str) -> None:
    """With a made-up subscription."""
    token = chatgpt_token(expires)
    tokens = {"id_token": token, "access_token": token, "refresh_token": "r", "account_id": "a"}
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": refreshed}
    _write(home / ".codex/auth.json", json.dumps(login))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
