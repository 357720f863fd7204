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
    json_line_reader,
    one_line,
)
from aicli_plugin_codex import retries, turn
from aicli_plugin_codex.failures import explain
from aicli_plugin_codex.rollout import Reason, Text, Tokens
from aicli_plugin_codex.state import State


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
    receiver_thread_ids: tuple[str, ...] = ()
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


def parse_output(line: str, state: State) -> Iterator[Event]:
    record = _read(line)
    if record is None:
        return
    if record.item:
        if record.type == "item.completed":
            yield from _item_completed(record.item, state)
        elif record.type == "item.started" and (call := _call(record.item)):
            state.setdefault("running", {})[call.id] = record.item.command[:200] or call.tool
            state["last"] = "call"
            yield call
            yield from turn.catch_up(state)
    elif record.type == "thread.started":
        state["thread"] = record.thread_id
        yield SessionStarted(record.thread_id)
        if state.get("system_prompt_dropped"):
            yield Notice("system_prompt was not used: Codex's file of this session was not found.")
    elif record.type == "turn.completed":
        yield from turn.catch_up(state)
        yield from turn.usage_from_totals(record.usage, state)
        state["ended"] = True
        yield from _turn_completed(state)
    elif record.type == "turn.failed":
        yield from turn.catch_up(state)
        state["ended"] = True
        yield Outcome(explain(record.error.message if record.error else "The turn failed."))
    elif record.type == "error":
        state["error"] = record.message
        yield from retries.reconnecting(record.message, state)


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    yield from turn.catch_up(state)
    if exit_code == 0 or state.get("ended"):
        return
    if flag := re.search(r"(?m)^error: unexpected argument .*", stderr):
        fix = "This Codex does not have a flag that the job needs. Update Codex and ai-cli."
        yield Outcome(Failure("agent", f"{fix} It said: {flag[0]}"))
    elif reason := re.search(r"(?m)^Error\b.*\b(bwrap: .*)", stderr):
        fix = (
            "Codex's own sandbox, which read-only needs, cannot start here. Allow user namespaces "
            "(see `ai-cli doctor`), or use another agent or access 'workspace'."
        )
        yield Outcome(Failure("agent", f"{fix} It said: {one_line(reason[1], 300)}"))
    elif fatal := re.search(r"(?ms)^Error\b.*", stderr):
        yield Outcome(explain(fatal[0].strip()[:2000]))
    elif "error" in state:
        yield Outcome(explain(state["error"]))


def _turn_completed(state: State) -> Iterator[Event]:
    """Check what is left undone: Codex completes a turn once the model stops calling tools."""
    for call in state.get("running", {}).values():
        yield Notice(f"Codex ended its turn and stopped this unfinished call: {one_line(call)}")
    yield from turn.unfinished_work(state)
    if "last" not in state:
        yield Outcome(Failure("agent", "The model's reply was empty, or a refusal. Try again."))
        return
    if state["last"] == "call":
        yield Notice("The model gave no answer after its last tool call.")
    yield Outcome()


def _item_completed(item: Item, state: State) -> Iterator[Event]:
    if item.type == "agent_message":
        if item.text.strip():
            state["last"] = "message"
            yield Message(item.text)
    elif item.type == "error":
        yield Notice(item.message)
    elif call := _call(item):
        if state.get("running", {}).pop(item.id, None) is None:
            state["last"] = "call"
            yield call
        if item.receiver_thread_ids:
            turn.follow_sub_agents(item.receiver_thread_ids, state)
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
