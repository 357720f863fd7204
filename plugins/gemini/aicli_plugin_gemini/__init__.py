"""Run Gemini CLI as an ai-cli agent."""

from aicli_core.api import Agent, Alias, Binary, Claim, Rank, Variables, hookimpl, lazy_hook
from aicli_plugin_gemini import paths


@hookimpl
def describe_agent() -> Agent:
    return Agent(
        id="gemini",
        patient_mcp_clients=("gemini-cli-mcp-client",),
        object_only_mcp_clients=("gemini-cli-mcp-client",),
        binary=Binary(
            "gemini",
            overrides=("GEMINI_CLI_NAME",),
            locations=("~/.gemini/local/gemini",),
            install="npm install -g @google/gemini-cli",
        ),
        models=(
            "gemini-3.8-flash",
            "gemini-3.5-flash-lite",
            "gemini-3.1-pro-preview",
            "gemini-3-flash-preview",
            "gemini-2.5-pro",
        ),
        aliases={"gemini-ultra": Alias("gemini-3.1-pro-preview")},
        access=("read-only", "workspace", "full"),
        private=paths.private(),
        running_usage="tokens",
        forks="on_request",
        resumes_elsewhere=False,
        keeps_unanswered=False,
        needs_sigkill=True,
        takes_dirs=True,
        takes_args=True,
        max_prompt_chars=4 * 1_048_576,  # its context, at the four to a token that it assumes
    )


@hookimpl
def match_model(name: str) -> Claim | None:
    name = name.lower()
    return Claim(Rank.PREFIX, name) if name.startswith("gemini-") else None


@hookimpl
def describe_variables() -> Variables:
    return Variables(
        patterns=("GEMINI_*", "GOOGLE_*", "CLOUDSDK_*", "GCLOUD_*"),
        transient=("GEMINI_CLI_IN_SHELL", "GEMINI_CLI_NO_RELAUNCH"),
    )


build_command = lazy_hook("aicli_plugin_gemini.command.build_command")
parse_output = lazy_hook("aicli_plugin_gemini.stream.parse_output")
parse_stderr = lazy_hook("aicli_plugin_gemini.stream.parse_stderr")
parse_exit = lazy_hook("aicli_plugin_gemini.stream.parse_exit")
finish_job = lazy_hook("aicli_plugin_gemini.telemetry.finish_job")
check_agent = lazy_hook("aicli_plugin_gemini.health.check_agent")
