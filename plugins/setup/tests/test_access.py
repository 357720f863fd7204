"""What `setup` does on a machine with no sandbox."""

import os
import subprocess
import sys

import pytest

from aicli_core.testing import AI_CLI, ai_cli


@pytest.fixture(autouse=True)
def no_sandbox(home, configure, monkeypatch):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")
    configure(defaultAccess=None)
    (home / ".cursor").mkdir()


def on_a_terminal(typed):
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, typed)
        command = [*AI_CLI, "setup", "cursor"]
        return subprocess.run(command, stdin=terminal, capture_output=True, text=True, check=True)
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal")
@pytest.mark.parametrize(("typed", "level"), [(b"y\nfull\n", "full"), (b"y\n\n", "workspace")])
def test_it_asks_once(typed, level, run):
    assert "Default access" in on_a_terminal(typed).stderr
    assert run("say(launch['access'])")["agentOutput"]["message"] == level
    assert "sandbox" not in on_a_terminal(b"").stderr


def test_yes_chooses_nothing(client):
    assert "config set defaultAccess" in ai_cli("setup", "cursor", "--yes").stderr
    assert not client.host.config.read().settles_access
