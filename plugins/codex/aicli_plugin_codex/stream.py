"""From the lines of `codex exec --json` to events."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from aicli_core.api import (
    Event,
    Failure,
    Message,
    Notice,
    Outcome,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    json_line_reader,
    one_line,
)
from aicli_plugin_codex import rollout
from aicli_plugin_codex.rollout import State, Text, Tokens


class Reason(Struct, gc=False):
    message: str = ""


class McpResult(Struct, gc=False):
    content: list[Text] = []


class Item(Struct, gc=False):
    type: str
    id: str = ""
    status: str = "completed"
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: Any = None
    query: str = ""
    server: str | None = None
    tool: str = ""
    arguments: Any = None
    prompt: str | None = None
    result: McpResult | None = None
    error: Reason | None = None


class Line(Struct, gc=False):
    type: str
    item: Item | None = None
    thread_id: str = ""
    message: str = ""
    error: Reason | None = None
    usage: Tokens | None = None


_read = json_line_reader(Line)

_STATUSES: dict[str, Literal["success", "failed", "cancelled", "unknown"]] = {
    "completed": "success",
    "failed": "failed",
    "declined": "cancelled",
}


def parse_line(line: str, state: State) -> Iterator[Event]:
    record = _read(line)
    if record is None:
        return
    if record.item:
        if record.type == "item.completed":
            yield from _item_completed(record.item, state)
        elif record.type == "item.started" and (call := _call(record.item)):
            state.setdefault("open", []).append(call.id)
            yield call
            yield from rollout.catch_up(state)
    elif record.type == "thread.started":
        state["thread"] = record.thread_id
        yield SessionStarted(record.thread_id)
    elif record.type == "turn.completed":
        yield from rollout.catch_up(state)
        yield from _turn_usage(record.usage, state)
        state["ended"] = True
        yield Outcome()
    elif record.type == "turn.failed":
        yield from rollout.catch_up(state)
        state["ended"] = True
        yield Outcome(_explain(record.error.message if record.error else "The turn failed."))
    elif record.type == "error":
        state["error"] = record.message
        if record.message.startswith("Reconnecting"):  # it goes on without end while offline
            cause = re.sub(r"^Reconnecting\.\.\. (\d+/\d+ )?", "", record.message)
            yield Notice(f"Codex retried a request: {one_line(cause)}")


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    yield from rollout.catch_up(state)
    if exit_code == 0 or state.get("ended"):
        return
    if flag := re.search(r"(?m)^error: unexpected argument .*", stderr):
        fix = "This Codex does not have a flag that the job needs. Update Codex and ai-cli."
        yield Outcome(Failure("agent", f"{fix} It said: {flag[0]}"))
    elif fatal := re.search(r"(?ms)^Error\b.*", stderr):
        yield Outcome(_explain(fatal[0].strip()[:2000]))
    elif "error" in state:
        yield Outcome(_explain(state["error"]))


def _explain(message: str) -> Failure:
    from aicli_plugin_codex.failures import explain

    return explain(message)


def _item_completed(item: Item, state: State) -> Iterator[Event]:
    if item.type == "agent_message":
        if item.text:
            yield Message(item.text)
    elif item.type == "error":
        yield Notice(item.message)
    elif call := _call(item):
        if item.id in state.get("open", ()):
            state["open"].remove(item.id)
        else:
            yield call
        status = _STATUSES.get(item.status, "unknown")
        yield ToolEnded(item.id, status, _output(item), item.exit_code)


def _call(item: Item) -> ToolStarted | None:
    match item.type:
        case "command_execution":
            return ToolStarted(item.id, item.type, {"command": item.command})
        case "file_change":
            return ToolStarted(item.id, item.type, {"changes": item.changes})
        case "web_search":
            return ToolStarted(item.id, item.type, {"query": item.query})
        case "mcp_tool_call":
            return ToolStarted(item.id, item.tool, item.arguments, item.server)
        case "collab_tool_call":
            return ToolStarted(item.id, item.tool, {"prompt": item.prompt})
    return None


def _output(item: Item) -> str:
    if item.result:
        return "\n".join(part.text for part in item.result.content if part.text)
    return item.error.message if item.error else item.aggregated_output


def _turn_usage(totals: Tokens | None, state: State) -> Iterator[Usage]:
    """For releases whose rollout has no entry for each request."""
    before = state.get("before", [0, 0, 0])
    if totals and before and "used" not in state:
        used = [now - then for now, then in zip(totals.counts(), before, strict=True)]
        if min(used) >= 0 and any(used):
            yield Usage(*used)
