"""What OpenAI's two formats share."""

from contextlib import suppress

import httpx2
from openai import AsyncOpenAI
from pydantic_ai.exceptions import UserError
from pydantic_ai.profiles import ModelProfile, merge_profile
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from aicli_plugin_direct_api.formats import PLACEHOLDER_KEY, PLACEHOLDER_URL
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.task import Json


def profile_of(provider: Provider, model: str) -> ModelProfile:
    """What Pydantic AI knows of this model's quirks at this provider."""
    if provider.known and provider.known.profiles:
        with suppress(UserError):  # whether the name is good is for the server to say
            return infer_provider_class(provider.known.profiles).model_profile(model) or {}
    return OpenAICompatibleProvider.model_profile(model) or {}


def connect(client: httpx2.AsyncClient, *profiles: ModelProfile) -> OpenAICompatibleProvider:
    sdk = AsyncOpenAI(
        base_url=PLACEHOLDER_URL, api_key=PLACEHOLDER_KEY, http_client=client, max_retries=0
    )
    profile = merge_profile(*profiles)
    return OpenAICompatibleProvider("direct-api", openai_client=sdk, profile=lambda _: profile)


def effort_as_given(profile: ModelProfile, effort: str | None) -> Json:
    """Pydantic AI would silently drop the effort of a model that it does not know to reason."""
    if effort is None or profile.get("supports_thinking"):
        return {}
    return {"openai_reasoning_effort": effort}
