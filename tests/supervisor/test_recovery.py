"""Supervisors die. Nothing is lost, stuck or misreported when they do."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from msgspec.structs import replace

from aicli_core import testing
from aicli_core.model.jobs import ProcessId
from aicli_core.testing import answer, eventually, is_alive
from tests.support import store_of


@pytest.fixture
def kill_supervisor(client):
    return partial(testing.kill_supervisor, client)


@pytest.fixture
def working(start, client):
    """A job that has said "one", and says "two" once the file `go` appears."""
    pid = start('say("one"); open("runs", "a").write("x"); until("go"); say("two")')
    eventually(lambda: "agentOutput" in client.get_result(pid))
    return pid


def test_a_successor_reads_on_and_learns_the_true_outcome(working, client, folder, kill_supervisor):
    kill_supervisor(working)
    with ThreadPoolExecutor(8) as pool:
        statuses = set(pool.map(lambda _: client.get_result(working)["status"], range(8)))
    assert statuses == {"running"}
    (folder / "go").touch()
    [result] = client.wait([working])
    assert (result["status"], result["exitCode"], answer(result)) == ("completed", 0, "two")
    events = client.peek([working], since="start")["processes"][0]["events"]
    assert [event["text"] for event in events] == ["one", "two"]
    assert (folder / "runs").read_text() == "x"


def test_an_agent_that_outlived_its_supervisor_can_be_killed(working, client, kill_supervisor):
    agent = client.get_result(working, verbose=True)["osPid"]
    kill_supervisor(working)
    assert is_alive(agent)
    assert client.kill_process(working)["status"] == "terminated"
    assert not is_alive(agent)


def test_a_reused_pid_is_never_signalled(working, client, kill_supervisor):
    kill_supervisor(working)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        job = client.host.job(working)
        [attempt] = job.attempts
        reused = replace(attempt, process=ProcessId(bystander.pid, "some earlier time"))
        store_of(client).save(replace(job, attempts=(reused,)))
        client.kill_process(working)
        assert client.get_result(working)["status"] == "failed"
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


def test_a_queued_job_whose_supervisor_died_is_lost_and_never_starts(
    working, start, client, folder, kill_supervisor
):
    queued = start('write("started")', after=[working])
    kill_supervisor(queued)
    (folder / "go").touch()
    assert client.wait([queued])[0]["error"]["kind"] == "lost"
    assert client.wait([working])[0]["status"] == "completed"
    assert not (folder / "started").exists()


def test_a_dead_job_does_not_block_the_queue(working, start, configure, folder, kill_supervisor):
    configure(maxConcurrent=1)
    start('write("next")')
    kill_supervisor(working)
    (folder / "go").touch()
    assert eventually((folder / "next").exists)  # with no client calling
