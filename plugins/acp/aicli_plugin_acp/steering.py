"""Messages in the middle of a turn. ACP has no way of its own, and a second prompt may cancel.

With `drain`, the agent asks for them after each round of tools. With `interject`, it is told.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from aicli_core.api import Delivered, Event, UserMessage
from aicli_plugin_acp import ending, rpc
from aicli_plugin_acp.state import State

DRAIN, INTERJECT = "craft/drainMidTurnQueue", "_x.ai/interject"


def take(message: UserMessage, state: State) -> Iterable[Event] | None:
    if state["steering"] == "drain":
        state["steers"][message.id] = {"text": message.text}
        return []
    if not state["has_started"] and state["said"] == "nothing":
        return None  # Grok would make it a turn of its own, ahead of the prompt
    request = rpc.request(state, INTERJECT, sessionId=state["session"], text=message.text)
    state["steers"][message.id] = {"request": state["last_id"]}
    return [request]


def drain(state: State) -> list[str]:
    if state["phase"] != "working":
        return []
    waiting = [steer for steer in state["steers"].values() if "text" in steer]
    for steer in waiting:
        steer["answered"] = time.time()
    return [steer.pop("text") for steer in waiting]


def on_call_started(started_ms: object, state: State) -> Iterator[Event]:
    """Qwen waits two seconds for an answer. One that is later goes to a later model call."""
    for message, steer in list(state["steers"].items()):
        if isinstance(started_ms, int) and started_ms + 1 >= steer.get("answered", 1e99) * 1000:
            yield _delivered(message, state)


def on_interjected(reply: dict[str, Any], state: State) -> Iterator[Event]:
    for message, steer in list(state["steers"].items()):
        if steer.get("request") != reply["id"]:
            continue
        if "error" in reply:  # it becomes the next turn
            del state["steers"][message]
            if state["phase"] == "working" and "session/prompt" not in state["asked"].values():
                yield from ending.judge("end_turn", state)
        else:  # a model call that is already under way does not have it
            steer["calls"] = 0
            steer["needs"] = 1 if state["tools"] else 2


def on_call_ended(state: State) -> Iterator[Event]:
    for message, steer in list(state["steers"].items()):
        if "calls" in steer:
            steer["calls"] += 1
            if steer["calls"] >= steer["needs"]:
                yield _delivered(message, state)


def on_turn_ended(reason: object, state: State) -> Iterator[Event]:
    """Grok looks for messages after every model call, so none that came before one is left."""
    for message, steer in list(state["steers"].items()):
        if steer.get("calls") and reason == "end_turn":
            yield _delivered(message, state)
    if state["phase"] != "ended" and "session/prompt" not in state["asked"].values():
        yield from ending.judge(reason, state)  # a turn that a late message began


def _delivered(message: str, state: State) -> Event:
    del state["steers"][message]
    return Delivered(message)
