"""Claude's control requests, which are answered without a model call."""

from typing import Any

from aicli_core.api import Probe, Refused
from aicli_plugin_claude.command import STREAM, WITHOUT_PARENT_SESSION

_QUIET = ("--strict-mcp-config", "--no-session-persistence", '--settings={"disableAllHooks":true}')


def ask(probe: Probe, subtype: str) -> dict[str, Any]:
    with probe.talk(*STREAM, *_QUIET, env=WITHOUT_PARENT_SESSION) as claude:
        claude.send({"type": "control_request", "request_id": "1", "request": {"subtype": subtype}})
        reply = claude.receive(type="control_response")["response"]
    if "error" in reply:
        raise Refused(f"Claude Code refused {subtype}: {reply['error']}. Try `claude update`.")
    return dict(reply.get("response") or {})
