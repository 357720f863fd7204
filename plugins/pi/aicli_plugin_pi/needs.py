"""What Pi needs in a sandbox: its own folder, less the config in it, and its provider's login."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from aicli_core.api import Needs, Variables, agent_folder, as_folders, cloud_logins
from aicli_plugin_pi import login, paths, settings

# An empty guide would shadow the next in Pi's order, or its own system prompt.
_GUIDES = (
    *("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"),
    *("SYSTEM.md", "APPEND_SYSTEM.md"),
)
_PLACEHOLDERS = {
    **dict.fromkeys(("settings.json", "trust.json", "mcp.json", "models-store.json"), "{}"),
    "models.json": '{"providers": {}}',
    **dict.fromkeys(_GUIDES),
}
_CONFIG_FOLDERS = (
    *("agents", "extensions", "prompts", "skills", "themes"),
    *("bin", "tools", "git", "npm"),  # programs and packages that it has installed
)
# Most providers' keys are in PROVIDER_API_KEY. These are the others.
_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN"),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "cloudflare-ai-gateway": ("CLOUDFLARE_API_KEY",),
    "cloudflare-workers-ai": ("CLOUDFLARE_API_KEY",),
    "github-copilot": ("COPILOT_GITHUB_TOKEN",),
    "google": ("GEMINI_API_KEY",),
    "google-vertex": ("GOOGLE_CLOUD_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "kimi-coding": ("KIMI_API_KEY",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "moonshotai-cn": ("MOONSHOT_API_KEY",),
    "opencode-go": ("OPENCODE_API_KEY",),
    "qwen-token-plan": ("QWEN_TOKEN_PLAN_*API_KEY",),
    "qwen-token-plan-cn": ("QWEN_TOKEN_PLAN_*API_KEY",),
    "qwen-token-plan-individual": ("QWEN_TOKEN_PLAN_*API_KEY",),
    "qwen-token-plan-individual-cn": ("QWEN_TOKEN_PLAN_*API_KEY",),
    "vercel-ai-gateway": ("AI_GATEWAY_API_KEY",),
}
_USUAL_PROVIDERS = (
    *("anthropic", "openai", "google", "openrouter", "opencode"),
    *("cerebras", "deepseek", "groq", "mistral", "xai", "zai"),
)


def describe_variables() -> Variables:
    return Variables(
        patterns=("PI_*", "*_API_KEY", "ANTHROPIC_*", "AWS_*", "AZURE_*", "GOOGLE_*"),
        configured=_variables_in(_own_providers()),
        transient=(
            *("PI_CODING_AGENT", "PI_SESSION_ID", "PI_SESSION_FILE"),
            *("PI_PROVIDER", "PI_MODEL", "PI_REASONING_LEVEL"),
        ),
    )


def needs(model: str | None) -> Needs:
    placeholders = dict(_PLACEHOLDERS)
    if not login.has_tokens_to_refresh():
        placeholders[login.FILE] = "{}"
    own = agent_folder(paths.home(), placeholders, _CONFIG_FOLDERS)
    own += Needs(scratch=as_folders(paths.home() / "tmp"))  # extensions fetched for one run
    if sessions := settings.session_folder():
        own += Needs(writable=as_folders(sessions))
    return sum(_logins(model), own)


def _logins(model: str | None) -> Iterator[Needs]:
    """A project's settings do not count here: they must not be able to ask for your other keys."""
    own, stored = _own_providers(), settings.read(login.FILE)
    if model and "/" in model:
        providers = [model.partition("/")[0]]
    elif not model and (default := settings.read("settings.json").get("defaultProvider")):
        providers = [str(default)]
    else:
        providers = [*_USUAL_PROVIDERS, *own, *stored]
    for name in providers:
        usual = re.sub(r"\W", "_", name).upper() + "_API_KEY"
        named = _variables_in([own.get(name), stored.get(name)])
        yield Needs(variables=(*_KEYS.get(name, [usual]), *named))
        if name == "amazon-bedrock":
            yield cloud_logins.aws(os.environ)
        elif name == "google-vertex":
            yield cloud_logins.google(os.environ)


def _own_providers() -> dict[str, Any]:
    providers = settings.read("models.json").get("providers")
    return providers if isinstance(providers, dict) else {}


def _variables_in(config: object) -> tuple[str, ...]:
    return tuple(re.findall(r"\$\{?([A-Za-z_]\w*)", json.dumps(config)))
