"""A pool behind a real sshd, which each test starts on the loopback of scripts/sandbox."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest

from aicli_core.testing import answer, eventually, kill_supervisor, processes_using
from aicli_plugin_demo.scripted import say, shell
from tests.rig import clis

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


class Server:
    """It logs us in with a home of its own: a passwd file is mounted for it that says so."""

    def __init__(self, home, variables):
        self.home = home
        for key in ("host", "user"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key]
            subprocess.run(keygen, check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (home / "passwd").write_text(f"me:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
        (home / ".profile").write_text(
            "echo Welcome\n" + "".join(f"export {name}='{it}'\n" for name, it in variables.items())
        )
        (home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {home}/host\nPidFile none\n"
            f"AuthorizedKeysFile {home}/user.pub\nStrictModes no\nUsePAM no\n"
        )
        (home / "known").write_text(f"[127.0.0.1]:{self.port} {(home / 'host.pub').read_text()}")
        (home / "ssh_config").write_text(
            f"Host box\nHostName 127.0.0.1\nPort {self.port}\nUser me\nIdentityFile {home}/user\n"
            f"UserKnownHostsFile {home}/known\n"
        )
        mounts = ["--dev-bind", "/", "/", "--ro-bind", home / "passwd", "/etc/passwd"]
        sshd = ["/usr/sbin/sshd", "-D", "-f", home / "sshd_config"]
        self._process = subprocess.Popen(["bwrap", *mounts, *sshd])
        eventually(self._is_listening)

    def _is_listening(self):
        assert self._process.poll() is None, "sshd did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def processes(self):
        """The listener, and then the processes of its connections."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def close(self):
        for process in [*self.processes(), *processes_using(self.home / ".local/state/ai-cli")]:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()


@pytest.fixture
def server(ask, model, tmp_path_factory, monkeypatch, configure, folder):
    home = tmp_path_factory.mktemp("box")
    variables = clis.configure(home, model)
    del variables["ANTHROPIC_API_KEY"]
    server = Server(home, variables)
    # ssh finds its config through passwd, not HOME.
    (wrapper := tmp_path_factory.mktemp("bin") / "ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/ssh_config "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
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
