"""A pool behind a real sshd, which each test starts on the loopback of scripts/sandbox."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from aicli_core.testing import answer, eventually, kill_supervisor
from aicli_plugin_demo.scripted import say, shell
from tests.rig import clis
from tests.rig.sshd import Server

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


@pytest.fixture
def server(ask, model, tmp_path_factory, monkeypatch, configure, folder):
    home = tmp_path_factory.mktemp("box")
    variables = clis.configure(home, model)
    del variables["ANTHROPIC_API_KEY"]
    server = Server(home, variables)
    monkeypatch.setenv("PATH", str(server.client_folder), prepend=os.pathsep)
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"made-up-{os.urandom(12).hex()}")
    pools = {"box": {"ssh": "box", "variables": ["ANTHROPIC_API_KEY"]}}
    configure(defaultAccess=None, pools=pools | {"bare": {"ssh": "box", "program": "missing"}})
    (folder / "a.txt").write_text("one\n")
    commit = "git -c user.name=Test -c user.email=test@localhost commit -qm First"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, cwd=folder, check=True)
    yield server
    server.close()


def test_from_prompt_to_applied_change(server, ask, client, model, folder):
    escape = f"touch {server.home}/outside"
    model.on("Add", shell(f"git log --oneline > log.txt; {escape}"), say("Added."))
    model.on("exited with code", shell("echo two >> a.txt"), say("Repaired."))
    result = ask("Add a line.", model="sonnet", on="box", verify="grep two a.txt")
    assert (result["status"], result["worker"]) == ("completed", "box"), result.get("error")
    assert (answer(result), result["verify"]["runs"]) == ("Repaired.", 2)
    assert not (server.home / "outside").exists()
    key = os.environ["ANTHROPIC_API_KEY"]
    assert key in json.dumps(dict(model.requests[0].headers))
    files = (it for it in server.home.rglob("*") if it.is_file())
    assert [it for it in files if key.encode() in it.read_bytes()] == []
    followed = client.send(result["pid"], "Anything else?", wait=True)
    assert followed["status"] == "completed" and "Add a line." in model.requests[-1].prompts[0]
    assert "conversation so far" not in model.requests[-1].text
    client.tool("changes")(followed["pid"], "apply")
    assert (folder / "a.txt").read_text() == "one\ntwo\n"
    assert "First" in (folder / "log.txt").read_text()


def test_a_silent_link_and_a_dead_supervisor_cost_nothing(server, ask, client, model, folder):
    go = server.home / "go"
    model.on("Work", shell(f"echo x >> runs; until [ -e {go} ]; do sleep 0.1; done"), say("Done."))
    model.on("quince", say("Quince."))
    pid = ask("Work.", model="sonnet", on="box", wait=False)
    eventually(lambda: "until" in client.get_result(pid).get("lastActivity", ""), timeout=200)
    kill_supervisor(client, pid)
    client.send(pid, "Say quince.")
    inboxes = ".local/state/ai-cli/jobs/*/inbox.jsonl"
    eventually(lambda: list(server.home.glob(inboxes)))
    for process in server.processes()[1:]:
        with suppress(psutil.Error):
            if process.name().startswith("sshd"):
                process.send_signal(signal.SIGSTOP)
    go.touch()
    [result] = client.wait([pid], timeout=0)
    assert (result["status"], answer(result)) == ("completed", "Quince.")
    assert model.requests[-1].text.count("Say quince.") == 1
    assert "silent" in client.host.files(pid).supervisor_log.read_text()
    client.tool("changes")(pid, "apply")
    assert (folder / "runs").read_text() == "x\n"


def test_doctor_says_what_a_host_has_and_lacks(server, client):
    report = client._engine.hooks.check_installation()
    assert "claude" in report["pool box"]["agents"]
    assert "missing: not found" in report["pool bare"]["problems"][0]
