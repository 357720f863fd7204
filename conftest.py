"""Every test runs with a scratch HOME, config and state, and leaves no process behind."""

import json
import math
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from aicli_core.api import Client
from tests.support import processes_using

pytest_plugins = ["tests.rig.fixtures"]
collect_ignore = (
    [] if os.name == "nt" else ["tests/system/test_windows.py"]
)  # see scripts/test-wine

STANDIN = Path(__file__).parent / "tests" / "standin"
_USERS_SETTINGS = ("AI_CLI_", "XDG_", "GIT_", "MCP_", "NVM_", "CLAUDE", "CODEX", "GEMINI")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(_USERS_SETTINGS) or name.endswith(("_CLI_NAME", "_API_KEY")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("AI_CLI_STATE_DIR", str(home / "state"))
    monkeypatch.setenv("AI_CLI_CONFIG_DIR", str(home / "config"))
    monkeypatch.setenv("AI_CLI_BREAKER_DISABLED", "true")
    monkeypatch.setenv("PYTHONPATH", str(STANDIN))
    monkeypatch.syspath_prepend(STANDIN)
    yield home
    while (home / "state" / "jobs").exists() and (left := processes_using(home / "state")):
        for process in left:
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def folder(tmp_path):
    """A work folder."""
    path = tmp_path / "work"
    path.mkdir()
    return path


@pytest.fixture
def client(home):
    return Client()


@pytest.fixture
def start(client, folder):
    """Start a stand-in job and give its pid. The prompt is a script: see standin_agent.py."""

    def start(script, **arguments):
        defaults = {"work_folder": folder, "model": "standin"}
        return client.run(script, **defaults | arguments)["pid"]

    return start


@pytest.fixture
def run(client, start):
    """Run a stand-in job to its end and give its result."""
    return lambda script, **arguments: client.wait([start(script, **arguments)], timeout=math.inf)[
        0
    ]


@pytest.fixture
def configure(home):
    """Write config.json."""

    def configure(**settings):
        (home / "config").mkdir(exist_ok=True)
        (home / "config" / "config.json").write_text(json.dumps(settings))

    return configure


@pytest.fixture
def anyio_backend():
    return "asyncio"
