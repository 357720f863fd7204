"""Where Pi keeps its login, config and sessions."""

import os
from pathlib import Path

from aicli_core.api import as_folders


def home() -> Path:
    return Path(
        os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    ).absolute()


def private() -> tuple[str, ...]:
    return as_folders(home())
