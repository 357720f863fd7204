"""Talk to `ai-cli mcp` as a client does. Import this module by name: it loads the MCP SDK."""

import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import mcp

from aicli_core.testing.driving import AI_CLI

_MAX_REPLY_BYTES = 24_000


@asynccontextmanager
async def mcp_server(
    env: Mapping[str, str] | None = None, **client_options: Any
) -> AsyncIterator[mcp.Client]:
    """Start the server, and give a client of it. By default the server has this environment."""
    server = mcp.StdioServerParameters(
        command=AI_CLI[0], args=[*AI_CLI[1:], "mcp"], env=dict(env or os.environ)
    )
    async with mcp.Client(server, **client_options) as client:
        yield client


async def call(client: mcp.Client, tool: str, **arguments: object) -> Any:
    """A tool's reply, as data. Fails if the reply is an error, or too long for real clients."""
    reply = await client.call_tool(tool, arguments)
    [block] = reply.content
    assert block.type == "text", block
    assert not reply.is_error, block.text
    assert len(block.text.encode()) <= _MAX_REPLY_BYTES
    return json.loads(block.text)
