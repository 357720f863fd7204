"""Helpers for tests that drive the product as its users do."""

import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress

import psutil

from aicli_core.engine.leases import take_lease

AI_CLI = [sys.executable, "-P", "-m", "aicli_core"]


def ai_cli(*arguments, **options):
    """Run the command in a process of its own. `.json` is its output, if it has any."""
    done = subprocess.run(
        [*AI_CLI, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
    done.json = json.loads(done.stdout) if done.stdout[:1] in ("{", "[") else None
    return done


@asynccontextmanager
async def mcp_server(env=None, **client_options):
    """A client of `ai-cli mcp` over stdio. By default the server has this environment."""
    import mcp

    server = mcp.StdioServerParameters(
        command=AI_CLI[0], args=[*AI_CLI[1:], "mcp"], env=dict(env or os.environ)
    )
    async with mcp.Client(server, **client_options) as client:
        yield client


async def call(client, tool, **arguments):
    """An MCP tool's reply, as data."""
    reply = await client.call_tool(tool, arguments)
    [block] = reply.content
    assert not reply.is_error, block.text
    assert len(block.text.encode()) <= 24_000
    return json.loads(block.text)


def eventually(condition, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def answer(result):
    return result["agentOutput"]["message"]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_using(state_dir):
    """The supervisors, agents and other processes of the jobs in a state folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # under Wine, one that is exiting raises OSError
            process.info = process.as_dict(["environ", "cmdline"])
            mark = (process.info["environ"] or {}).get("AI_CLI_JOB", "")
            if mark.startswith("{") and json.loads(mark)["state_dir"] == str(state_dir):
                found.append(process)
    return found


def supervisors(client, pid):
    return [
        process
        for process in processes_using(client.host.state_dir)
        if "aicli_core.supervisor" in (process.info["cmdline"] or ())
        and process.info["cmdline"][-1] == str(pid)
    ]


def kill_supervisor(client, pid):
    """A scan can miss a supervisor that is just starting, so its lease says when it is dead."""
    while not (lease := take_lease(client.host, pid)):
        for process in supervisors(client, pid):
            with suppress(psutil.Error):
                process.kill()
    lease.close()
