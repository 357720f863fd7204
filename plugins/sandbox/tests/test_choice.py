"""Which access and sandbox a job gets, and what happens where there is no sandbox."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer
from aicli_plugin_sandbox import backends, seatbelt, trial
from aicli_plugin_sandbox.policy import Policy

ACCESS = "say(launch['access'])"


@pytest.fixture
def no_sandbox(monkeypatch, configure):
    monkeypatch.setattr(trial, "candidates", list)
    configure(defaultAccess=None)


@pytest.mark.parametrize(
    ("settings", "access"),
    [
        ({}, "workspace"),
        ({"defaultAccess": " Full"}, "full"),
        ({"defaultAccess": "read-only"}, "read-only"),
        ({"defaultAccess": "full", "maxAccess": "workspace"}, "workspace"),
    ],
)
def test_the_default_is_capped(settings, access, backend, run, configure):
    configure(**{"defaultAccess": None} | settings)
    result = run(ACCESS)
    assert (answer(result), result.get("sandbox")) == (
        access,
        None if access == "full" else backend,
    )


def test_with_no_sandbox_one_command_settles_it(no_sandbox, run, client):
    with pytest.raises(Refused, match="No sandbox works here") as refusal:
        run(ACCESS)
    assert client.doctor()["sandbox"] == {"name": None, "problems": [str(refusal.value)]}
    assert client.host.count_jobs() == 0
    ai_cli(*shlex.split(re.findall("`ai-cli (.*?)`", str(refusal.value))[-1]))
    assert answer(run(ACCESS)) == "full"
    assert "problems" not in client.doctor()["sandbox"]


def test_a_level_that_was_chosen_is_left_to_the_agent(no_sandbox, run, configure, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "made-up")
    script = "say(f\"{launch['access']} {launch['sandboxed']} {os.getenv('GITHUB_TOKEN')}\")"
    assert answer(run(script, access="workspace")) == "workspace False None"
    configure(defaultAccess=None, maxAccess="workspace")
    assert answer(run(script)) == "workspace False None"
    with pytest.raises(Refused, match="cannot enforce access 'workspace'"):
        run(script, model="understudy")
    with pytest.raises(Refused, match="verify needs"):
        run(script, verify="true")


def test_a_sandbox_that_wraps_nothing_runs_nothing(run, install, monkeypatch, folder):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")
    install(
        "from aicli_core.api import Sandbox, hookimpl\n"
        "@hookimpl\ndef find_sandbox(): return Sandbox('claimed')"
    )
    result = run("write('ran')", access="workspace")
    assert "no plugin has put it in one" in result["error"]["message"]
    assert not (folder / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_bwrap_that_confines_nothing_is_not_believed(client, monkeypatch, tmp_path):
    fake = tmp_path / "bwrap"
    fake.write_text('#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done; exec "$@"')
    fake.chmod(0o755)
    monkeypatch.setenv(backends.BWRAP_VARIABLE, str(fake))
    report = client.doctor()["sandbox"]
    assert report["name"] != "bubblewrap"
    assert "did not confine a test" in report["advice"]


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [
        ({"hiden": ["~/x"]}, "unknown field `hiden`"),
        ({"hidden": "~/x"}, "Expected `array`"),
        ({"writable": ["build"]}, "as a full path"),
        (False, "Expected `object`"),
    ],
)
def test_a_mistake_in_the_settings_refuses_the_job(sandbox, cause, run, client, configure):
    configure(sandbox=sandbox)
    with pytest.raises(Refused, match=cause):
        run(ACCESS, access="workspace")
    assert cause in client.doctor()["config"]["problems"][0]


def test_the_settings_are_changed_from_the_command_line():
    assert ai_cli("config", "set", "sandbox.hidden", "~/a b", "!~/.aws").returncode == 0
    assert ai_cli("config", "set", "sandbox.variables", "1").returncode == 0
    assert "unknown field" in ai_cli("config", "set", "sandbox.hiden", "x").stderr
    expected = {"writable": [], "hidden": ["~/a b", "!~/.aws"], "variables": ["1"]}
    assert ai_cli("config", "get", "sandbox").json == expected
    assert ai_cli("config", "unset", "sandbox.hidden").json["sandbox"] == expected | {"hidden": []}


@pytest.mark.skipif(sys.platform == "win32", reason="its paths are POSIX's")
def test_the_profile_for_macos_ends_with_the_deepest_rule():
    odd = '/work/a") (allow default'
    rules = {f"{odd}/.git": "read", odd: "write", "/work": "hidden"}
    _, _, profile, *parameters, _ = seatbelt.command(Policy(rules, sockets=["/job"]))
    paths = dict(word[2:].split("=", 1) for word in parameters)
    lines = re.findall(r'\((\w+) ([^()]*) \(\w+ \(param "(\w+)"\)\)\)', profile)
    read = "file-read-data file-read-xattr"
    everything = f"{read} file-write* network-outbound"
    assert [(verb, what, paths[name]) for verb, what, name in lines] == [
        ("allow", everything, str(Path.home().resolve() / "Library/Keychains")),
        ("deny", f"{read} file-write*", "/work"),
        ("allow", everything, odd),
        ("allow", read, f"{odd}/.git"),
        ("deny", "file-write*", f"{odd}/.git"),
        ("deny", "file-write-unlink", odd),
        ("allow", "network-outbound", "/job"),
    ]
    assert profile.startswith("(version 1)\n(allow default)\n(deny file-write*)\n")
    assert "mach-lookup" not in profile  # the Keychain is reached that way
    assert odd not in profile and profile.count("(") == profile.count(")")
