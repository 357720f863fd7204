"""Fixtures for every test. Most come with the core, so that any plugin's tests can have them."""

import os

import pytest

pytest_plugins = ["aicli_core.testing.fixtures", "tests.rig.fixtures"]
collect_ignore = [] if os.name == "nt" else ["tests/system/test_windows.py"]  # scripts/test-wine


def pytest_addoption(parser):
    help = "fail, rather than skip, the tests of a sandbox that does not work here"
    parser.addoption("--require-sandbox", action="store_true", help=help)


@pytest.fixture(autouse=True)
def _no_settings_of_real_agents(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CLAUDE", "CODEX", "COPILOT_HOME", "GEMINI", "GROK", "QWEN", "VIBE")):
            monkeypatch.delenv(name)


@pytest.fixture
def anyio_backend():
    return "asyncio"
