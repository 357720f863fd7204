"""JSON-RPC, one message a line."""

from typing import Any

import msgspec

from aicli_core.api import Write
from aicli_plugin_acp.state import State

VERSION = 1
AUTH_REQUIRED, NOT_FOUND, NO_SUCH_METHOD = -32000, -32002, -32601

_COPILOT_EVENTS = (
    *("assistant.usage", "model.call_failure"),
    *("session.info", "session.warning", "session.error"),
)
# With no `fs` or `terminal` capability, agents use their own tools.
INITIALIZE = {
    "protocolVersion": VERSION,
    "clientInfo": {"name": "ai-cli", "version": "1"},
    "clientCapabilities": {"_meta": {"github.com/copilot": {"events": _COPILOT_EVENTS}}},
}


def line(**message: Any) -> str:
    return msgspec.json.encode({"jsonrpc": "2.0", **message}).decode()


def request(state: State, method: str, **params: Any) -> Write:
    """Its answer is known by the method, which waits in `state`."""
    state["last_id"] += 1
    state["asked"][str(state["last_id"])] = method
    return Write(line(id=state["last_id"], method=method, params=params))


def at(value: Any, *keys: str) -> Any:
    """What lies under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
