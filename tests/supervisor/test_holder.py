"""A queued job is a row. One process holds the environment of all that share it."""

import os
import shutil
import sys

import pytest

from aicli_core.api import Refused
from aicli_core.engine import holders as choosing
from aicli_core.engine import queue
from aicli_core.engine.host import engine_of
from aicli_core.testing import ai_cli, answer, eventually, holders, kill_supervisor, processes_using
from tests.support import store_of


@pytest.fixture
def blocker(start, configure):
    """Takes the only slot, until the file `go` appears."""
    configure(maxConcurrent=1)
    return start('until("go")')


def test_queued_jobs_share_one_process_which_leaves_with_the_last(blocker, start, client, folder):
    pids = [start("pass") for _ in range(20)]
    eventually(lambda: len(holders(client)) == 1)
    assert len(processes_using(client.host.state_dir)) <= (7 if os.name == "nt" else 4)
    assert [row["status"] for row in client.list_processes(limit=2)] == ["running", "queued"]
    (folder / "go").touch()
    assert {result["status"] for result in client.wait(pids)} == {"completed"}
    eventually(lambda: not processes_using(client.host.state_dir))


def test_each_job_gets_its_own_callers_environment_and_none_is_on_disk(
    blocker, start, client, folder, monkeypatch
):
    pids = []
    for key in ("made-up-key-one", "made-up-key-two", "made-up-key-one"):
        monkeypatch.setenv("SOME_API_KEY", key)
        pids.append(start('say(os.environ["SOME_API_KEY"][-3:])'))
    eventually(lambda: len(holders(client)) == 2)
    stored = [path for path in client.host.state_dir.rglob("*") if path.suffix != ".db-shm"]
    assert not any(path.is_file() and b"made-up-key" in path.read_bytes() for path in stored)
    (folder / "go").touch()
    assert [answer(result) for result in client.wait(pids)] == ["one", "two", "one"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's umask")
def test_a_queued_job_keeps_its_callers_umask(blocker, client, folder):
    run = ("run", "--model", "standin", "say(oct(os.umask(0)))")
    pids = [ai_cli(*run, cwd=folder, umask=umask).json["pid"] for umask in (0o22, 0o77)]
    (folder / "go").touch()
    assert [answer(result) for result in client.wait(pids)] == ["0o22", "0o77"]


def test_too_many_environments_are_refused(blocker, start, client, monkeypatch):
    monkeypatch.setattr(choosing, "MAX_HOLDERS", 1)
    start("pass")
    monkeypatch.setenv("ANOTHER", "one")
    with pytest.raises(Refused, match="different environments"):
        start("pass")
    assert len(client.list_processes()) == len(os.listdir(client.host.state_dir / "jobs")) == 2


def test_a_dead_holders_jobs_say_that_they_never_started_and_new_ones_run(
    blocker, start, client, folder
):
    lost = [start('write("ran")') for _ in range(3)]
    kill_supervisor(client, lost[0])
    later = start('say("fine")')
    for result in client.wait(lost):
        assert result["error"]["kind"] == "lost" and "never started" in result["error"]["message"]
    assert "Taken over" in client.host.files(lost[0]).supervisor_log.read_text()
    (folder / "go").touch()
    assert answer(client.wait([later])[0]) == "fine"
    assert not (folder / "ran").exists()


def test_a_job_that_never_starts_still_gets_its_finish_hooks(install, start, client):
    install("""
from aicli_core.api import Update, hookimpl

@hookimpl
def finish_job(job):
    return Update(result={"told": job.error.kind})
""")
    killed = start("pass", after=[start('until("go")')])
    follower = start("pass", after=[killed])
    client.kill_process(killed)
    assert [result["told"] for result in client.wait([killed, follower])] == [
        "killed",
        "dependency",
    ]


@pytest.mark.parametrize(
    "mischief", ["os.environ['LEAKED'] = 'yes'", "os._exit(1)", "time.sleep(600)"]
)
def test_those_hooks_cannot_harm_the_rest_of_the_queue(install, start, client, folder, mischief):
    install(f"""
import os, time
from aicli_core.api import hookimpl

@hookimpl
def finish_job(job):
    if job.error:
        open(job.workdir + "/called", "w").close()
        {mischief}
""")
    awaited = start('until("go")')
    killed, other = (start('say(os.getenv("LEAKED", "no"))', after=[awaited]) for _ in range(2))
    store_of(client).ask_to_stop([killed])
    eventually((folder / "called").exists)
    (folder / "go").touch()
    assert answer(client.wait([other])[0]) == "no"
    assert client.wait([killed])[0]["error"]["kind"] == "killed"


def test_a_queued_job_says_what_it_waits_for(blocker, start, client):
    session = eventually(lambda: client.get_result(blocker).get("session_id"))
    pids = [start("pass"), start("pass", after=[blocker]), start("pass", session_id=session)]
    assert [client.get_result(pid)["lastActivity"] for pid in pids] == [
        "waiting for a free slot (maxConcurrent is 1)",
        f"waiting for job {blocker} to end",
        f"waiting for job {blocker} to end its turn in the session",
    ]


def test_turns_in_a_session_are_a_chain_that_survives_a_kill(start, client, folder):
    first = start('until("go"); write("first")')
    session = eventually(lambda: client.get_result(first).get("session_id"))
    turns = [start('say(str(os.path.exists("first")))', session_id=session) for _ in range(20)]
    assert store_of(client).value("SELECT count(*) FROM waits") < 2 * len(turns)
    for pid in turns[:-1]:
        client.kill_process(pid)
    (folder / "go").touch()
    assert answer(client.wait(turns[-1:])[0]) == "True"


@pytest.mark.parametrize("used", [False, True])
def test_a_queued_job_does_without_an_uninstalled_plugin_only_if_it_can(
    install, start, client, folder, used
):
    metadata = install("""
from aicli_core.api import Option, hookimpl

@hookimpl
def run_options():
    return [Option("strict", bool)]

@hookimpl
def review_attempt():
    pass
""")
    queued = start('say("ran")', after=[start('until("go")')], **({"strict": True} if used else {}))
    eventually(lambda: "session_id" in client.get_result(queued - 1))
    shutil.rmtree(metadata)
    (metadata.parent / "aicli_extra.py").unlink()
    os.utime(metadata.parent, (0, 0))  # long ago, so that it is not taken for an upgrade
    (folder / "go").touch()
    [result] = client.wait([queued])
    assert result["status"] == ("failed" if used else "completed")
    assert "extra" in (result["error"]["message"] if used else result["warnings"][-1])


def test_killing_a_job_spares_the_holder_that_it_started(start, client, folder):
    awaited = start('until("go")')
    nested = f"ai_cli('run', '--model', 'standin', '--after', {awaited}, 'pass')"
    parent = start(f"say({nested}.stdout); time.sleep(600)")
    eventually(lambda: "agentOutput" in client.get_result(parent))
    client.kill_process(parent)
    assert client.host.job(parent + 1).error.kind == "killed"
    assert "Taken over" not in client.host.files(parent + 1).supervisor_log.read_text()


def test_the_work_of_queueing_and_admitting_does_not_grow_with_the_queue(blocker, start, client):
    def steps_for_one_more():
        """SQLite's own count of what it executes, which no machine's speed affects."""
        steps = []
        connection = store_of(client)._connection
        connection.set_progress_handler(lambda: steps.append(1), 1)
        start("pass")
        queue.admit(engine_of(client.host))
        connection.set_progress_handler(None, 1)
        return len(steps)

    for _ in range(60):
        start("pass")
    few = steps_for_one_more()
    for _ in range(500):
        start("pass")
    assert steps_for_one_more() < few * 1.1
