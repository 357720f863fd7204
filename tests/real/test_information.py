"""`doctor`, `models --refresh` and `usage` on the real CLIs."""

import shutil

import pytest

from aicli_core.testing import ai_cli

pytestmark = pytest.mark.real


def test_the_real_clis_answer_under_a_bare_path_and_spend_no_tokens(
    real_env, model, home, monkeypatch
):
    for name, value in real_env.items():
        monkeypatch.setenv(name, value)
    agents = ("claude", "codex", "gemini", "opencode")
    (folder := home / ".local/bin").mkdir(parents=True, exist_ok=True)
    for name in (*agents, "node"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(home / "nothing"))

    doctor = ai_cli("doctor").json
    for agent in agents:
        assert doctor[agent]["version"][0].isdigit(), doctor[agent]
        assert "problems" not in doctor[agent]
    models = ai_cli("models", "--refresh").json
    assert "oc-mock/scripted" in models["opencode"]
    assert "refreshedAt" in models["agents"]["codex"]
    usage = ai_cli("usage").json
    assert {entry["status"] for entry in usage["providers"]} == {"unavailable"}, "API keys"
    assert not model.requests
