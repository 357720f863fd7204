"""`session/update`: what the model says, and its tool calls."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from aicli_core.api import Event, Message, ToolEnded, ToolStarted
from aicli_plugin_acp import extensions, usage
from aicli_plugin_acp.rpc import at, objects
from aicli_plugin_acp.state import State

_ENDS: dict[object, Literal["success", "failed"]] = {"completed": "success", "failed": "failed"}
_MAX_OPEN_TOOLS = 100
_SHELL_FOOTER = re.compile(r"<shellId: \w+ completed with exit code \d+>\Z")


def read(update: Any, state: State) -> Iterable[Event]:
    match update:
        case {"sessionUpdate": "usage_update"}:
            return usage.of_session(update, state)
        case _ if state["phase"] not in ("working", "cancelling"):
            return ()  # a session that is loaded replays its history
        case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
            return _on_text(text, update, state) if text else extensions.read_meta(update, state)
        case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(call)}:
            return _on_tool(call, update, state)
    return ()


def _on_text(text: str, update: dict[str, Any], state: State) -> Iterable[Event]:
    if text == state["echo"] or at(update, "_meta", "parentToolCallId"):
        state["echo"] = ""
        return ()
    message = str(update.get("messageId") or "")
    continues = state["message"] == message
    if text.strip():
        state["said"] = "text"
    elif not continues:
        return ()  # it must not replace the answer
    state["message"] = message
    return [Message(text, continues)]


def _on_tool(call: str, update: dict[str, Any], state: State) -> Iterator[Event]:
    """A call may be announced before its input is known, and is then shown later."""
    tools = state["tools"]
    if call not in tools:
        if update["sessionUpdate"] != "tool_call":
            return
        if len(tools) >= _MAX_OPEN_TOOLS:
            del tools[next(iter(tools))]
        tools[call] = {"name": _name(update), "is_shown": False}
        state["said"], state["message"] = "tool", None
    tool, status = tools[call], str(update.get("status"))
    if not tool["is_shown"] and (update.get("rawInput") or status in ("in_progress", *_ENDS)):
        tool["is_shown"] = True
        yield ToolStarted(call, tool["name"], update.get("rawInput"))
    if status in _ENDS:
        del tools[call]
        raw = update.get("rawOutput")
        yield ToolEnded(call, _ENDS[status], _output(update, raw), _exit_code(raw))


def _name(update: dict[str, Any]) -> str:
    """ACP has only a kind and a title, so the agents add the tool's name."""
    meta, kind = update.get("_meta"), update.get("kind")
    name = at(meta, "toolName") or at(meta, "tool_name") or at(meta, "x.ai/tool", "name")
    return str(name or (kind != "other" and kind) or update.get("title") or "tool")


def _output(update: dict[str, Any], raw: Any) -> str:
    for bare in (at(raw, "output"), raw):
        if bare and isinstance(bare, str):
            return bare
    texts = (at(part, "content", "text") for part in objects(update.get("content")))
    return _SHELL_FOOTER.sub("", "\n".join(text for text in texts if isinstance(text, str)))


def _exit_code(raw: Any) -> int | None:
    places = (raw, *objects(at(raw, "contents")))
    codes = (at(place, key) for place in places for key in ("exitCode", "exit_code"))
    return next((code for code in codes if type(code) is int), None)
