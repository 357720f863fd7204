"""For plugins' tests.

`replay`, `build` and `check_plugin` run an agent's hooks with no process. For real jobs on a
stand-in agent, put `pytest_plugins = ["aicli_core.testing.fixtures"]` in conftest.py.
"""

from aicli_core.testing.driving import AI_CLI, ai_cli, answer, eventually, is_alive, processes_using
from aicli_core.testing.installing import install_plugin, install_standin
from aicli_core.testing.replaying import Replay, build, replay
from aicli_core.testing.rules import check_plugin

__all__ = [
    "AI_CLI",
    "Replay",
    "ai_cli",
    "answer",
    "build",
    "check_plugin",
    "eventually",
    "install_plugin",
    "install_standin",
    "is_alive",
    "processes_using",
    "replay",
]
