"""The conversation with `pi --mode rpc`: one prompt, the messages that steer it, and its end."""

import json
from collections.abc import Iterator
from hashlib import sha256

from aicli_core.api import (
    Delivered,
    EndInput,
    Event,
    Failure,
    Notice,
    Outcome,
    SessionStarted,
    ToolStarted,
    UserMessage,
    Write,
    one_line,
)
from aicli_plugin_pi import replies
from aicli_plugin_pi.state import State
from aicli_plugin_pi.wire import ChatMessage, Line, read_line

GET_STATE = json.dumps({"type": "get_state"})
_DIALOGS = ("select", "confirm", "input", "editor")
_NO_SESSION = Failure(
    "session_not_found", "Pi has no such session in this folder. `pi --resume` lists those it has."
)
_NOT_ASKED = Failure("agent", "An extension of Pi's took the prompt, and the model was not asked.")


def send_message(message: UserMessage, state: State) -> list[Event] | None:
    if not state.get("session" if message.is_prompt else "begun"):
        return None
    if message.is_prompt:
        images = [
            {"type": "image", "mimeType": each.media_type, "data": each.base64()}
            for each in message.attachments
        ]
        return [_write(type="prompt", message=message.text, images=images)]
    if state.get("sending"):  # one at a time, or Pi's answers would not show which text is whose
        return None
    state["sending"] = True
    # Unlike a second prompt, this starts no turn. If it comes too late, it stays undelivered.
    return [_write(type="steer", id=message.id, message=message.text)]


def interrupt_turn(state: State) -> list[Event]:
    return [_write(type="clear_queue"), _write(type="abort")]  # an abort alone runs the queue


def parse_output(line: str, state: State) -> Iterator[Event]:
    item = read_line(line)
    if item is None:
        return
    match item.type, item.message:
        case "response", _:
            yield from _response(item, state)
        case "message_end", ChatMessage(role="user") as message:
            yield from _user_message(message.text, state)
        case "message_end", ChatMessage(role="assistant") as message:
            yield from replies.reply(message, state)
        case "tool_execution_start", _:
            yield ToolStarted(item.tool_call_id, item.tool_name, item.args)
        case "tool_execution_end", _:
            yield from replies.tool_end(item, state)
        case "compaction_end", _:
            yield from replies.usage(item.result.usage, state)
            if item.error_message:
                yield Notice(f"pi: {one_line(item.error_message)}")
        case "queue_update", _ if item.steering:
            state["queued"] = _digest(item.steering[-1])
        case "auto_retry_start", _:
            yield from _retry(item, state)
        case "extension_ui_request", _ if item.method in _DIALOGS:
            yield _write(type="extension_ui_response", id=item.id, cancelled=True)
            yield Notice(f"An extension's question was dismissed: {one_line(item.title)}")
        case "extension_error", _:
            yield Notice(f"An extension of Pi's failed: {one_line(item.error)}")
        case "agent_settled", _:
            failure = replies.verdict(state)
            if not failure and state.get("last") == "call":
                yield Notice("The model gave no answer after its last tool call.")
            yield from _end(failure, state)


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    if exit_code and "No session found matching" in stderr:
        yield Outcome(_NO_SESSION)


def _response(item: Line, state: State) -> Iterator[Event]:
    if item.command == "steer":
        state["sending"] = False
    match item.command:
        case "get_state" if "session" in state:
            if not item.data.is_streaming:
                yield from _end(_NOT_ASKED, state)
        case "get_state" if state.get("resumed") and item.data.message_count == 0:
            yield from _end(_NO_SESSION, state)  # Pi would begin one with that id
        case "get_state" if item.data.session_id:
            state["session"] = item.data.session_id
        case "get_state" | "prompt" if not item.success:
            yield from _end(replies.failure(item.error), state)
        case "prompt" if item.data.disposition == "handled":
            yield Write(GET_STATE)  # the extension may have begun a turn of its own
        case "steer" if item.data.disposition == "queued":
            # Pi has just shown the text as it queued it, with any template expanded.
            state.setdefault("waiting", []).append([state.get("queued", ""), item.id])
        case "steer" if item.data.disposition == "handled":
            yield Delivered(item.id)
        case "abort":
            yield EndInput()


def _user_message(text: str, state: State) -> Iterator[Event]:
    """Extensions can add these too, so ours are known by their text."""
    if "begun" not in state and "session" in state:
        state["begun"] = True
        yield SessionStarted(state["session"])  # only now is it saved
    waiting = state.get("waiting", [])
    if found := next((each for each in waiting if each[0] == _digest(text)), None):
        waiting.remove(found)
        yield Delivered(found[1])


def _retry(item: Line, state: State) -> Iterator[Event]:
    failure = replies.failure(item.error_message)
    if state.get("has_fallback") and failure.kind == "rate_limit" and item.attempt > 1:
        state["ended"] = True
        yield Outcome(failure, abort=True)
    else:
        yield Notice(f"pi retried a request after: {one_line(item.error_message)}")


def _end(failure: Failure | None, state: State) -> Iterator[Event]:
    if "ended" not in state:
        state["ended"] = True
        yield Outcome(failure)
        yield EndInput()


def _write(**command: object) -> Write:
    return Write(json.dumps(command))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]
