"""Carry out one call from a sandboxed job. Its supervisor starts this with the call as stdin.

The job may have written the call by hand, so it gets only the operations that allow for that.
"""

import json
import math
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from aicli_core.engine.host import LocalHost, engine_of
from aicli_core.engine.prompts import MAX_PROMPT_BYTES
from aicli_core.model.errors import Refused, describe
from aicli_core.plugin.declarations import Option, convert_arguments
from aicli_core.service.client import Client
from aicli_core.service.waiting import Caller

MAX_CALL_BYTES = 16 * MAX_PROMPT_BYTES  # two prompts, escaped
_PROGRESS_INTERVAL_SEC = 0.25


class Call(msgspec.Struct):
    tool: str
    arguments: dict[str, Any]
    folder: str | None
    limits: tuple[int | None, float, float]


class Guest:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._told_at = -math.inf

    def serve(self) -> None:
        try:
            line = self._connection.makefile("rb").readline(MAX_CALL_BYTES)
            self._send(reply=self._carry_out(msgspec.convert(json.loads(line), Call)))
        except Exception as error:
            with suppress(OSError):  # the caller has left
                self._send(refusal=describe(error))

    def _carry_out(self, call: Call) -> object:
        client = Client(LocalHost(), Caller(*call.limits, self._report_waiting, call.folder))
        engine = engine_of(client.host)
        assert client.inside
        engine.guest = engine.store.job(client.inside.pid)
        tool = client.tools().get(call.tool)
        if not (engine.guest and tool and (tool.read_only or tool.for_sandboxed)):
            client.require_full_access(f"use {call.tool}")
        assert tool
        more = [Option("context", str)] if call.tool == "run" else []
        options = [
            replace(option, arg=replace(option.arg, mcp_required=False))
            for option in (*tool.options, *client.added_options(call.tool), *more)
        ]
        if call.arguments.get("wait") is True:
            call.arguments["wait"] = math.inf
        arguments = convert_arguments(options, call.arguments)
        if "prompt_file" in arguments:
            raise Refused("A sandboxed job has to read its prompt file itself.")
        return tool.function(client, **arguments)

    def _report_waiting(self, pids: Sequence[int], unfinished: set[int]) -> None:
        """This also ends the wait, with an error, once the caller has left."""
        if (now := time.monotonic()) - self._told_at > _PROGRESS_INTERVAL_SEC:
            self._told_at = now
            self._send(waiting=[pids, unfinished])

    def _send(self, **message: object) -> None:
        self._connection.sendall(msgspec.json.encode(message) + b"\n")


if __name__ == "__main__":
    Guest(socket.socket(fileno=0)).serve()
