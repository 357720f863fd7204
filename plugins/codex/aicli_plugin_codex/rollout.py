"""Read the rollout, the file in which Codex records a thread, for what its server leaves out.

No notification tells of a call that the sandbox denies, a reply that is cut off, or a script that
is still at work when the turn ends.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from aicli_core.api import Notice, json_line_reader, one_line
from aicli_plugin_codex.records import Text
from aicli_plugin_codex.state import State

_DENIAL = (
    r"patch rejected: |: Read-only file system|\] Read-only file system|: Operation not permitted"
)


class Payload(Struct):
    type: str = ""
    role: str = ""
    status: str | None = None
    name: str = ""
    arguments: str = ""
    output: str | list[Text] = ""


class Entry(Struct):
    payload: Payload


_read = json_line_reader(Entry)
_read_arguments = json_line_reader(dict[str, Any])


def skip_earlier_turns(state: State) -> None:
    """Call it before the first turn. A new thread has no file yet."""
    with suppress(OSError):
        if path := _find(state):
            state["offset"] = path.stat().st_size


def catch_up(state: State) -> Iterator[Notice]:
    """Read the entries that were written since the last call."""
    if not (path := _find(state)):
        return
    with suppress(OSError), path.open("rb") as file:
        file.seek(state.setdefault("offset", 0))
        for line in file:
            if not line.endswith(b"\n"):  # Codex is still writing it
                return
            state["offset"] += len(line)
            if entry := _read(line.decode(errors="replace")):
                yield from _note(entry.payload, state)


def _find(state: State) -> Path | None:
    if "rollout" not in state:
        thread = state.get("thread", "")
        if "home" not in state or not re.fullmatch(r"[0-9a-f-]{36}", thread):
            return None
        found = next(Path(state["home"]).glob(f"sessions/*/*/*/rollout-*-{thread}.jsonl"), None)
        if not found:
            return None
        state["rollout"] = str(found)
    return Path(state["rollout"])


def _note(payload: Payload, state: State) -> Iterator[Notice]:
    if payload.type == "message" and payload.role == "assistant":
        state["cut_off"] = payload.status == "incomplete"
    elif payload.type == "function_call" and payload.name == "wait":
        # If the script is still running afterwards, the call's output says so again.
        script = (_read_arguments(payload.arguments) or {}).get("cell_id")
        state["scripts"] = [other for other in state.get("scripts", ()) if other != script]
    elif payload.type.endswith("_call_output"):
        output = payload.output
        text = output if isinstance(output, str) else "\n".join(part.text for part in output)
        if running := re.match(r"Script running with cell ID (\S+)", text):
            state.setdefault("scripts", []).append(running[1])
        if state.get("profile"):
            yield from _denials(text)


def _denials(text: str) -> Iterator[Notice]:
    if found := re.search(_DENIAL, text):
        # A script may have printed the command's result as JSON.
        around = text[max(0, found.start() - 200) : found.end() + 200]
        lines = re.split(r'\n|\\n|"output":"', around)
        line = next(line for line in lines if found[0] in line)
        yield Notice(f"Codex's sandbox denied a call: {one_line(line)}")
