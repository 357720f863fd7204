"""`doctor`, and finding agents."""

import os
import subprocess
import sys

import pytest

from aicli_core.service import doctor
from aicli_core.testing import ai_cli, answer, is_alive
from tests.probed import use_probed_agents

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs #! lines")


@pytest.fixture(autouse=True)
def agents(monkeypatch):
    use_probed_agents(monkeypatch, "reply(version='1.2')")


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def test_agents_are_asked_side_by_side(client, monkeypatch):
    script = "meet(); reply(version='1.2', logged_in=agent == 'metered', billing='api_key')"
    monkeypatch.setenv("PROBED_SCRIPT", script)
    report = client.doctor()
    assert report["metered"] == {
        "configuredCommand": sys.executable,
        "resolvedPath": sys.executable,
        "available": True,
        "lookup": "env",
        "version": "1.2",
        "loggedIn": True,
        "billing": "api_key",
    }
    assert report["gauged"]["loggedIn"] is False
    assert "log in" in report["gauged"]["problems"][0]
    assert "standin" not in report
    assert "standin" in report["backends"]


def test_a_cli_that_hangs_is_ended_and_reported(client, monkeypatch, home):
    monkeypatch.setattr(doctor, "PROBE_TIMEOUT_SEC", 1)
    script = "open(os.path.expanduser(f'~/{os.getpid()}.pid'), 'w'); time.sleep(300)"
    monkeypatch.setenv("PROBED_SCRIPT", script)
    assert "gave no answer" in client.doctor()["metered"]["problems"][0]
    assert not any(is_alive(int(note.stem)) for note in home.glob("*.pid"))


@pytest.mark.parametrize(
    ("module", "command"),
    [("aicli_core.service.doctor", "doctor"), ("aicli_plugin_usage.quota", "usage")],
)
def test_a_hook_that_hangs_holds_up_neither_the_report_nor_the_exit(monkeypatch, module, command):
    monkeypatch.setenv("PROBED_SCRIPT", "hang in the hook")
    code = (
        f"import runpy, aicli_core.system.probes as probes, {module} as asker\n"
        "asker.PROBE_TIMEOUT_SEC = probes._TIDY_UP_SEC = 0.05\n"
        "runpy.run_module('aicli_core', run_name='__main__')"
    )
    report = subprocess.check_output([sys.executable, "-c", code, command], text=True, timeout=100)
    assert "Plugin metered gave no answer" in report


@posix_only
def test_a_cli_that_cannot_start_is_blamed_and_not_its_plugin(client, home, monkeypatch):
    program(home / "meter", "#!/uninstalled/node\n")
    monkeypatch.setenv("METER_CLI_NAME", str(home / "meter"))
    [problem] = client.doctor()["metered"]["problems"]
    assert problem.startswith(f"{home / 'meter'} could not be started")


def test_a_missing_cli_comes_with_its_fix(client, monkeypatch):
    monkeypatch.delenv("METER_CLI_NAME")
    monkeypatch.setenv("GAUGE_CLI_NAME", "./gauge")
    report = client.doctor()
    assert (report["metered"]["available"], report["metered"]["resolvedPath"]) == (False, None)
    assert "npm install -g meter" in report["metered"]["error"]
    assert "relative path" in report["gauged"]["error"]


@posix_only
@pytest.mark.parametrize("place", [".nvm/versions/node/v22.1.0/bin", ".local/bin", "prefix/bin"])
def test_an_agent_and_its_node_are_found_under_a_bare_path(home, monkeypatch, folder, place):
    nvm = home / ".nvm/versions/node"
    program(nvm / "v22.1.0/bin/node", f'#!/bin/sh\nshift\nexec "{sys.executable}" "$@"\n')
    program(nvm / "v8.0.0/bin/node", "#!/bin/sh\nexit 1\n")
    program(home / place / "meter", "#!/usr/bin/env node\n")
    (home / ".npmrc").write_text("prefix=~/prefix\r\n")
    monkeypatch.delenv("METER_CLI_NAME")
    monkeypatch.setenv("PATH", str(folder))
    found = ai_cli("doctor").json["metered"]
    assert (found["resolvedPath"], found["version"]) == (str(home / place / "meter"), "1.2")
    assert "1.2" in answer(ai_cli("run", "x", "--model", "metered", "--wait", cwd=folder).json)


def test_settings_without_effect_are_listed(client, configure, monkeypatch):
    monkeypatch.setenv("AI_CLI_DEFAULT_REASONING_EFFORT", "huge")
    configure(
        maxAcess="read-only",
        defaultModel="nowhere",
        aliasModel={"odd": 5, "lost": "gone"},
        aliasReasoningEffort={"standin-ultra": "medium"},
    )
    problems = client.doctor()["config"]["problems"]
    causes = ["maxAcess", "aliasModel.odd", "'gone'", "defaultModel", "standin-ultra", "'huge'"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


def test_it_answers_with_a_broken_config_store_and_plugin(home, tmp_path, monkeypatch, configure):
    configure(maxDepth=0)
    (home / "state").mkdir(exist_ok=True)
    (home / "state/jobs.db").write_text("not a database" * 100)
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[aicli]\nbroken = no_such_module\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    report = ai_cli("doctor", check=True).json
    assert "maxDepth" in report["config"]["status"]["message"]
    assert "Move it aside" in report["state"]["problems"][0]
    assert "no_such_module" in report["plugins"]["problems"][0]
    assert report["metered"]["version"] == "1.2"
