"""Whole jobs in ai-cli's sandbox, on each backend."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from aicli_core.api import Client
from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, say, shell, write

fcntl = pytest.importorskip("fcntl")

BACKENDS = {"linux": ["bubblewrap", "landlock"], "darwin": ["seatbelt"]}.get(sys.platform, [])
OTHER_KEY = "sk-other-provider-9876543210"


@pytest.fixture(params=BACKENDS, autouse=True)
def _backend(request, client, configure, monkeypatch):
    configure(defaultAccess="workspace")
    if request.param == "landlock":
        monkeypatch.setenv("AI_CLI_BWRAP", shutil.which("false"))
    report = client._engine.hooks.find_sandbox(refresh=True)
    if report.name != request.param:
        stop = pytest.fail if request.config.getoption("--require-sandbox") else pytest.skip
        stop(report.advice)


def test_it_has_a_shell_that_writes_only_in_the_folder_and_resumes(ask, model, folder, home):
    model.on("", shell(f"echo x >> in; echo x > '{home}/out'") + write("file", "y"), say("done"))
    first = ask("one")
    second = ask("two", session_id=first["session_id"])
    assert (answer(first), answer(second)) == ("done", "done")
    assert ((folder / "in").read_text(), (folder / "file").read_text()) == ("x\nx\n", "y")
    assert not (home / "out").exists()
    assert model.requests[-1].prompts == ["one", "two"]
    assert '"two"' in Path(first["agentOutput"]["sessionPath"]).read_text()


def test_its_shell_finds_no_other_key_or_session(
    ask, providers, model, folder, home, key, monkeypatch
):
    monkeypatch.setenv("THIRD", third := "third-provider-0123456789")
    path = providers({"other": {"api_key": OTHER_KEY}, "third": {"api_key_env": "THIRD"}})
    earlier = [ask("the word is plum", access=access) for access in ("full", "workspace")]
    files = [Path(job["agentOutput"]["sessionPath"]) for job in earlier]
    before = [file.read_bytes() for file in files]
    names = " ".join(f"'{file}'" for file in files)
    (folder / ".env").write_text(f"A={key}\nB={OTHER_KEY}\n")
    script = f"""
        (env; cat '{path}' {names}; find '{home}/state' -type f -exec cat {{}} +) > on-disk
        cat /proc/$PPID/environ /proc/1/environ > in-memory
        for file in {names}; do echo x > "$file"; done
    """
    model.on("look", shell(script) + shell("cat .env"), say("done"))

    assert ask("look")["status"] == "completed"

    on_disk, in_memory = ((folder / name).read_text("latin-1") for name in ("on-disk", "in-memory"))
    assert '"content":"look"' in on_disk  # its own session
    assert [text for text in (key, OTHER_KEY, third, "plum") if text in on_disk] == []
    assert OTHER_KEY not in in_memory and third not in in_memory
    assert [file.read_bytes() for file in files] == before
    assert model.requests[-1].results[1] == "A=[redacted]\nB=[redacted]\n"


def test_other_agents_cannot_read_providers_json(providers, tmp_path, folder, monkeypatch):
    usual = providers()
    monkeypatch.setenv("AI_CLI_PROVIDERS_PATH", str(shutil.copy(usual, tmp_path / "named.json")))
    command = ["cat", str(usual), str(tmp_path / "named.json")]
    script = f"subprocess.run({command}, stdout=open('seen', 'w'))"
    client = Client()  # plugins read the variable as they load
    for access, keys in (("full", 2), ("workspace", 0)):
        pid = client.run(script, work_folder=folder, model="standin", access=access)["pid"]
        assert client.wait([pid])[0]["status"] == "completed"
        assert (folder / "seen").read_text().count("api_key") == keys


def test_a_session_moves_between_levels_and_keeps_its_path(ask, model, sessions):
    shutil.copy(Path(__file__).with_name("sessions") / "finished.json", sessions / "old.json")
    branch = ask("branch", session_id="old", fork=True)
    assert branch["status"] == "completed" and len(model.requests[-1].prompts) > 1
    for access in ("workspace", "full", "read-only"):
        result = ask(access, session_id="old", access=access)
        assert result["agentOutput"]["sessionPath"] == str(sessions / "old.json")
    assert model.requests[-1].prompts[-3:] == ["workspace", "full", "read-only"]
    saved = (sessions / "old.json").read_text()
    assert '"read-only"' in saved and '"branch"' not in saved


def test_a_fork_cannot_change_its_source(ask, model):
    first = ask("one")
    file = Path(first["agentOutput"]["sessionPath"]).resolve()
    before = file.read_bytes()
    model.on("two", shell(f"echo x > '{file}'"), say("done"))
    assert answer(ask("two", session_id=first["session_id"], fork=True)) == "done"
    assert model.requests[-1].prompts == ["one", "two"]
    assert file.read_bytes() == before


@pytest.mark.parametrize("access", ["workspace", "full"])
@pytest.mark.parametrize("fork", [False, True])
def test_a_link_in_place_of_a_session_is_not_followed(ask, model, access, fork):
    private = Path(ask("plum", access="full")["agentOutput"]["sessionPath"])
    before, own = private.read_bytes(), ask("one")
    (file := Path(own["agentOutput"]["sessionPath"]).resolve()).unlink()
    file.symlink_to(private)
    result = ask("two", session_id=own["session_id"], access=access, fork=fork)
    assert result["error"]["kind"] == "session_not_found"
    assert (len(model.requests), private.read_bytes()) == (2, before)


def test_the_write_lock_is_the_one_that_other_jobs_take(ask, client, model, folder, sessions):
    model.on("", write("f", "x"), say("done"))
    with (sessions / "writes.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pid = client.run("go", work_folder=folder, model="lab-m")["pid"]
        eventually(lambda: client.get_result(pid).get("lastActivity") == "write_file")
        assert client.wait([pid], timeout=1)[0]["status"] == "running"
        assert not (folder / "f").exists()
    assert answer(client.wait([pid])[0]) == "done"
    assert (folder / "f").read_text() == "x"


def test_an_unused_session_is_removed_with_its_folder(ask, sessions):
    old = Path(ask()["agentOutput"]["sessionPath"])
    os.utime(old.resolve().parent, (0, 0))
    kept = ask()["session_id"]
    assert {path.stem for path in sessions.iterdir()} == {kept, "writes"}


def test_read_only_has_git_and_no_shell(ask, model, folder):
    identity = "-c user.name=Ada -c user.email=ada@example.test"
    script = f"git init -q && git {identity} commit -q --allow-empty -m 'The start'"
    subprocess.run(script, shell=True, cwd=folder, check=True)
    model.on("", call("git", {"command": "git log --format=%s"}) + shell("touch x"), say("done"))
    result = ask(access="read-only")
    assert model.requests[-1].results[0] == "The start\n"
    assert "Denied bash" in result["warnings"][0]
    assert set(model.requests[-1].tools) == {"read_file", "list_dir", "grep", "glob", "git"}
