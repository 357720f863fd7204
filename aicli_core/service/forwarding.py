"""Send an operation out of a sandbox, where the store is hidden. `guest.py` is the other end.

A call is one line of JSON. Lines with `waiting` come back, and then one with `reply` or `refusal`.
"""

import inspect
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from aicli_core.engine import attachments, prompts
from aicli_core.model.errors import Refused
from aicli_core.plugin.declarations import Operation, as_list
from aicli_core.service.waiting import Caller
from aicli_core.system import sockets


def forward(
    address: str, caller: Caller, operation: Operation, args: tuple[Any, ...], given: dict[str, Any]
) -> Any:
    _client, *names = inspect.signature(operation.function).parameters
    call = {
        "tool": operation.tool,
        "arguments": _from_here(caller, operation, dict(zip(names, args, strict=False)) | given),
        "folder": caller.folder and os.path.abspath(caller.folder),
        "limits": [caller.reply_bytes, caller.default_wait, caller.longest_run_wait],
    }
    with (
        suppress(OSError),
        sockets.connect(Path(address)) as connection,
        connection.makefile("rb") as lines,
    ):
        connection.sendall(json.dumps(call, default=_plain).encode() + b"\n")
        for message in map(json.loads, lines):
            if "reply" in message:
                return message["reply"]
            if "refusal" in message:
                raise Refused(message["refusal"])
            if caller.on_wait:
                pids, unfinished = message["waiting"]
                caller.on_wait(pids, set(unfinished))
    raise Refused(
        "ai-cli cannot be reached from this sandbox, as the job's supervisor has ended. "
        "Do the work yourself."
    )


def _from_here(caller: Caller, operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """Settle what depends on this process: its folder, and which files it may read."""
    if folder := arguments.get("work_folder"):
        arguments["work_folder"] = os.path.abspath(os.path.expanduser(folder))
    if operation.tool == "run":
        if not (folder or arguments.get("session_id")):
            arguments["work_folder"] = os.getcwd()
        text, file = (arguments.pop(name, None) for name in ("prompt", "prompt_file"))
        arguments["prompt"] = prompts.given_prompt(text, file, os.fspath(folder or "."))
        here = caller.folder or arguments.get("work_folder", ".")
        files = attachments.read(as_list(arguments.get("attach", ())), here)
        arguments["attach"] = [file.as_data_url() for file in files]
    return arguments


def _plain(value: Any) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else list(value)
