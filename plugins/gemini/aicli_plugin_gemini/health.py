"""Gemini CLI's version, login and models. It has no command that reports its login."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import json5
from msgspec import Struct

from aicli_core.api import Health, Model, Probe, json_line_reader
from aicli_plugin_gemini import storage


class _Listed(Struct):
    id: str


def check_agent(probe: Probe, list_models: bool) -> Health:
    version = probe.version()
    env = probe.environment()
    method = _selected_method() or _method_from(env)
    logged_in: bool | None = None  # credentials may be in a keychain or a project's .env file
    billing: Literal["api_key", "subscription"] | None = None
    if method == "oauth-personal":
        logged_in, billing = (storage.home() / "oauth_creds.json").exists() or None, "subscription"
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


def _selected_method() -> str | None:
    with suppress(OSError, ValueError):  # Gemini itself reports a file that is broken
        match json5.loads((storage.home() / "settings.json").read_text("utf-8-sig", "replace")):
            case {"security": {"auth": {"selectedType": str(method)}}}:
                return method
            case {"selectedAuthType": str(method)}:  # as older releases wrote it
                return method
    return None


def _method_from(env: Mapping[str, str]) -> str | None:
    if env.get("GOOGLE_GENAI_USE_GCA") == "true":
        return "oauth-personal"
    if env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return "vertex-ai"
    with suppress(OSError):
        if b"GEMINI_API_KEY" in (storage.home() / ".env").read_bytes():
            return "gemini-api-key"
    return "gemini-api-key" if env.get("GEMINI_API_KEY") else None


def _models(probe: Probe) -> tuple[Model, ...] | None:
    # A release without this command would take its words for a prompt, and spend tokens.
    if "gemini models" not in probe.run("--help").stdout:
        return None
    listed = json_line_reader(list[_Listed])(probe.run("models", "list", "-o", "json").stdout)
    if listed is None:
        return None
    return tuple(Model(m.id if m.id.startswith("gemini-") else f"gemini:{m.id}") for m in listed)
