"""The client's side of the Agent Client Protocol: from lines read to events and lines to write."""

from collections.abc import Iterable, Iterator
from typing import Any

from aicli_core.api import Event, Notice, UserMessage, Write, json_line_reader
from aicli_plugin_acp import ending, extensions, opening, rpc, steering, updates
from aicli_plugin_acp.state import State

_read = json_line_reader(dict[str, Any])


def parse_output(line: str, state: State) -> Iterable[Event]:
    match message := _read(line) or {}:
        case {"method": str(method), "id": request}:
            return _answer(request, method, message.get("params"), state)
        case {"method": str(method), "params": dict(params)}:
            if state["session"] and params.get("sessionId", state["session"]) != state["session"]:
                return ()  # a sub-agent's, or a fork's parent's
            if method == "session/update":
                return updates.read(params.get("update"), state)
            return extensions.read(method, params, state)
        case {"id": request} if method := state["asked"].pop(str(request), ""):
            return _take_reply(method, message, state)
        case {"id": None, "error": error}:  # it could not read a request, and will never answer
            return ending.fail(ending.failure_of(error, state), state)
    return ()


def send_message(message: UserMessage, state: State) -> Iterable[Event] | None:
    if not message.is_prompt:
        return steering.take(message, state) if state["phase"] == "working" else None
    if state["phase"] != "ready":
        return None
    if message.attachments and not state["abilities"]["image"]:
        return ending.give_up("takes no images. Use another agent, or attach none.", state)
    state["phase"] = "working"
    prompt = [{"type": "text", "text": message.text}]
    prompt += [
        {"type": "image", "mimeType": image.media_type, "data": image.base64()}
        for image in message.attachments
    ]
    return [rpc.request(state, "session/prompt", sessionId=state["session"], prompt=prompt)]


def interrupt_turn(state: State) -> Iterable[Event]:
    state["phase"] = "cancelling"
    return [Write(rpc.line(method="session/cancel", params={"sessionId": state["session"]}))]


def _take_reply(method: str, reply: dict[str, Any], state: State) -> Iterable[Event]:
    if method == "session/close":
        return ()
    if state["phase"] == "opening":
        return opening.go_on(method, reply, state)
    if state["phase"] == "setting effort":
        return opening.on_effort_set(reply, state)
    if method == "session/prompt":
        return ending.end_turn(reply, state)
    if method == steering.INTERJECT:
        return steering.on_interjected(reply, state)
    return ()


def _answer(request: object, method: str, params: Any, state: State) -> Iterator[Event]:
    reply: dict[str, Any]
    if method == "session/request_permission":
        option = None if state["phase"] == "cancelling" else _allow_once(params)
        if option is None and state["phase"] != "cancelling":
            yield Notice("A tool call was denied, as it could not be allowed just once.")
        chosen = {"outcome": "selected", "optionId": option}
        reply = {"result": {"outcome": {"outcome": "cancelled"} if option is None else chosen}}
    elif method == steering.DRAIN:
        reply = {"result": {"messages": steering.drain(state)}}
    else:
        reply = {"error": {"code": rpc.NO_SUCH_METHOD, "message": "Method not found"}}
    yield Write(rpc.line(id=request, **reply))


def _allow_once(params: Any) -> Any:
    """A job has `full` access, or the sandbox confines it. "Always" would outlast the job."""
    options = rpc.objects(rpc.at(params, "options"))
    return next((it.get("optionId") for it in options if it.get("kind") == "allow_once"), None)
