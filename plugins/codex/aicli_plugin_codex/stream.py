"""From the lines of `codex app-server` to events."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from aicli_core.api import (
    Delivered,
    Event,
    Failure,
    Message,
    Notice,
    Outcome,
    SessionStarted,
    ToolEnded,
    ToolStarted,
)
from aicli_plugin_codex import conversation, retries, rollout, turns
from aicli_plugin_codex.failures import explain
from aicli_plugin_codex.records import Item, Params, read
from aicli_plugin_codex.state import State

_STATUSES: dict[str, Literal["success", "failed", "cancelled", "unknown"]] = {
    "completed": "success",
    "failed": "failed",
    "declined": "cancelled",
}
# The server warns of these at every start, whether or not the job is affected.
_ROUTINE = ("Project-local config", "Codex's Linux sandbox", "Codex could not find bubblewrap")


def parse_output(line: str, state: State) -> Iterable[Event]:
    record = read(line)
    if record is None or state.get("ended"):
        return ()
    if record.id is not None:
        if record.method:
            return conversation.decline(record)
        return conversation.read_response(record, state)
    if (params := record.params) is None:
        return ()
    if params.item is None:
        return _notification(record.method, params, state)
    if params.item.agent_path:
        state.setdefault("names", {})[params.item.agent_thread_id] = params.item.agent_path
    elif params.thread_id == state.get("thread"):
        if record.method == "item/completed":
            return _item_completed(params.item, state)
        if record.method == "item/started":
            return _item_started(params.item, state)
    return ()


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    if state.get("ended"):
        return
    yield from rollout.catch_up(state)
    if flag := re.search(r"(?m)^error: (unexpected argument|unrecognized subcommand) .*", stderr):
        fix = (
            "`codex app-server` does not take an argument of this job's. In agent_args, give "
            "settings as `-c KEY=VALUE`. Otherwise, update Codex and ai-cli."
        )
        yield Outcome(Failure("agent", f"{fix} It said: {flag[0]}"))
    elif fatal := re.search(r"(?ms)^Error\b.*", stderr):
        yield Outcome(explain(fatal[0].strip()[:2000]))
    elif "error" in state:
        yield Outcome(explain(state["error"]))


def _notification(method: str, params: Params, state: State) -> Iterator[Event]:
    thread = params.thread_id or ""
    is_own = thread == state.get("thread")
    if params.token_usage:
        yield from turns.count(thread, params.turn_id, params.token_usage, state)
        if is_own:
            yield from rollout.catch_up(state)
    elif method == "turn/started" and params.turn:
        state.setdefault("turns", {})[thread] = params.turn.id
    elif method == "turn/completed" and params.turn:
        if is_own:
            yield SessionStarted(thread)
        yield from turns.completed(thread, params.turn, state)
    elif thread and not is_own:  # a sub-agent's trouble is for its parent to handle
        return
    elif method == "error" and params.error:
        state["error"] = str(params.error)
        if params.will_retry:
            yield from retries.reconnecting(state["error"], state)
    elif method == "model/rerouted":
        yield Notice(f"Codex switched models: {params.from_model} -> {params.to_model}.")
    elif params.summary.startswith("Error parsing rules"):  # it would run what they forbid
        reason = f"Codex cannot read your rules. Fix or remove that file. It said: {params.details}"
        yield from conversation.give_up(Failure("agent", reason), state)
    elif method in ("warning", "configWarning", "deprecationNotice"):
        text = params.message or params.summary
        if text and not text.startswith(_ROUTINE):
            yield Notice(text)


def _item_started(item: Item, state: State) -> Iterator[Event]:
    if call := _call(item):
        state.setdefault("running", {})[call.id] = item.command[:200] or call.tool
        state["last"] = "call"
        yield call


def _item_completed(item: Item, state: State) -> Iterator[Event]:
    if item.type == "agentMessage":
        if item.text.strip():
            state["last"] = "message"
            yield Message(item.text)
    elif item.type == "userMessage":
        yield SessionStarted(state["thread"])  # a thread with no message is not saved
        if item.client_id and item.client_id in state.get("unread", ()):
            del state["unread"][item.client_id]
            if "last" in state:
                state["last"] = "steer"
            yield Delivered(item.client_id)
    elif call := _call(item):
        if state.get("running", {}).pop(item.id, None) is None:
            state["last"] = "call"
            yield call
        status = _STATUSES.get(item.status, "unknown")
        yield ToolEnded(item.id, status, _output(item), item.exit_code)


def _call(item: Item) -> ToolStarted | None:
    """The tools are named as `codex exec --json` names them."""
    match item.type:
        case "commandExecution":
            return ToolStarted(item.id, "command_execution", {"command": item.command})
        case "fileChange":
            changes = [{"path": it.path, "kind": it.kind.type} for it in item.changes]
            return ToolStarted(item.id, "file_change", {"changes": changes})
        case "webSearch":
            return ToolStarted(item.id, "web_search", {"query": item.query})
        case "mcpToolCall":
            return ToolStarted(item.id, item.tool, item.arguments, item.server)
        case "collabAgentToolCall":
            tool = re.sub("(?=[A-Z])", "_", item.tool).lower()
            return ToolStarted(item.id, tool, {"prompt": item.prompt})
    return None


def _output(item: Item) -> str:
    if item.result:
        return "\n".join(part.text for part in item.result.content if part.text)
    return item.error.message if item.error else item.aggregated_output or ""
