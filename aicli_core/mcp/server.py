"""The MCP adapter. No other module imports the SDK."""

import logging
import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
import msgspec
from anyio import from_thread, to_thread
from mcp import types
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server

from aicli_core.engine.host import LocalHost
from aicli_core.mcp.tool_list import instructions, tool_description, tool_schema
from aicli_core.model.errors import Refused, debugging, describe
from aicli_core.model.job_marker import VARIABLE
from aicli_core.plugin.declarations import Operation, Option, convert_arguments
from aicli_core.service import paging
from aicli_core.service.client import Client
from aicli_core.service.waiting import Caller
from aicli_core.system import folders
from aicli_core.system.inspection import enclosing_job

REPLY_BYTES = 24_000
PATIENT_WAIT_SEC = 180
CAUTIOUS_WAIT_SEC = 50  # many clients give up on a call after 60 s
PROGRESS_INTERVAL_SEC = 2
# Google's CLI adds this to every tool's schema for its own scheduler, and then passes it on.
CLIENTS_OWN_ARGUMENT = "wait_for_previous"

Context = ServerRequestContext[Any]


class Adapter:
    def __init__(self, host: LocalHost) -> None:
        client = Client(host)
        self.host = host
        self.tools = client.tools()
        self.options: dict[str, list[Option]] = {
            name: [
                option
                for option in tool.options + client.added_options(name)
                if option.arg.over_mcp
            ]
            for name, tool in self.tools.items()
        }
        self._threads = anyio.CapacityLimiter(math.inf)  # no call waits for another

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=tool_description(self.host, tool),
                    input_schema=tool_schema(self.options[name]),
                    annotations=_annotations(tool),
                )
                for name, tool in self.tools.items()
            ]
        )

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        call = partial(self._call, self._caller(context), params.name, params.arguments or {})
        try:
            text = await to_thread.run_sync(call, abandon_on_cancel=True, limiter=self._threads)
        except Exception as error:
            if debugging() or not isinstance(error, Refused):
                logging.exception("%s failed", params.name)
            text = describe(error).encode(errors="replace")[:REPLY_BYTES].decode(errors="ignore")
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
        result = types.CallToolResult(content=[types.TextContent(text=text)])
        # Such a client copies the text into this field if it is absent, then wants an object there.
        # Others would show this field to their model in place of the text.
        if text.startswith("[") and any(
            _client_name(context) in agent.object_only_mcp_clients
            for agent in self.host.agents.values()
        ):
            result.structured_content = {"result": msgspec.json.decode(text)}
        return result

    def _call(self, caller: Caller, name: str, given: dict[str, Any]) -> str:
        if name not in self.tools:
            raise Refused(f"Unknown tool {name!r}. The tools are: {', '.join(self.tools)}.")
        # Some models fill in every argument, and put {} for an object that they do not want.
        meant = {
            k: value for k, value in given.items() if value != {} and k != CLIENTS_OWN_ARGUMENT
        }
        arguments = convert_arguments(self.options[name], meant)
        reply = self.tools[name].function(Client(self.host, caller), **arguments)
        return msgspec.json.encode(paging.fit(reply, REPLY_BYTES)).decode()

    def _caller(self, context: Context) -> Caller:
        name = _client_name(context)
        patient = any(name in agent.patient_mcp_clients for agent in self.host.agents.values())
        wait = PATIENT_WAIT_SEC if patient else CAUTIOUS_WAIT_SEC
        return Caller(REPLY_BYTES, wait, wait, _Progress(context), folder=None)


def _client_name(context: Context) -> str | None:
    client = context.session.client_params
    return client.client_info.name if client else None


class _Progress:
    """Runs in a waiting call's thread: ends it when it is cancelled, and reports on it."""

    def __init__(self, context: Context) -> None:
        self._session = context.session
        self._began = time.monotonic()
        self._due = self._began + 0.5

    def __call__(self, pids: Sequence[int], unfinished: set[int]) -> None:
        from_thread.check_cancelled()
        if (now := time.monotonic()) >= self._due:
            self._due = now + PROGRESS_INTERVAL_SEC
            message = f"{len(set(pids) - unfinished)} of {len(set(pids))} jobs have ended"
            # Progress must rise with each notification, so it counts seconds.
            from_thread.run(
                self._session.report_progress, round(now - self._began, 1), None, message
            )


def _annotations(tool: Operation) -> types.ToolAnnotations:
    """Hints that equal the protocol's defaults are left out: the list is paid for by the byte."""
    return types.ToolAnnotations(
        read_only_hint=tool.read_only or None,
        destructive_hint=None if tool.read_only else tool.destructive,
        open_world_hint=None if tool.open_world else False,
    )


def create_server(host: LocalHost) -> Server[Any]:
    adapter = Adapter(host)
    return Server(
        "ai_cli_mcp",
        version=version("aicli-core"),
        instructions=instructions(host),
        on_list_tools=adapter.list_tools,
        on_call_tool=adapter.call_tool,
    )


def serve() -> None:
    """Serve on stdio until stdin closes."""

    async def run() -> None:
        with redirect_stdout(sys.stderr):  # the SDK guards the wire only once it is serving
            server = create_server(_host())
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


def _host() -> LocalHost:
    if inside := enclosing_job():  # its agent may have stripped its folders from our environment
        os.environ[VARIABLE] = str(inside)
        return LocalHost(
            folders.chosen_folder(None, folders.STATE_VARIABLE) or inside.state_dir,
            folders.chosen_folder(None, folders.CONFIG_VARIABLE) or inside.config_dir,
        )
    return LocalHost()
