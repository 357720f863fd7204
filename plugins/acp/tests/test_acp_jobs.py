"""Whole jobs on an agent from `acpAgents`, with the protocol's own SDK as the other side."""

import subprocess
import sys
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer, eventually, kill_supervisor

COMMAND = [sys.executable, str(Path(__file__).with_name("sdk_agent.py"))]
HISTORY = "await self.say(len(self.history))"


@pytest.fixture(autouse=True)
def state(home, configure, monkeypatch):
    (state := home / ".sdk").mkdir()
    monkeypatch.setenv("SDK_AGENT_HOME", str(state))
    sdk = {"command": COMMAND, "state": ["~/.sdk"], "variables": ["SDK_API_KEY"]}
    configure(acpAgents={"sdk": sdk, "plain": {"command": [*COMMAND, "--plain"]}})
    return state


@pytest.fixture
def ask(client, folder):
    def ask(prompt, wait=True, **arguments):
        pid = client.run(prompt, **{"model": "sdk", "work_folder": folder} | arguments)["pid"]
        return client.wait([pid], timeout=0, verbose=True)[0] if wait else pid

    return ask


def test_a_turn_with_all_that_run_can_give(ask, folder, tmp_path):
    (image := tmp_path / "dot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (other := tmp_path / "other").mkdir()
    seen = "[*self.chosen.values(), self.blocks[1].data, self.dirs, sys.argv[1:]]"
    prompt = f"await self.say('So.'); await self.write('made', 'x'); await self.say('語 ', {seen})"
    more = {"attach": [image], "dirs": [other], "agent_args": ["--mine"]}
    result = ask(prompt, model="sdk:Large", reasoning_effort="high", **more)
    assert answer(result) == f"語 {['large', 'high', 'iVBORw0KGgo=', [str(other)], ['--mine']]}"
    assert (folder / "made").read_text() == "x"
    [tool] = result["agentOutput"]["tools"]
    assert (tool["tool"], tool["input"], tool["status"]) == ("Write", {"path": "made"}, "success")
    assert result["usage"] == {"costUsd": 0.5}
    assert (result["status"], result["agent"], result.get("warnings")) == ("completed", "sdk", None)


def test_resume_drops_the_replayed_history_and_a_fork_leaves_its_parent(ask, client, state):
    session = ask(HISTORY)["session_id"]
    fork = ask(HISTORY, session_id=session, fork=True)
    resumed = ask(HISTORY, session_id=session)
    assert (answer(fork), answer(resumed)) == ("2", "2")
    assert fork["session_id"] != session == resumed["session_id"]
    peeked = client.peek([resumed["pid"]], since="start", include_tool_calls=True)
    assert [event["text"] for event in peeked["processes"][0]["events"]] == ["2"]
    (state / session).unlink()
    assert ask(HISTORY, session_id=session)["error"]["kind"] == "session_not_found"


def test_an_agent_that_cannot_resume_is_told_the_conversation(ask, client):
    first = ask("await self.say('quince')", model="plain")
    recall = "await self.say('quin' + 'ce' in self.history[0])"
    assert answer(client.send(first["pid"], recall, wait=True)) == "True"


def test_a_permission_that_would_outlast_the_job_is_not_given(ask):
    result = ask("await self.write('made', 'x', ['allow_always']); await self.say('Tried.')")
    assert result["agentOutput"]["tools"][0]["output"] == "denied"
    assert "denied" in result["warnings"][0]


def test_an_interrupt_cancels_the_turn_and_goes_on_in_the_session(ask, client, folder):
    pid = ask("await self.work_until_cancelled()", wait=False)
    eventually((folder / "began").exists, timeout=60)
    assert answer(client.send(pid, HISTORY, interrupt=True, wait=True)) == "2"
    assert (folder / "cancelled").exists()


def test_a_successor_answers_a_request_that_came_while_nobody_listened(ask, client, folder):
    pause = "Path('began').touch(); [0 for _ in iter(Path('go').exists, True)]"
    pid = ask(f"{pause}; await self.write('made', 'x'); await self.say('Done.')", wait=False)
    eventually((folder / "began").exists, timeout=60)
    kill_supervisor(client, pid)
    (folder / "go").touch()
    [result] = client.wait([pid], timeout=0)
    assert (result["status"], answer(result)) == ("completed", "Done.")
    assert (folder / "made").exists()


def test_no_login_is_an_auth_error_that_doctor_finds_and_a_fallback_gets_over(ask, state):
    (state / "logged-out").touch()
    assert ask("say('fine')", fallback=["standin"])["agent"] == "standin"
    report = ai_cli("doctor").json["sdk"]
    assert (report["version"], report["loggedIn"]) == ("1.2.3", False)
    assert "log in" in report["problems"][0]


def test_hand_off_a_copy_and_verify_need_nothing_of_the_plugin(ask, run, folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", *identity, "commit", "-qm.", "--allow-empty"], cwd=folder, check=True)
    session = run("say('quince')")["session_id"]
    prompt = "await self.write('made', str('quin' + 'ce' in self.history[0])); await self.say(1)"
    check = f'"{sys.executable}" -c "open(\'made\')"'
    result = ask(prompt, session_id=session, worktree=True, verify=check)
    assert (result["status"], result["handoffFrom"]) == ("completed", session)
    assert result["verify"]["exitCode"] == 0
    assert not (folder / "made").exists()
    assert ai_cli("apply", str(result["pid"])).returncode == 0
    assert (folder / "made").read_text() == "True"


def test_the_sandbox_confines_it_and_leaves_it_its_own(ask, client, state, home, monkeypatch):
    if not client.host.sandbox().name:
        pytest.skip("no sandbox works here")
    monkeypatch.setenv("SDK_API_KEY", "mine")
    monkeypatch.setenv("OTHER_API_KEY", "not mine")
    (outside := home / "outside").write_text("as it was")
    keys = "[os.environ.get(name + '_API_KEY') for name in ('SDK', 'OTHER')]"
    prompt = f"await self.write({str(outside)!r}, 'x'); await self.say({keys})"
    result = ask(prompt, access="workspace")
    assert (answer(result), outside.read_text()) == ("['mine', None]", "as it was")
    assert (state / result["session_id"]).exists()
    with pytest.raises(Refused, match="cannot enforce access 'read-only'"):
        ask("pass", access="read-only")
