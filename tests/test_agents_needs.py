"""What the agents that ship with ai-cli ask of a sandbox, by their user's settings."""

from fnmatch import fnmatch
from importlib import import_module

import pytest

from aicli_core.testing import build


def needs_of(agent, folder):
    return build(import_module(f"aicli_plugin_{agent}"), folder, sandboxed=True).needs


@pytest.mark.parametrize(
    ("agent", "variable", "inside"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", ""),
        ("codex", "CODEX_HOME", ""),
        ("gemini", "GEMINI_CLI_HOME", ".gemini"),
        ("opencode", "XDG_DATA_HOME", "opencode"),
        ("forge", "FORGE_CONFIG", ""),
        ("pi", "PI_CODING_AGENT_DIR", ""),
    ],
)
def test_a_folder_that_was_moved_is_the_agents_own_and_hidden_from_others(
    agent, variable, inside, folder, tmp_path, monkeypatch
):
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    (moved := tmp_path / "moved" / inside).mkdir(parents=True)
    (moved / ".credentials.json").touch()
    private = import_module(f"aicli_plugin_{agent}").describe_agent().private
    for paths in (needs_of(agent, folder).writable, private):
        assert str(moved) in [path.rstrip("/\\") for path in paths]


@pytest.mark.parametrize(
    ("agent", "file", "text", "login"),
    [
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}', ".aws"),
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_VERTEX": "1"}}', "gcloud"),
        ("codex", ".codex/config.toml", 'model_provider = "amazon-bedrock"', ".aws"),
        (
            "gemini",
            ".gemini/settings.json",
            '{"selectedAuthType": "vertex-ai"}',
            "gcloud",
        ),
    ],
)
def test_a_cloud_login_is_opened_by_the_users_settings_and_not_the_projects(
    agent, file, text, login, home, folder
):
    for place, opened in ((folder, set()), (home, {login})):
        (place / file).parent.mkdir(exist_ok=True)
        (place / file).write_text(text)
        needs = needs_of(agent, folder)
        assert {name for name in (".aws", "gcloud") if name in str(needs.readable)} == opened
        has_key = any(fnmatch("AWS_SECRET_ACCESS_KEY", pattern) for pattern in needs.variables)
        assert has_key == (".aws" in opened)
