"""Helpers for the core's own tests, which may look inside it."""

import json
import os
from contextlib import asynccontextmanager, suppress

import mcp
import psutil

from aicli_core.engine import leases
from aicli_core.engine.host import engine_of
from aicli_core.testing import AI_CLI, processes_using


def store_of(client):
    return engine_of(client.host).store


@asynccontextmanager
async def mcp_server(env=None, **client_options):
    """A client of `ai-cli mcp` over stdio. By default the server has this environment."""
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


def supervisors(client, pid):
    return [process for process, work in _our_processes(client) if work == ("job", str(pid))]


def holders(client):
    return [process for process, (work, _) in _our_processes(client) if work == "queue"]


def _our_processes(client):
    for process in processes_using(client.host.state_dir):
        with suppress(psutil.Error, OSError):
            if "aicli_core.supervisor" in (argv := process.cmdline()):
                yield process, (argv[-3], argv[-1])


def kill_supervisor(client, pid):
    """Or, for a queued job, its holder. A scan can miss one that is starting; its lease cannot."""
    engine = engine_of(client.host)
    holder = engine.queue.holder_of(pid)
    path = leases.holder_lease(engine, holder) if holder else leases.job_lease(engine, pid)
    while not (lease := leases.take(path)):
        for process in holders(client) if holder else supervisors(client, pid):
            with suppress(psutil.Error):
                process.kill()
    lease.close()
