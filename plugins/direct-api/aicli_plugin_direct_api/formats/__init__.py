"""The wire formats. Each has a module of its own, as each SDK is slow to import."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import ClassVar

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from aicli_plugin_direct_api.known import ApiFormat
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply
from aicli_plugin_direct_api.task import Json

# The SDKs insist on these. `Wire` puts the real ones in their place.
PLACEHOLDER_URL, PLACEHOLDER_KEY = "http://provider.invalid", "unused"


class Format(ABC):
    """One provider's model, as Pydantic AI speaks to it in one format."""

    reply_type: ClassVar[type[Reply]]
    model: Model

    @abstractmethod
    def __init__(self, provider: Provider, model: str, client: httpx2.AsyncClient) -> None: ...

    @abstractmethod
    def settings(self, extra_body: Json, effort: str | None) -> ModelSettings: ...

    def adapt(self, said: str, has_answered: bool) -> str | None:
        """Change what a server rejected, if that is harmless, and name the change."""
        return None


def load(api_format: ApiFormat) -> type[Format]:
    found: type[Format] = import_module(f"{__name__}.{api_format}").FORMAT
    return found


def renamed_settings(extra_body: Json, effort: str | None) -> Json:
    """For a format with its own name for `max_tokens`, which Pydantic AI then uses."""
    body = dict(extra_body)
    limits = [body.pop(name, None) for name in ("max_completion_tokens", "max_tokens")]
    settings = base_settings(body, effort)
    if limit := next(filter(None, limits), None):
        settings["max_tokens"] = int(limit)
    return settings


def base_settings(extra_body: Json, effort: str | None) -> Json:
    # Pydantic AI explains its own markup in the system prompt, for some models even with none.
    settings: Json = {"extra_body": extra_body, "framing_announcement": "when_needed"}
    if effort:
        settings["thinking"] = False if effort == "none" else effort
    return settings
