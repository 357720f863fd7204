"""`models` says what `run` does."""

import sys

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer
from tests.probed import probes_made, use_probed_agents

LIVE = """note(); reply(models=[
    {"name": "metered-new", "efforts": ["low", "ultra"]}, {"name": "metered-kept"}, {"name": "o9"},
] if agent == "metered" else None)"""


@pytest.fixture(autouse=True)
def agents(monkeypatch):
    use_probed_agents(monkeypatch, LIVE)


def alias(listing, name):
    [entry] = [entry for entry in listing["aliases"] if entry["name"] == name]
    return entry


@pytest.mark.parametrize(
    ("variable", "for_alias", "default", "expected"),
    [
        (None, None, None, "high"),
        (None, None, "low", "low"),
        (None, "high", "low", "high"),
        (" LOW ", "high", "high", "low"),
        (None, "medium", "low", None),
    ],
)
def test_the_effort_shown_is_the_effort_sent(
    client, run, configure, monkeypatch, variable, for_alias, default, expected
):
    monkeypatch.setenv("AI_CLI_DEFAULT_REASONING_EFFORT", variable or "")
    configure(aliasReasoningEffort={"standin-ultra": for_alias}, defaultReasoningEffort=default)
    assert alias(client.models(), "standin-ultra").get("defaultReasoningEffort") == expected
    assert answer(run("say(str(launch['effort']))", model="standin-ultra")) == str(expected)


def test_a_repointed_alias_shows_its_new_agent_and_its_origin(client, configure):
    configure(aliasModel={"Standin-Ultra": "understudy", "lost": "nowhere"})
    listing = client.models()
    assert alias(listing, "standin-ultra") == {
        "name": "standin-ultra",
        "resolvesTo": "understudy",
        "agent": "understudy",
        "source": "config",
        "builtinResolvesTo": "standin-large",
    }
    assert "Unknown model 'nowhere'" in alias(listing, "lost")["error"]
    assert alias(client.set_config(unset=["standin-ultra"]), "standin-ultra")["source"] == "builtin"


def test_only_a_refresh_asks_and_every_process_gets_its_answer(client, start, home):
    assert client.models()["metered"] == ["metered-old", "metered-kept"]
    with pytest.raises(Refused, match="ultra"):
        start("x", model="metered-new", reasoning_effort="ultra")
    assert probes_made(home) == []

    ai_cli("models", "--refresh", check=True)
    listing = client.models()
    assert sorted(probes_made(home)) == ["gauged", "metered"]
    assert listing["metered"] == ["metered-new", "metered-kept", "metered:o9", "metered-old"]
    assert listing["agents"]["metered"]["unconfirmed"] == ["metered-old"]
    assert listing["agents"]["metered"]["modelEfforts"] == {"metered-new": ["low", "ultra"]}
    for name in listing["metered"]:
        assert client.find(start("x", model=name)).target.agent == "metered"
    pid = start("x", model="metered-new", reasoning_effort="ultra")
    assert client.find(pid).target.effort == "ultra"


def test_a_failed_refresh_keeps_the_last_list(client, monkeypatch):
    before = client.models(refresh=True)
    monkeypatch.setenv("PROBED_SCRIPT", "print('not JSON')")
    after = client.models(refresh=True)
    assert after["metered"] == before["metered"]
    assert "check_agent" in after["agents"]["metered"]["refreshError"]
    monkeypatch.setenv("PROBED_SCRIPT", LIVE)
    assert "refreshError" not in client.models(refresh=True)["agents"]["metered"]


def test_lists_lead_with_the_agents_that_are_installed(client, monkeypatch, tmp_path):
    monkeypatch.delenv("AI_CLI_DISABLE_PLUGINS")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CODEX_CLI_NAME", sys.executable)
    quotas = [provider["agent"] for provider in client.tool("query_usage")()["providers"]]
    for listed in map(list, (client.models(), client.models()["agents"], client.doctor(), quotas)):
        assert listed.index("codex") < listed.index("claude")
