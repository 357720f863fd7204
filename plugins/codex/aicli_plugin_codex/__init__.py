"""Run OpenAI's Codex CLI as an ai-cli agent."""

from aicli_core.api import IMAGE_TYPES, Agent, Alias, Binary, Claim, Rank, hookimpl, lazy_hook
from aicli_plugin_codex import paths

# The models that Codex lists, in its order, and each one's efforts above xhigh.
_FURTHER_EFFORTS: dict[str, tuple[str, ...]] = {
    "gpt-6.3-astra": ("max", "ultra", "persistent"),
    "gpt-6.2-sol": ("max", "ultra"),
    "gpt-6.2-astra": ("max", "ultra"),
    "gpt-6.1-terra": ("max", "ultra"),
    "gpt-6.1-sol": ("max", "ultra"),
    "gpt-6-astra": ("max", "ultra"),
    "gpt-6-sol": ("max", "ultra"),
    "gpt-6-luna": ("max",),
    "gpt-5.6-sol": ("max", "ultra"),
    "gpt-5.6-terra": ("max", "ultra"),
    "gpt-5.6-luna": ("max",),
    "gpt-5.5": (),
}


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="codex",
        running_usage="tokens",
        patient_mcp_clients=("codex-mcp-client",),
        binary=Binary(
            "codex",
            overrides=("CODEX_CLI_NAME",),
            locations=("~/.codex/local/codex",),
            install="npm install -g @openai/codex",
        ),
        models=tuple(_FURTHER_EFFORTS),
        aliases={"codex-ultra": Alias("gpt-6.3-astra", "ultra")},
        efforts=("low", "medium", "high", "xhigh"),  # those that every model has
        model_efforts=_FURTHER_EFFORTS,
        access=("read-only", "workspace", "full"),
        sandboxed_shell=True,
        private=paths.private(),
        forks="on_request",
        system_prompt=True,
        steers=True,
        media_types=IMAGE_TYPES,
        takes_dirs=True,
        takes_args=True,
        max_prompt_chars=1_048_576,
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    return Claim(Rank.PREFIX, name) if name.startswith("gpt-") else None


describe_variables = lazy_hook("aicli_plugin_codex.config.describe_variables")
build_command = lazy_hook("aicli_plugin_codex.command.build_command")
wrap_command = lazy_hook("aicli_plugin_codex.access.wrap_command")
send_message = lazy_hook("aicli_plugin_codex.conversation.send_message")
interrupt_turn = lazy_hook("aicli_plugin_codex.conversation.interrupt_turn")
parse_output = lazy_hook("aicli_plugin_codex.stream.parse_output")
parse_stderr = lazy_hook("aicli_plugin_codex.retries.parse_stderr")
parse_exit = lazy_hook("aicli_plugin_codex.stream.parse_exit")
check_agent = lazy_hook("aicli_plugin_codex.health.check_agent")
query_usage = lazy_hook("aicli_plugin_codex.quota.query_usage")
