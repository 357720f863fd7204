"""The machine sleeps, ai-cli is upgraded, or the state folder is deleted, while jobs run."""

import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import aicli_core
from aicli_core import system
from aicli_core.testing import (
    ai_cli,
    answer,
    eventually,
    holders,
    is_alive,
    processes_using,
    supervisors,
)
from aicli_core.testing.mcp_client import call, mcp_server

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals, and deleting open files")


def working(start, client, rest="", **arguments):
    """The pid of a job that goes on once the file `go` appears, and its agent's."""
    pid = start(f'say("one"); until("go"); {rest}', **arguments)
    eventually(lambda: "agentOutput" in client.get_result(pid))
    return pid, client.get_result(pid, verbose=True)["osPid"]


def is_holding(client):
    """A holder opens the store once it has done its imports."""
    files = (file.path for holder in holders(client) for file in holder.open_files())
    return any(path.endswith("jobs.db") for path in files)


def test_time_asleep_is_not_charged_to_the_deadline(start, client, folder):
    pid, agent = working(start, client, 'time.sleep(0.5); say("two")', timeout=6)
    sleepers = [agent, *(process.pid for process in supervisors(client, pid))]
    for number, pause in ((signal.SIGSTOP, 7), (signal.SIGCONT, 0)):
        for os_pid in sleepers:
            os.kill(os_pid, number)
        time.sleep(pause)
    (folder / "go").touch()
    [result] = client.wait([pid])
    assert (result["status"], answer(result)) == ("completed", "two")
    assert "Was suspended" in client.host.files(pid).supervisor_log.read_text()


def test_a_shutdown_is_not_blamed_on_the_user(start, client):
    pid, _ = working(start, client)
    supervisors(client, pid)[0].terminate()
    assert "SIGTERM" in client.wait([pid])[0]["error"]["message"]


def test_jobs_outlast_the_gap_in_an_upgrade(
    start, client, configure, folder, tmp_path, monkeypatch
):
    """The supervisors run from a copy of the core, which is then broken for a while."""
    site = tmp_path / "site"
    shutil.copytree(Path(aicli_core.__file__).parent, site / "aicli_core")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    configure(maxConcurrent=2)
    checked, _ = working(start, client, verify="true")
    killed, agent = working(start, client, "time.sleep(600)")
    queued = start('say("ran")')
    eventually(lambda: is_holding(client))
    (site / "aicli_core").rename(site / "uninstalled")
    (site / "aicli_core.py").write_text("raise SystemExit('not installed')")
    (folder / "go").touch()
    assert client.wait([checked])[0]["verify"]["exitCode"] == 0
    assert client.kill_process(killed)["status"] == "terminated" and not is_alive(agent)
    log = client.host.files(queued).supervisor_log
    eventually(lambda: log.exists() and "not installed" in log.read_text())
    (site / "uninstalled").rename(site / "aicli_core")
    assert answer(client.wait([queued])[0]) == "ran"


def test_deleting_the_state_folder_leaves_no_agent_behind(start, run, client, configure):
    configure(maxConcurrent=1)
    pid, agent = working(start, client)
    start("pass")
    eventually(lambda: is_holding(client))
    shutil.rmtree(client.host.state_dir)
    result = run('time.sleep(1); say("new")')
    assert (result["pid"], result["status"], answer(result)) == (pid, "completed", "new")
    eventually(lambda: not (is_alive(agent) or processes_using(client.host.state_dir)))


@pytest.mark.anyio
async def test_a_server_outlives_its_state_folder(client, folder):
    job = {"prompt": 'say("fine")', "workFolder": str(folder), "model": "standin", "wait": 40}
    async with mcp_server() as server:
        await call(server, "run", **job)
        eventually(lambda: not processes_using(client.host.state_dir))
        shutil.rmtree(client.host.state_dir)
        assert answer(await call(server, "run", **job)) == "fine"
    assert [row["status"] for row in ai_cli("ps").json] == ["completed"]


@pytest.mark.parametrize(("kind", "mode"), [("nfs4", "delete"), ("ext4", "wal")])
def test_a_store_on_a_network_file_system_does_without_shared_memory(
    start, client, monkeypatch, home, kind, mode
):
    monkeypatch.setattr(system.posix, "_mounts", lambda: {"/": "ext4", str(home.resolve()): kind})
    first = start('say("one")')
    results = client.wait([first, start('say("two")', after=[first])])
    assert [answer(result) for result in results] == ["one", "two"]
    with closing(sqlite3.connect(client.host.state_dir / "jobs.db")) as store:
        assert store.execute("PRAGMA journal_mode").fetchone() == (mode,)
