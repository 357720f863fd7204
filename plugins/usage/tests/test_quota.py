import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from aicli_core.testing import AI_CLI, ai_cli
from aicli_plugin_usage import quota, tables
from tests.probed import probes_made, use_probed_agents

FIGURES = "note(); reply(transport='cli', usage={'weekly': {'percentUsed': 25}})"


@pytest.fixture(autouse=True)
def agents(monkeypatch):
    use_probed_agents(monkeypatch, FIGURES)


@pytest.fixture
def ask(client):
    return lambda at, refresh=False: quota.query(client.host, ["metered"], refresh, lambda: at)[0]


def test_all_agents_are_asked_side_by_side(client, monkeypatch):
    monkeypatch.setenv("PROBED_SCRIPT", f"meet(); {FIGURES}")
    providers = client.tool("query_usage")()["providers"]
    assert [provider["status"] for provider in providers] == ["ok", "ok"]
    assert providers[1] == {
        "provider": "meter",
        "agent": "metered",
        "transport": "cli",
        "status": "ok",
        "cache": {"hit": False, "ageSeconds": 0, "ttlSeconds": 120},
        "usage": {"weekly": {"percentUsed": 25}},
        "error": None,
    }


@pytest.mark.parametrize(
    ("script", "status", "ttl"),
    [
        (FIGURES, "ok", 120),
        ("note(); reply(transport='cli', reason='API key')", "unavailable", 30),
        ("note(); print('not JSON')", "error", 30),
    ],
)
def test_an_answer_is_cached_for_its_time(ask, home, monkeypatch, script, status, ttl):
    monkeypatch.setenv("PROBED_SCRIPT", script)
    assert ask(1000)["status"] == status
    assert ask(999 + ttl)["cache"] == {"hit": True, "ageSeconds": ttl - 1, "ttlSeconds": ttl}
    assert not ask(1000 + ttl)["cache"]["hit"]
    assert not ask(1001 + ttl, refresh=True)["cache"]["hit"]
    assert not ask(500)["cache"]["hit"], "the clock was set back"
    assert len(probes_made(home)) == 4


def test_simultaneous_processes_share_one_probe(home, monkeypatch):
    monkeypatch.setenv("PROBED_SCRIPT", f"time.sleep(0.5); {FIGURES}")
    argv = [*AI_CLI, "usage", "--agent", "metered"]
    callers = [subprocess.Popen(argv, stdout=subprocess.PIPE) for _ in range(4)]
    answers = [json.loads(caller.communicate()[0])["providers"][0] for caller in callers]
    assert probes_made(home) == ["metered"]
    assert sorted(answer["cache"]["hit"] for answer in answers) == [False, True, True, True]


def test_simultaneous_refreshes_share_one_probe(ask, home):
    ask(1000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ask(1001, refresh=True), range(4)))
    assert len(probes_made(home)) == 2


def test_what_cannot_be_asked_is_unavailable(client, monkeypatch):
    monkeypatch.delenv("METER_CLI_NAME")
    found = quota.query(client.host, [" Meter", "metered", "standin", "nobody"], False)
    assert [(each["status"], each["usage"]) for each in found] == [("unavailable", None)] * 3
    assert "npm install -g meter" in found[0]["error"]
    assert "gauged, metered" in found[2]["error"]


@pytest.mark.skipif(os.name == "nt", reason="needs a #! line")
def test_the_users_script_replaces_the_report(tmp_path, monkeypatch):
    (node := tmp_path / "node").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    node.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("AI_CLI_USAGE_PLUGIN_BIN", str(script := tmp_path / "my usage.js"))
    assert "which is not a file" in ai_cli("usage").stderr
    script.write_text("import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)")
    arguments = ["--json", "--my_flag", "--help", "--", "a b"]
    done = ai_cli("usage", *arguments)
    assert (done.returncode, done.json) == (7, arguments)


def drawn(usage=None, error=None, spend=(), encoding="utf-8"):
    provider = {"provider": "p", "status": "ok", "usage": usage, "error": error}
    periods = dict.fromkeys(["today", "last7Days", "last30Days"], spend)
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=screen, width=80, force_terminal=True, color_system="standard")
    tables.show({"providers": [provider], "spend": periods}, console)
    screen.seek(0)
    return screen.read()


@pytest.mark.parametrize(
    "usage",
    [
        {"sessionPercent": 25, "sessionResetAt": "4pm", "weekSonnetPercent": None},
        {"fiveHour": {"percentRemaining": 75, "percentUsed": 25, "resetAt": "4pm"}, "weekly": None},
        {"models": [{"limit": "Limit Remaining", "percentUsed": 25, "resetAt": "4pm"}]},
    ],
)
def test_a_bar_shows_what_is_used(usage):
    screen = drawn(usage)
    assert (screen.count("█"), screen.count("░")) == (5, 15)
    assert "25%" in screen
    assert "4pm" in screen
    assert "Remaining" not in screen
    assert drawn(usage, encoding="ascii").count("#") == 5


def test_an_agents_text_is_shown_as_text():
    text = "[/b]:x:\x1b]0;title\x07"
    row = {"agent": "a", "model": text, "runs": 1, "costUsd": 0.001}
    for screen in (
        drawn({"a": {"label": text, "percentUsed": 1}}),
        drawn(error=text),
        drawn(spend=[row]),
    ):
        assert "[/b]:x:" in screen
        assert "title" not in screen


def test_no_color_is_honoured(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[31m" in drawn({"sessionPercent": 95})
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[31m" not in drawn({"sessionPercent": 95})


def test_a_long_label_leaves_the_bar_and_its_figure_on_one_line():
    limit = {"percentUsed": 25, "windowMinutes": 10080, "resetAt": "2027-01-05T10:00:00Z"}
    screen = drawn({"weekly": limit, "other": limit | {"name": "a long name " * 5}})
    assert ["25%" in line for line in screen.splitlines() if "█" in line] == [True, True]
    assert "7 d " in screen
