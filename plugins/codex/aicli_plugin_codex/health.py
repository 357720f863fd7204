"""Version, login, billing and live models."""

import os
from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from aicli_core.api import Health, Model, Probe, Refused
from aicli_plugin_codex import app_server, match_model
from aicli_plugin_codex.app_server import Ask

_BILLING: dict[str, Literal["api_key", "subscription"]] = {
    "apiKey": "api_key",
    "chatgpt": "subscription",
}


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version()
    try:
        with app_server.connect(probe) as ask:
            models = tuple(_models(ask)) if list_models else None
            return replace(_login(ask), version=version, models=models)
    except Refused as error:
        return Health(version=version, problems=(f"{error} Run `codex` to see more.",))


def _login(ask: Ask) -> Health:
    """Ask the app-server, as `codex login status` misses keys in variables and other providers."""
    answer = app_server.read_account(ask)
    if not answer.get("requiresOpenaiAuth", True):
        return _provider_login(ask("config/read", {})["config"])
    if os.environ.get("CODEX_API_KEY"):  # a job prefers it to the stored login
        return Health(logged_in=True, billing="api_key", details={"apiKeySource": "CODEX_API_KEY"})
    if account := answer.get("account"):
        return Health(logged_in=True, billing=_BILLING.get(account.get("type")))
    problem = "Not logged in. Run `codex login`, or set CODEX_API_KEY."
    return Health(logged_in=False, problems=(problem,))


def _provider_login(config: dict[str, Any]) -> Health:
    name = config.get("model_provider")
    variable = (config.get("model_providers") or {}).get(name, {}).get("env_key")
    details = {"provider": name}
    if not variable:
        return Health(details=details)
    if os.environ.get(variable):
        return Health(logged_in=True, billing="api_key", details=details)
    problem = f"Codex's provider {name!r} has no key. Set {variable}."
    return Health(logged_in=False, problems=(problem,), details=details)


def _models(ask: Ask) -> Iterator[Model]:
    cursor = None
    while True:
        page = ask("model/list", {"cursor": cursor})
        for listed in page["data"]:
            name = listed["model"]
            efforts = (each["reasoningEffort"] for each in listed["supportedReasoningEfforts"])
            yield Model(name if match_model(name) else f"codex:{name}", tuple(efforts))
        if not (cursor := page.get("nextCursor")):
            return
