"""What is written to `codex app-server`: the thread's opening, each message, and the end of input.

Every message is a `turn/start`. That joins the turn which is running, or else starts another, so
it cannot come too late, as `turn/steer` can. A request's id is its method, or its message's id.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from aicli_core.api import EndInput, Event, Failure, ModelUsed, Notice, Outcome, UserMessage, Write
from aicli_plugin_codex import api_key, rollout, turns
from aicli_plugin_codex.failures import explain
from aicli_plugin_codex.records import Line, Result
from aicli_plugin_codex.state import State

# Most of these repeat what another line gives whole.
_UNWANTED = (
    *("item/agentMessage/delta", "item/plan/delta", "item/commandExecution/outputDelta"),
    *("item/fileChange/outputDelta", "item/fileChange/patchUpdated", "turn/diff/updated"),
    *("item/reasoning/textDelta", "item/reasoning/summaryTextDelta"),
    *("item/reasoning/summaryPartAdded", "thread/started", "thread/status/changed"),
    *("thread/readState/changed", "remoteControl/status/changed"),
)


def request(method: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"id": method, "method": method, "params": params}


def handshake(first: dict[str, Any]) -> str:
    """The lines that need not wait for an answer."""
    # Permission profiles are among the experimental fields.
    capabilities = {"experimentalApi": True, "optOutNotificationMethods": _UNWANTED}
    client = {"clientInfo": {"name": "ai-cli", "version": "1"}, "capabilities": capabilities}
    lines = request("initialize", client), {"method": "initialized"}, first
    return msgspec.json.Encoder().encode_lines(lines).decode()


def send_message(message: UserMessage, state: State) -> list[Event] | None:
    if "thread" not in state:
        return None
    if not message.is_prompt:
        state.setdefault("unread", {})[message.id] = None
    images = ({"type": "localImage", "path": image.path} for image in message.attachments)
    params = {
        "threadId": state["thread"],
        "clientUserMessageId": message.id,
        "input": [*images, {"type": "text", "text": message.text}],
        "outputSchema": state.get("schema"),
    }
    return [_write(request("turn/start", params) | {"id": message.id})]


def interrupt_turn(state: State) -> Iterator[Event]:
    state["unread"] = {}  # Codex drops them
    if turn := turns.current(state):
        yield _write(request("turn/interrupt", {"threadId": state["thread"], "turnId": turn}))
    else:
        yield EndInput()


def decline(line: Line) -> Iterator[Event]:
    """Codex would wait without end for an approval or an answer. It takes an error as a no."""
    error = {"code": -32601, "message": "This job is unattended, so nobody can answer."}
    yield _write({"id": line.id, "error": error})
    yield Notice(f"Codex asked for what only a user can give, and was refused ({line.method}).")


def read_response(line: Line, state: State) -> Iterator[Event]:
    result = line.result or Result()
    if isinstance(line.id, str) and line.id in state.get("unread", ()):
        if result.turn and result.turn.id != state.get("last_turn"):
            state["unread"][line.id] = result.turn.id
        else:  # it is left for the next process
            del state["unread"][line.id]
            yield from turns.end_if_done(state)
    elif line.error:
        yield from give_up(explain(line.error.message), state)
    elif result.thread:
        if result.model:
            yield ModelUsed(result.model)
        yield from _thread_opened(result.thread.id, result, state)
    elif line.id != "initialize" and state.get("setup"):
        if api_key.would_be_saved(result):
            yield from give_up(api_key.CANNOT_USE, state)
        else:
            yield _write(state["setup"].pop(0))


def _thread_opened(thread: str, result: Result, state: State) -> Iterator[Event]:
    active = result.active_permission_profile
    if state.get("profile") and state["profile"] != (active and active.id):
        reason = (
            "Codex did not take the permission profile that holds this job to its access. Update "
            "Codex, and check that your organisation's requirements for it allow other profiles."
        )
        yield from give_up(Failure("agent", reason), state)
        return
    state["thread"] = thread
    rollout.skip_earlier_turns(state)
    if text := state.pop("instructions", None):
        content = [{"type": "input_text", "text": text}]
        items = [{"type": "message", "role": "developer", "content": content}]
        yield _write(request("thread/inject_items", {"threadId": thread, "items": items}))


def give_up(failure: Failure, state: State) -> Iterator[Event]:
    state["ended"] = True
    yield Outcome(failure)
    yield EndInput()


def _write(message: dict[str, Any]) -> Write:
    return Write(msgspec.json.encode(message).decode())
