"""How a client is to start the server."""

import os
import re
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from aicli_core.api import Refused, python_command

NAME = "ai-cli"
TOOL_TIMEOUT_SEC = 4 * 3600  # as long as a job may run by default

FOLDER_VARIABLES = ("AI_CLI_STATE_DIR", "AI_CLI_CONFIG_DIR", "XDG_STATE_HOME", "XDG_DATA_HOME")
_AGENT_VARIABLE = re.compile(
    r"(AI_CLI|ANTHROPIC|OPENAI|GEMINI|GOOGLE|OPENCODE|FORGE)_\w+"
    r"|CLAUDE_CODE_(OAUTH_TOKEN|USE_\w+)|CLAUDE_CONFIG_DIR|CODEX_HOME|XDG_CONFIG_HOME"
    r"|\w+_(API_KEY|CLI_NAME)|(?i:(https?|all|no)_proxy)|NODE_EXTRA_CA_CERTS|SSL_CERT_FILE"
)
# Set by an agent or a job for the programs that it runs; they describe that run alone.
_PASSING = ("AI_CLI_JOB", "OPENCODE_PID", "GEMINI_CLI_IN_SHELL", "GEMINI_CLI_NO_RELAUNCH")


@dataclass(frozen=True)
class Server:
    argv: list[str]
    folders: dict[str, str]  # variables that choose the state and config folders
    agent_variables: list[str]  # names only: values such as keys are never written down

    @classmethod
    def here(cls) -> Self:
        if any(re.fullmatch(r"archive-v\d+", part) for part in Path(sys.prefix).parts):
            raise Refused(
                "This copy of ai-cli is in uv's cache, so clients would lose it. "
                "Install it with `uv tool install`, then run `ai-cli setup`."
            )
        script = shutil.which(os.path.join(sysconfig.get_path("scripts"), "ai-cli"))
        folders = {
            name: os.path.abspath(os.path.expanduser(value))
            for name in FOLDER_VARIABLES
            if (value := os.environ.get(name))
        }
        names = set(filter(_AGENT_VARIABLE.fullmatch, os.environ)) - {*FOLDER_VARIABLES, *_PASSING}
        program = [script] if script else python_command("aicli_core")
        return cls([*program, "mcp"], folders, sorted(names))
