"""How a client is to start the server."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from aicli_core.api import Host, Refused, python_command
from aicli_plugin_setup.variables import FOLDER_VARIABLES, needed_variables

NAME = "ai-cli"
TOOL_TIMEOUT_SEC = 4 * 3600  # as long as a job may run by default


@dataclass(frozen=True)
class Server:
    argv: list[str]
    folders: dict[str, str]  # variables that choose the state and config folders
    variables: list[str]  # names only: values such as keys are never written down
    named_keys: set[str]  # those of them that a provider's settings name

    @classmethod
    def here(cls, host: Host) -> Self:
        if any(re.fullmatch(r"archive-v\d+", part) for part in Path(sys.prefix).parts):
            raise Refused(
                "This copy of ai-cli is in uv's cache, so clients would lose it. "
                "Install it with `uv tool install`, then run `ai-cli setup`."
            )
        folders = {
            name: os.path.abspath(os.path.expanduser(value))
            for name in FOLDER_VARIABLES
            if (value := os.environ.get(name))
        }
        present, configured = needed_variables(host)
        return cls([*_program(), "mcp"], folders, sorted(present | configured), configured)

    @property
    def env(self) -> dict[str, str]:
        """The variables that are set by value."""
        if os.environ.get("PYTHONHOME"):
            return self.folders
        # A client's PYTHONHOME would break every Python that a job runs. Empty counts as unset.
        return self.folders | {"PYTHONHOME": ""}


def _program() -> list[str]:
    """Ignore the client's PYTHON* variables, unless this installation depends on the user's."""
    python = [sys.executable, "-E", "-P"]
    trial = subprocess.run([*python, "-c", "import aicli_core.api"], capture_output=True)
    return python_command("aicli_core") if trial.returncode else [*python, "-m", "aicli_core"]
