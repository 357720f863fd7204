"""What observer.cjs is sent: the prompt, messages for the running turn, and the order to abort."""

import json

from aicli_core.api import EndInput, Event, UserMessage, Write
from aicli_plugin_opencode.state import State


def send_message(message: UserMessage, state: State) -> list[Event]:
    if not message.is_prompt:
        state["steered"] = True
    kind = "prompt" if message.is_prompt else "message"
    return [Write(json.dumps({"type": kind, "id": message.id, "text": message.text}))]


def interrupt_turn(state: State) -> list[Event]:
    return [Write(json.dumps({"type": "abort"})), EndInput()]
