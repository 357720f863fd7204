"""The npm tool's own config file."""

import json

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer

TOLD = """say(f'{model} {launch["effort"]}')"""
ALIASES = {
    "quick": {"model": "standin-small", "reasoning_effort": "LOW"},
    "standin-ultra": {"model": "standin-small"},
    "elsewhere": {"model": "no-agent-has-this"},
}


@pytest.fixture
def npm_file(home):
    path = home / ".config/ai-cli/config.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"model_aliases": ALIASES}), "utf-8-sig")
    return path


def test_its_aliases_work_and_replace_a_built_in_one_whole(npm_file, run, client):
    assert answer(run(TOLD, model="quick")) == "standin-small low"
    assert answer(run(TOLD, model="standin-ultra")) == "standin-small None"
    listed = {alias["name"]: alias for alias in client.models()["aliases"]}
    assert (listed["quick"]["source"], listed["quick"]["agent"]) == ("config", "standin")
    assert "Unknown model" in listed["elsewhere"]["error"]


@pytest.mark.parametrize("variable", ["XDG_CONFIG_HOME", "AI_CLI_CONFIG_PATH"])
def test_it_is_found_where_the_npm_tool_looks(npm_file, run, home, monkeypatch, variable):
    moved = (home / ".config").rename(home / "moved")
    chosen = moved if variable == "XDG_CONFIG_HOME" else moved / "ai-cli/config.json"
    monkeypatch.setenv(variable, str(chosen))
    assert answer(run(TOLD, model="quick")) == "standin-small low"


def test_our_own_alias_wins_and_its_file_is_never_written(npm_file, run, client):
    before = npm_file.read_bytes()
    client.set_config(alias_model={"quick": "standin-large"})
    assert answer(run(TOLD, model="quick")).startswith("standin-large")
    with pytest.raises(Refused, match="is in model_aliases"):
        client.set_config(unset=["elsewhere"])
    assert npm_file.read_bytes() == before


@pytest.mark.parametrize("text", ['{"model_aliases": {"quick": "opus"}}', "{,}"])
def test_a_mistake_in_it_is_refused_with_its_path(npm_file, start, client, text):
    npm_file.write_text(text)
    with pytest.raises(Refused, match=r"\.config.ai-cli.config\.json"):
        start("pass")
    assert client.models()["userConfig"]["status"]["state"] == "error"
