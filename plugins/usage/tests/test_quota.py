import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from aicli_core.api import Host
from aicli_core.testing import AI_CLI, ai_cli
from aicli_plugin_usage import quota, tables

FIGURES = "note(); reply(transport='cli', usage={'weekly': {'percentUsed': 25}})"
# An agent whose CLI is Python, running PROBED_SCRIPT with these functions.
PLUGIN = """
import os, msgspec
from aicli_core.api import Agent, Binary, QuotaReport, hookimpl

PRELUDE = '''
import json, pathlib, time
home = pathlib.Path.home()
def reply(**fields): print(json.dumps(fields))
def note(): print("{agent}", file=open(home / "probes", "a"), flush=True)
def meet():
    (home / "{agent}").touch()
    while not all((home / name).exists() for name in ("metered", "gauged")): time.sleep(0.01)
'''

@hookimpl
def describe_agent():
    binary = Binary("{cli}", ("{cli}_CLI_NAME".upper(),), install="npm install -g {cli}")
    return Agent(id="{agent}", binary=binary)

@hookimpl
def query_usage(probe):
    reply = probe.run("-S", "-c", PRELUDE + os.environ["PROBED_SCRIPT"])
    return msgspec.json.decode(reply.stdout, type=QuotaReport)
"""


@pytest.fixture(autouse=True)
def agents(install, monkeypatch):
    """Two agents with a quota, and none whose real CLI could be asked."""
    real = [plugin.name for plugin in Host().plugins if "query_usage" in plugin.hooks]
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", ",".join(real))
    for agent, cli in (("metered", "meter"), ("gauged", "gauge")):
        install(PLUGIN.format(agent=agent, cli=cli), agent)
        monkeypatch.setenv(f"{cli}_CLI_NAME".upper(), sys.executable)
    monkeypatch.setenv("PROBED_SCRIPT", FIGURES)


def probes_made(home):
    return (home / "probes").read_text().split()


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
        "windows": [{"name": "weekly", "percentUsed": 25, "resetAt": None}],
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


def window(name="week", used=25, resets=None):
    return {"name": name, "percentUsed": used, "resetAt": resets}


def drawn(windows=(), error=None, spend=(), encoding="utf-8"):
    provider = {"provider": "p", "status": "ok", "windows": windows, "error": error}
    periods = dict.fromkeys(["today", "last7Days", "last30Days"], spend)
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=screen, width=80, force_terminal=True, color_system="standard")
    tables.show({"providers": [provider], "spend": periods}, console)
    screen.seek(0)
    return screen.read()


TYPED = [{"name": "five hour", "percent_used": 25, "resets": "4pm"}]
UNTYPED = {"percentRemaining": 75, "percentUsed": 25, "resetAt": "4pm"}


@pytest.mark.parametrize(
    "report",
    [
        {"windows": TYPED},
        {"windows": TYPED, "usage": {"same": UNTYPED}},
        {"usage": {"fiveHour": UNTYPED, "weekly": None, "discountPercent": 10}},
        {"usage": {"models": [UNTYPED | {"label": "five hour"}]}},
    ],
)
def test_a_bar_shows_what_is_used(ask, monkeypatch, report):
    monkeypatch.setenv("PROBED_SCRIPT", f"reply(transport='cli', **{report!r})")
    windows = ask(1000)["windows"]
    assert windows == ask(1001)["windows"] == [window("five hour", 25, "4pm")]
    screen = drawn(windows)
    assert (screen.count("█"), screen.count("░")) == (5, 15)
    assert all(text in screen for text in ("five hour", "25%", "4pm"))
    assert drawn(windows, encoding="ascii").count("#") == 5


def test_an_agents_text_is_shown_as_text():
    text = "[/b]:x:\x1b]0;title\x07"
    row = {"agent": "a", "model": text, "runs": 1, "costUsd": 0.001}
    for screen in (
        drawn([window(text)]),
        drawn(error=text),
        drawn(spend=[row]),
    ):
        assert "[/b]:x:" in screen
        assert "title" not in screen


def test_no_color_is_honoured(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[31m" in drawn([window(used=95)])
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[31m" not in drawn([window(used=95)])


def test_a_long_label_leaves_the_bar_and_its_figure_on_one_line():
    screen = drawn(
        [window(name, 25, "2027-01-05T10:00:00Z") for name in ("week", "long name " * 6)]
    )
    assert ["25%" in line for line in screen.splitlines() if "█" in line] == [True, True]
