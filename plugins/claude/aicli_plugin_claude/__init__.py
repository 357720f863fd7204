"""Run Claude Code as an ai-cli agent."""

from aicli_core.api import (
    IMAGE_TYPES,
    Agent,
    Alias,
    Binary,
    Claim,
    Rank,
    Variables,
    hookimpl,
    lazy_hook,
)
from aicli_plugin_claude import paths

_VARIABLES = (
    *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_*"),
    *("CLAUDE_CODE_CLIENT_CERT*", "CLAUDE_CODE_CLIENT_KEY*"),
    # For Bedrock, Vertex and Azure
    *("CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*_AUTH", "AWS_*", "AZURE_*"),
    *("CLOUDSDK_*", "CLOUD_ML_REGION", "GCLOUD_*", "GOOGLE_*", "VERTEX_*"),
)


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="claude",
        running_usage="cost",
        patient_mcp_clients=("claude-code",),
        binary=Binary(
            "claude",
            overrides=("CLAUDE_CLI_NAME",),
            locations=("~/.claude/local/claude",),
            install="npm install -g @anthropic-ai/claude-code",
        ),
        models=("sonnet", "sonnet[1m]", "opus", "opusplan", "haiku", "fable"),
        aliases={"claude-ultra": Alias("opus", "max")},
        efforts=("low", "medium", "high", "xhigh", "max"),
        access=("read-only", "workspace", "full"),
        private=paths.private(),
        forks="always",  # two turns on one session at once would lose one of them
        system_prompt=True,
        steers=True,
        media_types=(*IMAGE_TYPES, "application/pdf"),
        takes_dirs=True,
        takes_args=True,
        preferred=True,
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    ours = name.startswith("claude-") or name in ("opus[1m]", "opusplan[1m]", "fable[1m]")
    return Claim(Rank.PREFIX, name) if ours else None


@hookimpl
def describe_variables() -> Variables:
    return Variables(patterns=_VARIABLES)


build_command = lazy_hook("aicli_plugin_claude.command.build_command")
send_message = lazy_hook("aicli_plugin_claude.conversation.send_message")
interrupt_turn = lazy_hook("aicli_plugin_claude.conversation.interrupt_turn")
parse_output = lazy_hook("aicli_plugin_claude.stream.parse_output")
parse_exit = lazy_hook("aicli_plugin_claude.stream.parse_exit")
finish_job = lazy_hook("aicli_plugin_claude.seen_quota.finish_job")
check_agent = lazy_hook("aicli_plugin_claude.health.check_agent")
query_usage = lazy_hook("aicli_plugin_claude.quota.query_usage")
