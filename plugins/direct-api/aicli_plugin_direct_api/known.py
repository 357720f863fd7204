"""The providers whose URL and format need no setting."""

from typing import Literal, NamedTuple
from urllib.parse import urlsplit

ApiFormat = Literal["chat_completions", "openai_responses", "anthropic_messages"]

ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}  # the one that gateways speak too
PATHS: dict[ApiFormat, str] = {
    "chat_completions": "chat/completions",
    "openai_responses": "responses",
    "anthropic_messages": "messages",
}


class Known(NamedTuple):
    url: str
    profiles: str | None = None  # Pydantic AI's name for it, if that has its models' quirks
    api_format: ApiFormat = "chat_completions"


KNOWN = {
    "anthropic": Known("https://api.anthropic.com/v1", None, "anthropic_messages"),
    "cerebras": Known("https://api.cerebras.ai/v1", "cerebras"),
    "dashscope": Known("https://dashscope.aliyuncs.com/compatible-mode/v1", "alibaba"),
    "deepseek": Known("https://api.deepseek.com/v1", "deepseek"),
    "fireworks": Known("https://api.fireworks.ai/inference/v1", "fireworks"),
    "google": Known("https://generativelanguage.googleapis.com/v1beta/openai"),
    "groq": Known("https://api.groq.com/openai/v1"),
    "mistral": Known("https://api.mistral.ai/v1"),
    "moonshotai": Known("https://api.moonshot.ai/v1", "moonshotai"),
    "openai": Known("https://api.openai.com/v1", "openai", "openai_responses"),
    "openrouter": Known("https://openrouter.ai/api/v1", "openrouter"),
    "together": Known("https://api.together.xyz/v1", "together"),
    "xai": Known("https://api.x.ai/v1"),
    "zai": Known("https://api.z.ai/api/paas/v4", "zai"),
}


def known_at(url: str) -> Known | None:
    host = urlsplit(url).hostname
    return next((known for known in KNOWN.values() if urlsplit(known.url).hostname == host), None)
