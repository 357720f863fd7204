"""`kill` and `cleanup` are needed most when something else has gone wrong."""

import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from aicli_core.api import Client, Refused
from aicli_core.engine import prompts
from aicli_core.engine.host import engine_of
from aicli_core.model.redaction import Secrets
from aicli_core.service import cleanup
from aicli_core.storage import database
from aicli_core.supervisor.recorder import Recorder
from aicli_core.testing import answer, eventually, is_alive, supervisors
from tests.support import store_of

HANGING_PLUGIN = """
import time
from pathlib import Path
from aicli_core.api import hookimpl
from aicli_core.supervisor import stopping

stopping.HOOK_GRACE_SEC = 0.05

@hookimpl
def {hook}(job):
    Path(job.workdir, "hung").touch()
    time.sleep(600)
"""

ON_A_FULL_DISK = """
import os, sys, psutil
from contextlib import suppress
from aicli_core.testing import ai_cli, eventually, is_alive

def fill():
    with suppress(OSError), open(os.environ["AI_CLI_STATE_DIR"] + "/filler", "ab", 0) as file:
        while True:
            file.write(bytes(4096))

def run(script, *more):
    return ai_cli("run", "--model", "standin", "--cwd", sys.argv[1], script, *more).json["pid"]

finished = run('say("x" * 300_000)', "--wait")
running = run('say("one"); time.sleep(600)')
eventually(lambda: "agentOutput" in ai_cli("result", running).json)
agent = ai_cli("result", "--verbose", running).json["osPid"]
supervisor = psutil.Process(agent).ppid()
fill()
killed = ai_cli("kill", running)
assert killed.json, killed.stderr
eventually(lambda: not is_alive(agent))
cleaned = ai_cli("cleanup", finished)
assert cleaned.json and cleaned.json["removed"] == 1, cleaned
assert ai_cli("wait", running).json[0]["error"]["kind"] == "killed"

eventually(lambda: not is_alive(supervisor))
ai_cli("ps")  # the last to close the store deletes the file through which it is shared
fill()
cleaned = ai_cli("cleanup", running)
assert cleaned.json and cleaned.json["removed"] == 1, cleaned
"""


def test_kill_stops_a_job_while_the_store_is_busy(start, client, monkeypatch):
    pid = start('say("one"); time.sleep(600)')
    eventually(lambda: "agentOutput" in client.get_result(pid))
    agent = client.get_result(pid, verbose=True)["osPid"]
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SEC", 0.05)
    monkeypatch.setattr("aicli_core.service.client._UNRECORDED_KILL_SEC", 0)
    with client.host.transaction():
        assert "cannot be recorded yet" in Client().kill_process(pid)["message"]
        eventually(lambda: not is_alive(agent))
    assert client.wait([pid])[0]["error"]["kind"] == "killed"


def test_kill_and_cleanup_work_on_a_full_disk(client, folder):
    client.host.state_dir.mkdir()
    mount = 'mount -t tmpfs -o size=4m tmpfs "$AI_CLI_STATE_DIR" && exec "$@"'
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (
        client.host.state_dir / "jobs"
    ).mkdir()  # so that the `home` fixture looks for processes left behind
    command = [*small_disk, sys.executable, "-c", ON_A_FULL_DISK, folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def test_cleanup_finishes_what_an_interrupted_one_began(run, client, monkeypatch):
    pid = run("pass")["pid"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(cleanup, "_remove_files", lambda *_: sys.exit())
        client.cleanup_processes()
    assert client.host.job(pid) is None and client.host.files(pid).folder.exists()
    client.cleanup_processes()
    assert not client.host.files(pid).folder.exists()


def test_cleanup_removes_what_run_left_but_not_another_stores_logs(run, client):
    pid = run('say("kept")')["pid"]
    eventually(lambda: not supervisors(client, pid))
    store_of(client).remove([pid])  # as in a new store, once the old one is moved aside
    unborn = client.host.files(pid + 1)
    unborn.folder.mkdir()
    unborn.prompt.write_text("never stored")
    client.cleanup_processes()
    assert os.listdir(client.host.state_dir / "jobs") == [str(pid)]
    assert client.host.files(pid).answer.read_text() == "kept"


def test_a_job_cannot_follow_one_that_is_cleaned_up_just_then(run, start, client, monkeypatch):
    pid, read_prompt = run("pass")["pid"], prompts.given_prompt

    def clean_up_meanwhile(*arguments):
        client.cleanup_processes([pid])
        return read_prompt(*arguments)

    monkeypatch.setattr(prompts, "given_prompt", clean_up_meanwhile)
    with pytest.raises(Refused, match="has just been cleaned up"):
        start("pass", after=[pid])


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot interrupt a hook")
@pytest.mark.parametrize(
    ("hook", "kind"),
    [("prepare_job", "killed"), ("review_attempt", "killed"), ("finish_job", None)],
)
def test_kill_ends_a_job_whose_hook_hangs(folder, install, monkeypatch, hook, kind):
    install(HANGING_PLUGIN.format(hook=hook))
    monkeypatch.setattr("aicli_core.supervisor.stopping.HOOK_GRACE_SEC", 0.05)
    client = Client()
    pid = client.run("pass", work_folder=folder, model="standin")["pid"]
    eventually((folder / "hung").exists)
    client.kill_process(pid)
    result = client.get_result(pid)
    assert result.get("error", {}).get("kind") == kind
    assert f"did not return from {hook}" in result["warnings"][0]


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot interrupt a hook")
def test_the_deadline_ends_a_job_whose_parser_hangs(run, install, monkeypatch):
    install("""
import sys, time
from aicli_core.api import Agent, Command, hookimpl
from aicli_core.supervisor import stopping

stopping.HOOK_GRACE_SEC = 0.05
describe_agent = hookimpl(lambda: Agent(id="extra"))
build_command = hookimpl(lambda: Command(["sh", "-c", "echo; sleep 600"]))
parse_output = hookimpl(lambda line, state: time.sleep(600))
""")
    monkeypatch.setattr("aicli_core.supervisor.stopping.HOOK_GRACE_SEC", 0.05)
    result = run("hi", model="extra", timeout=3)
    assert result["error"]["kind"] == "timeout" and "its parser" in result["warnings"][0]


def test_a_successor_trims_a_long_answer_in_little_memory(run, client):
    pid = run(r'for _ in range(8): say("\u8a9e\r\n" * 1_000_000, continues=True)')["pid"]
    job, files = client.host.job(pid), client.host.files(pid)
    size = files.answer.stat().st_size
    with files.answer.open("ab") as file:
        file.write(b"written, and never saved")
    tracemalloc.start()
    Recorder(files, job, engine_of(client.host).hooks, Secrets()).close()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert files.answer.stat().st_size == size and peak < size / 2
    assert answer(client.get_result(pid, offset=23_999_997)) == "\u8a9e\r\n"
