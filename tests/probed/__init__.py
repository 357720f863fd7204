"""Install the agents of aicli_probed.py, and keep probes away from any real CLI."""

import os
import sys
from pathlib import Path

from aicli_core.plugin.discovery import discover

_KEPT = {"standin", "understudy", "metered", "gauged", "usage", "breaker"}


def use_probed_agents(monkeypatch, script=""):
    """Only the tests' own agents are loaded. `script` is what the probed ones' CLIs do."""
    folder = str(Path(__file__).parent)
    if folder not in sys.path:
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    others = {plugin.name for plugin in discover(Path(os.environ["AI_CLI_STATE_DIR"]))} - _KEPT
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", ",".join(others))
    monkeypatch.setenv("METER_CLI_NAME", sys.executable)
    monkeypatch.setenv("GAUGE_CLI_NAME", sys.executable)
    monkeypatch.setenv("PROBED_SCRIPT", script)


def probes_made(home):
    """The agents whose script has called `note()`, once for each call."""
    log = home / "probes"
    return log.read_text().split() if log.exists() else []
