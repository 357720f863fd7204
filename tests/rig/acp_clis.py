"""The four real CLIs that speak ACP: their config, and their ways with chat completions."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from aicli_plugin_demo.scripted import Call, ChatCompletions, Message, Shell, say

AGENTS = ("copilot", "qwen", "grok", "vibe")
CONFIGS = {
    "copilot": ".copilot/settings.json",
    "qwen": ".qwen/settings.json",
    "grok": ".grok/config.toml",
    "vibe": ".vibe/config.toml",
}
_SLOW = ("qwen", "vibe")  # to start
# The common cases that an agent does not run, by a part of their names.
LEFT_OUT = {
    # It lacks the ability.
    "fork": ("copilot", "grok"),
    "system_prompt": ("copilot", "grok", "vibe"),
    "gives_way_to_a_fallback": ("qwen",),
    "1MB": AGENTS,  # it is over their models' context
    "silence_after": ("grok",),  # it takes that for an error
    # To save time. They share one dialect, so the quick ones show these.
    **dict.fromkeys(("is_redacted", "peek_shows", "two_jobs", "[empty"), ("grok", *_SLOW)),
    **dict.fromkeys(("test_answers", "another_folder", "is_got_over", "[fork-"), _SLOW),
    "[503-": AGENTS,
}
_GROK_HAS_RUN = "[marketplace]\ndefault_skills_installs_purged = true\n"
_MODELS = ("scripted", "other")


def configure(home: Path, url: str, key: str) -> dict[str, str]:
    """Each has the model "scripted" by default, and "other". The key is also in MOCK_API_KEY."""
    texts = {"copilot": "{}", "qwen": _qwen(url), "grok": _grok(url), "vibe": _vibe(url)}
    for agent, text in texts.items():
        (path := home / CONFIGS[agent]).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    # What each writes when it is first run.
    (home / ".copilot/config.json").write_text('{"firstLaunchAt": "2026-06-01T00:00:00.000Z"}')
    (home / ".vibe/trusted_folders.toml").write_text("trusted = []\nuntrusted = []\n")
    return {
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_PROVIDER_API_KEY": key,
        "COPILOT_MODEL": "scripted",
        "COPILOT_OFFLINE": "true",
        "COPILOT_PKG_CACHE_HOME": os.environ["COPILOT_PKG_CACHE_HOME"],
    }


def allow_retries(home: Path) -> None:
    for path in (home / name for name in CONFIGS.values()):
        path.write_text(re.sub(r'"maxRetries": 0, |\w*retr\w+ = 0\n', "", path.read_text()))


def _qwen(url: str) -> str:
    model = {
        "baseUrl": f"{url}/v1",
        "envKey": "MOCK_API_KEY",
        "generationConfig": {"maxRetries": 0, "modalities": {"image": True}},
    }
    settings = {
        "modelProviders": {"openai": [{"id": name, **model} for name in _MODELS]},
        "model": {"name": "scripted"},
        "security": {"auth": {"selectedType": "openai"}},
        "privacy": {"usageStatisticsEnabled": False},
        "ui": {"enableFollowupSuggestions": False},
        "memory": {"enableManagedAutoMemory": False},
    }
    return json.dumps(settings)


def _grok(url: str) -> str:
    model = f'base_url = "{url}/v1"\nenv_key = "MOCK_API_KEY"\nsupports_reasoning_effort = true\n'
    models = "".join(f'[model.{name}]\nmodel = "{name}"\n{model}' for name in _MODELS)
    return f'[models]\ndefault = "scripted"\nmax_retries = 0\n{models}{_GROK_HAS_RUN}'


def _vibe(url: str) -> str:
    provider = f'name = "mock"\napi_base = "{url}/v1"\napi_key_env_var = "MOCK_API_KEY"\n'
    model = 'provider = "mock"\ninput_price = 2\noutput_price = 6\nsupports_images = true\n'
    models = "".join(f'[[models]]\nname = "{name}"\nalias = "{name}"\n{model}' for name in _MODELS)
    settings = 'active_model = "scripted"\napi_retry_max_elapsed_time = 0\n'
    return f"{settings}[[providers]]\n{provider}{models}"


@dataclass
class _Chat(ChatCompletions):
    sign: str  # a pattern for its user agent, or the start of its system prompt
    shell: str
    write: tuple[str, str, str]  # the tool, and its arguments for the path and the text
    describes_commands: bool = True

    # What they send in the user's name, around or beside the prompt.
    CONTEXT = re.compile(
        r"(?s)\A<user_info>.*|\n*<(system[-_]reminder|current_datetime)>.*?</\1>\n*"
    )
    QUERY = re.compile(r"(?s)<user_query>\n(.*)\n</user_query>")
    HOUSEKEEPING = ("[SUGGESTION MODE", "<system-reminder>Write an ultra-short")

    def accepts(self, request):
        if not super().accepts(request):
            return False
        first = str(request.body["messages"][0].get("content"))[:100]
        return re.match(self.sign, request.headers.get("user-agent", "")) or re.match(
            self.sign, first
        )

    def parse(self, request):
        request = super().parse(request)
        return replace(request, messages=[self._bare(*message) for message in request.messages])

    def _bare(self, role, text):
        if role != "user" or text.startswith(self.HOUSEKEEPING):
            return Message(role, text)
        if query := self.QUERY.search(self.CONTEXT.sub("", text)):
            return Message(role, query[1])
        prompt = self.CONTEXT.sub("", text)
        return Message(role, prompt) if prompt else Message("system", text)

    def side_reply(self, request):
        is_aside = self.shell not in request.tools or request.prompt.startswith(self.HOUSEKEEPING)
        return say("A title") if is_aside else None

    def tool_call(self, request, action):
        if isinstance(action, Shell):
            description = {"description": "Run a command"} if self.describes_commands else {}
            return Call(self.shell, {"command": action.command, **description})
        tool, path, text = self.write
        return Call(tool, {path: action.path, text: action.content})


DIALECTS = (
    _Chat("You are GitHub Copilot", "bash", ("create", "path", "file_text")),
    _Chat("QwenCode", "run_shell_command", ("write_file", "file_path", "content")),
    _Chat("grok-shell", "run_terminal_command", ("write", "file_path", "content")),
    _Chat("You help users get|You name coding-", "bash", ("write_file", "path", "content"), False),
)
