"""Gemini CLI's version, login and models."""

from typing import Literal

from msgspec import Struct

from aicli_core.api import Health, Model, Probe, json_line_reader
from aicli_plugin_gemini import login, paths


class _Listed(Struct):
    id: str


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version()
    env = probe.environment()
    method = login.method(env)
    logged_in: bool | None = None  # credentials may be in a keychain or a project's .env file
    billing: Literal["api_key", "subscription"] | None = None
    if method == "oauth-personal":
        logged_in, billing = (paths.home() / "oauth_creds.json").exists() or None, "subscription"
    elif method == "gemini-api-key":
        logged_in, billing = bool(env.get("GEMINI_API_KEY")) or None, "api_key"
    elif method is None:
        logged_in = False
    return Health(
        version=version,
        logged_in=logged_in,
        billing=billing,
        models=_models(probe) if list_models else None,
        problems=() if method else ("Not logged in. Run `gemini`, or set GEMINI_API_KEY.",),
        details={"authMethod": method} if method else {},
    )


def _models(probe: Probe) -> tuple[Model, ...] | None:
    # A release without this command would take its words for a prompt, and spend tokens.
    if "gemini models" not in probe.run("--help").stdout:
        return None
    listed = json_line_reader(list[_Listed])(probe.run("models", "list", "-o", "json").stdout)
    if listed is None:
        return None
    return tuple(Model(m.id if m.id.startswith("gemini-") else f"gemini:{m.id}") for m in listed)
