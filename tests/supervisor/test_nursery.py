"""On Linux an MCP server's supervisors are forked. Nothing else about a job may differ."""

import os
import sys

import psutil
import pytest

from tests.support import answer, call, eventually, is_alive, mcp_server, supervisors

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="Linux only")]


def nursery_of(home):
    found = [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if (process.info["cmdline"] or [""])[-1] == "standby"
        and (process.info["environ"] or {}).get("HOME") == str(home)
        and os.getsid(process.pid) != process.pid  # it has detached
    ]
    return found[0] if found else None


@pytest.fixture
def job(folder):
    return {"workFolder": str(folder), "model": "standin"}


async def test_a_forked_supervisor_outlives_the_server_and_its_nursery(job, home, client, folder):
    async with mcp_server() as server:
        nursery = eventually(lambda: nursery_of(home))
        pid = (await call(server, "run", prompt='until("go"); sys.exit(3)', **job))["pid"]
        [supervisor] = eventually(lambda: supervisors(client, pid))
        assert supervisor.ppid() == nursery.pid
    eventually(lambda: not is_alive(nursery.pid))
    (folder / "go").touch()
    assert client.wait([pid])[0]["exitCode"] == 3


async def test_the_death_of_a_forked_supervisor_is_noticed(job, client, folder):
    async with mcp_server() as server:
        pid = (await call(server, "run", prompt='write("began"); until("go")', **job))["pid"]
        eventually((folder / "began").exists)
        supervisors(client, pid)[0].kill()
        (folder / "go").touch()
        assert (await call(server, "wait", pids=[pid]))[0]["error"]["kind"] == "lost"


async def test_jobs_still_start_when_the_nursery_is_dead(job, home):
    async with mcp_server() as server:
        nursery = eventually(lambda: nursery_of(home))
        nursery.kill()
        eventually(lambda: not is_alive(nursery.pid))
        assert answer(await call(server, "run", prompt='say("fine")', wait=50, **job)) == "fine"


async def test_an_orphan_with_no_environment_is_still_known_as_nested(job, configure):
    configure(maxDepth=1)
    script = """
env = {name: value for name, value in os.environ.items() if name != "AI_CLI_JOB"}
orphan = '(until [ -e alone ]; do sleep 0.01; done; "$@" 2>draft; mv draft said) &'
command = [sys.executable, "-m", "aicli_core", "run", "--model", "standin", "pass"]
subprocess.run(["sh", "-c", orphan, "sh", *command], env=env)
write("alone"); until("said"); say(open("said").read())
"""
    async with mcp_server() as server:
        assert "maxDepth is 1" in answer(await call(server, "run", prompt=script, wait=50, **job))
