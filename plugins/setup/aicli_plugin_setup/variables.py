"""The environment variables that jobs need. Only their names are read, never their values."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aicli_core.api import Host

FOLDER_VARIABLES = ("AI_CLI_STATE_DIR", "AI_CLI_CONFIG_DIR", "XDG_STATE_HOME", "XDG_DATA_HOME")
_AGENT_VARIABLE = re.compile(
    r"(AI_CLI|ANTHROPIC|OPENAI|GEMINI|GOOGLE|OPENCODE|FORGE)_\w+"
    r"|(AWS|AZURE|CLOUDSDK|GCLOUD|VERTEX)_\w+|CLOUD_ML_REGION"
    r"|CLAUDE_CODE_(OAUTH_\w+|USE_\w+|SKIP_\w+_AUTH|CLIENT_(CERT|KEY)\w*)"
    r"|CLAUDE_CONFIG_DIR|CODEX_(HOME|ACCESS_TOKEN|CA_CERTIFICATE)|XDG_CONFIG_HOME"
    r"|\w+_(API_KEY|CLI_NAME)|(?i:(https?|all|no)_proxy)|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)"
)
# Set by an agent or a job for the programs that it runs; they describe that run alone.
_PASSING = ("AI_CLI_JOB", "OPENCODE_PID", "GEMINI_CLI_IN_SHELL", "GEMINI_CLI_NO_RELAUNCH")
# How a provider names its key: `api_key_env` in any spelling, Codex's `env_key`, or `{env:NAME}`.
_REFERENCE = re.compile(
    r"""(?:(?:api[-_ ]?key[-_ ]?env|\benv_key)["']?\s*[:=]\s*["']\s*|\{env:)(\w+)""", re.IGNORECASE
)


def in_environment() -> set[str]:
    return set(filter(_AGENT_VARIABLE.fullmatch, os.environ)) - {*FOLDER_VARIABLES, *_PASSING}


def named_by_providers(host: Host, client_files: list[Path]) -> set[str]:
    """These count even while they are not set."""
    names = set()
    for path in (*_provider_files(host), *client_files):
        with suppress(OSError):  # a file that is absent or unreadable gives a job no provider
            names |= set(_REFERENCE.findall(path.read_text("utf-8", errors="replace")))
    return names - {*FOLDER_VARIABLES, *_PASSING}


def _provider_files(host: Host) -> Iterator[Path]:
    for agent in host.agents:
        if path := (host.call_agent(agent, "describe_models") or {}).get("providersConfig"):
            yield Path(path)
