"""How Gemini CLI is set to log in. It has no command that says so."""

from collections.abc import Mapping
from contextlib import suppress

import json5

from aicli_plugin_gemini import paths


def method(env: Mapping[str, str]) -> str | None:
    return _selected_method() or _method_from(env)


def _selected_method() -> str | None:
    with suppress(OSError, ValueError):  # Gemini itself reports a file that is broken
        match json5.loads((paths.home() / "settings.json").read_text("utf-8-sig", "replace")):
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
        if b"GEMINI_API_KEY" in (paths.home() / ".env").read_bytes():
            return "gemini-api-key"
    return "gemini-api-key" if env.get("GEMINI_API_KEY") else None
