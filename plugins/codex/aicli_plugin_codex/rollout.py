"""Codex's own record of a thread, which has what `exec --json` leaves out.

The stream gives tokens only as the thread's total, and only for a turn that completes. It has no
event for a patch that the sandbox rejects, nor for a blocked command that ends at once.
"""

import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from aicli_core.api import Event, Launch, Notice, Usage, json_line_reader, one_line
from aicli_plugin_codex import config

State = dict[str, Any]


class Tokens(Struct, gc=False):
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int = 0

    def counts(self) -> list[int]:
        return [self.input_tokens, self.cached_input_tokens, self.output_tokens]


class Totals(Struct):
    total_token_usage: Tokens


class Text(Struct):
    text: str = ""


class Payload(Struct):
    type: str = ""
    thread_id: str = ""
    usage: Tokens | None = None
    info: Totals | None = None
    output: str | list[Text] = ""
    base_instructions: Text | None = None


class Entry(Struct):
    type: str
    payload: Payload


_read = json_line_reader(Entry)

_DENIAL = (
    r"patch rejected: |: Read-only file system|\] Read-only file system|: Operation not permitted"
)


def find(home: Path, thread: str) -> Path | None:
    if not re.fullmatch(r"[0-9a-fA-F-]{36}", thread):
        return None
    return next(home.glob(f"sessions/*/*/*/rollout-*-{thread.lower()}.jsonl"), None)


def base_instructions(path: Path) -> str | None:
    with path.open(encoding="utf-8", errors="replace") as file:
        first = _read(file.readline())
    instructions = first.payload.base_instructions if first else None
    return instructions.text if instructions else None


def start(launch: Launch, earlier: Path | None) -> State:
    """The parser's first state: where this turn's entries will be, and the totals before it."""
    state: State = {"home": str(config.home()), "sandboxed": launch.access != "full"}
    if launch.session_id:
        state["before"] = _last_totals(earlier) if earlier else None
    if earlier and not launch.fork:
        state |= {"rollout": str(earlier), "offset": earlier.stat().st_size}
    return state


def _last_totals(path: Path) -> list[int] | None:
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if (found := data.rfind(b'"total_token_usage":')) >= 0:
            data.seek(data.rfind(b"\n", 0, found) + 1)
            entry = _read(data.readline().decode(errors="replace"))
            if entry and entry.payload.info:
                return entry.payload.info.total_token_usage.counts()
    return None


def catch_up(state: State) -> Iterator[Event]:
    """Events from the entries written since the last call."""
    if "rollout" not in state and "home" in state and "thread" in state:
        path = find(Path(state["home"]), state["thread"])
        state["rollout"] = path and str(path)
    before = state.get("used")
    for entry in _new_entries(state) if state.get("rollout") else ():
        payload = entry.payload
        if entry.type == "token_usage_record":
            if payload.usage and payload.thread_id == state.get("thread"):
                pairs = zip(state.get("used", (0, 0, 0)), payload.usage.counts(), strict=True)
                state["used"] = [sum(pair) for pair in pairs]
        elif state.get("sandboxed") and payload.type.endswith("_call_output"):
            yield from _denials(payload.output)
    if state.get("used") != before:
        yield Usage(*state["used"])


def _new_entries(state: State) -> Iterator[Entry]:
    with suppress(OSError), open(state["rollout"], "rb") as file:
        file.seek(state.setdefault("offset", 0))
        for line in file:
            if not line.endswith(b"\n"):
                return
            state["offset"] += len(line)
            if entry := _read(line.decode(errors="replace")):
                yield entry


def _denials(output: str | list[Text]) -> Iterator[Notice]:
    text = output if isinstance(output, str) else "\n".join(part.text for part in output)
    if found := re.search(_DENIAL, text):
        # A script may have printed the command's result as JSON.
        around = text[max(0, found.start() - 200) : found.end() + 200]
        lines = re.split(r'\n|\\n|"output":"', around)
        line = next(line for line in lines if found[0] in line)
        yield Notice(f"Codex's sandbox denied a call: {one_line(line)}")
