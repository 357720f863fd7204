"""What the server does differently for the clients that agents' plugins name."""

import pytest
from mcp import Client, types

from aicli_core.mcp import server
from aicli_core.testing.mcp_client import call

pytestmark = pytest.mark.anyio


def connect(client, name, mode):
    info = types.Implementation(name=name, version="1")
    return Client(server.create_server(client.host), client_info=info, mode=mode)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_known_clients_get_the_long_wait(client, start, folder, monkeypatch, mode):
    monkeypatch.setattr(server, "CAUTIOUS_WAIT_SEC", 0.01)
    for name in ("other", "claude-code", "codex-mcp-client", "gemini-cli-mcp-client", "opencode"):
        async with connect(client, name, mode) as session:
            pid = start("until('never')" if name == "other" else "time.sleep(0.3)")
            [result] = await call(session, "wait", pids=[pid])
        assert result.get("timedOut", False) == (name == "other"), name


@pytest.mark.parametrize(
    ("name", "structured"), [("gemini-cli-mcp-client", {"result": []}), ("claude-code", None)]
)
async def test_a_list_is_wrapped_only_for_a_client_that_needs_it(client, name, structured):
    async with connect(client, name, "legacy") as session:
        reply = await session.call_tool("list_processes", {})
    assert (reply.content[0].text, reply.structured_content) == ("[]", structured)
