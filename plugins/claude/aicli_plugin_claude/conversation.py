"""What is written to Claude's stdin, and when that is closed.

Claude takes a message at its next step, or as a turn of its own if there is no next step. Once its
input is closed it finishes what it has and exits, so that is put off while it may do more work.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from aicli_core.api import Attachment, Delivered, EndInput, Event, UserMessage, Write
from aicli_plugin_claude import background
from aicli_plugin_claude.records import ControlRequest, Lifecycle
from aicli_plugin_claude.state import State


def send_message(message: UserMessage, state: State) -> list[Event] | None:
    if not message.is_prompt:
        if not state.get("tracks_messages"):  # without that, its delivery would never show
            return None
        state.setdefault("unread", []).append(message.id)
    text = message.text
    if state.get("restricted") and text.startswith("/"):
        text = f" {text}"  # its own commands ignore the mode: /config writes your settings
    blocks = [*map(_block, message.attachments), {"type": "text", "text": text}]
    body = {"role": "user", "content": blocks if message.attachments else text}
    return [_write(type="user", uuid=message.id, message=body)]


def interrupt_turn(state: State) -> Iterator[Event]:
    # By default, the messages that it has not read would start another turn at once.
    request = {"subtype": "interrupt", "cancel_queued": True}
    yield _write(type="control_request", request_id="interrupt", request=request)
    yield EndInput()


def track(record: Lifecycle, state: State) -> Iterator[Event]:
    state["tracks_messages"] = True
    unread = state.get("unread", [])
    if record.command_uuid in unread and record.state != "queued":
        unread.remove(record.command_uuid)
        if record.state in ("started", "completed"):
            yield Delivered(record.command_uuid)
        else:
            yield from end_if_done(state)


def decline(record: ControlRequest) -> Iterator[Event]:
    """Claude would wait without end for a permission, or for a form that an MCP server asks for."""
    reason = "This job is unattended, so nobody can answer."
    response = {"subtype": "error", "request_id": record.request_id, "error": reason}
    yield _write(type="control_response", response=response)


def end_if_done(state: State) -> Iterator[Event]:
    more = state.get("busy") or state.get("unread") or background.will_wake(state)
    if state.get("succeeded") and not more:
        yield EndInput()


def _block(attachment: Attachment) -> dict[str, Any]:
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64()}
    if attachment.media_type.startswith("image/"):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": attachment.name}


def _write(**fields: object) -> Write:
    return Write(msgspec.json.encode(fields).decode())
