"""For plugins' tests.

`replay`, `build` and `check_plugin` run an agent's hooks with no process. For real jobs on a
stand-in agent, put `pytest_plugins = ["aicli_core.testing.fixtures"]` in conftest.py. For a
client of the MCP server, import `aicli_core.testing.mcp_client`.
"""

from aicli_core.testing.driving import AI_CLI, ai_cli, answer, eventually, is_alive, processes_using
from aicli_core.testing.installing import install_plugin, install_standin
from aicli_core.testing.replaying import Replay, build, replay
from aicli_core.testing.rules import check_plugin
from aicli_core.testing.staging import (
    holders,
    kill_everything,
    kill_supervisor,
    save_finished_jobs,
    supervisors,
)

__all__ = [
    "AI_CLI",
    "Replay",
    "ai_cli",
    "answer",
    "build",
    "check_plugin",
    "eventually",
    "holders",
    "install_plugin",
    "install_standin",
    "is_alive",
    "kill_everything",
    "kill_supervisor",
    "processes_using",
    "replay",
    "save_finished_jobs",
    "supervisors",
]
