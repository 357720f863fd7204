"""Gemini CLI's `stream-json` output, as events."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from aicli_core.api import (
    Details,
    ErrorKind,
    Event,
    Failure,
    Message,
    Notice,
    Outcome,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    json_line_reader,
    kind_of_http_status,
    one_line,
)
from aicli_plugin_gemini.storage import recorded_reply

State = dict[str, Any]

_NO_LOGIN = 41
# After an API error the exit code is the HTTP status, which POSIX cuts to one byte.
_HTTP_STATUSES = {
    code: status for status in (401, 402, 403, 429) for code in (status, status % 256)
}
_RETRY_PAUSE_SEC = 1
_SAMPLE_CHARS = 200
_OVERFLOW = (
    "It does that when a conversation outgrows the context window: "
    "shorten the prompt, or start a new session."
)


class _Error(Struct):
    type: str = ""
    message: str = ""


class _Init(Struct, tag="init"):
    session_id: str


class _Text(Struct, tag="message"):
    role: str
    content: str
    timestamp: str = ""


class _ToolUse(Struct, tag="tool_use"):
    tool_id: str
    tool_name: str
    parameters: Any = None


class _ToolResult(Struct, tag="tool_result"):
    tool_id: str
    status: str
    output: str = ""
    error: _Error | None = None


class _Problem(Struct, tag="error"):
    message: str
    severity: str = "error"


class _Result(Struct, tag="result"):
    status: str
    error: _Error | None = None
    stats: dict[str, Any] | None = None


_read = json_line_reader(_Init | _Text | _ToolUse | _ToolResult | _Problem | _Result)


def events_of_line(line: str, state: State) -> Iterator[Event]:
    match item := _read(line):
        case _Text(role="assistant") if item.content:
            yield _message(item, state)
        case _ToolUse():
            state.pop("reply", None)
            state["used_tools"] = True
            yield ToolStarted(item.tool_id, item.tool_name, item.parameters)
        case _ToolResult():
            state.pop("reply", None)
            yield from _tool_result(item, state)
        case _Init():
            state["session"] = item.session_id
            yield SessionStarted(item.session_id)
        case _Problem():
            # A loop ends the turn early, yet Gemini goes on to report success.
            if item.severity == "error" or item.message.startswith("Loop detected"):
                state["error"] = item.message
            else:
                yield Notice(f"gemini: {one_line(item.message)}")
        case _Result():
            yield from _result(item, state)


def events_of_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    """The kind of a failure shows only in the exit code, and failures at start-up only here."""
    if exit_code in _HTTP_STATUSES and "error" in state:
        yield Outcome(Failure(kind_of_http_status(_HTTP_STATUSES[exit_code]), state["error"]))
    elif exit_code == _NO_LOGIN:
        reason = one_line(stderr.strip()[-400:], 400)
        yield Outcome(Failure("auth", f"{reason} Run `gemini` to log in, or set GEMINI_API_KEY."))
    elif exit_code and (lost := re.search(r"Error (resuming|importing) session.*", stderr)):
        yield Outcome(Failure("session_not_found", lost[0]))


def _message(delta: _Text, state: State) -> Message:
    reply, text = state.get("reply"), delta.content
    if reply and not _starts_again(delta, reply):
        reply["latest"] = delta.timestamp
        reply["chars"] += len(text)
        reply["ending"] = text[-_SAMPLE_CHARS:]
        return Message(text, continues=True)
    state["reply"] = {
        "first": delta.timestamp,
        "latest": delta.timestamp,
        "chars": len(text),
        "opening": text[:_SAMPLE_CHARS],
        "ending": text[-_SAMPLE_CHARS:],
    }
    return Message(text)


def _starts_again(delta: _Text, reply: State) -> bool:
    """When a stream breaks, Gemini pauses, asks again and prints the new try with no marker."""
    if not delta.content.startswith(reply["opening"]):
        return False
    from datetime import datetime

    try:
        pause = datetime.fromisoformat(delta.timestamp) - datetime.fromisoformat(reply["latest"])
    except ValueError:
        return False
    return pause.total_seconds() >= _RETRY_PAUSE_SEC


def _corrected_answer(state: State) -> str | None:
    """A new try in other words cannot be told from the stream, but only it is in the session."""
    reply = state.get("reply")
    if reply and "session" in state and reply["first"] != reply["latest"]:
        with suppress(OSError):
            text = recorded_reply(state["session"], since=reply["first"])
            if text and len(text) != reply["chars"] and text.endswith(reply["ending"].strip()):
                return text
    return None


def _tool_result(result: _ToolResult, state: State) -> Iterator[Event]:
    error = result.error or _Error()
    output = result.output or error.message
    yield ToolEnded(result.tool_id, "success" if result.status == "success" else "failed", output)
    withheld = error.type == "tool_not_registered" and state.get("restricted")
    if withheld or error.type == "policy_violation" or "not in workspace" in error.message:
        tool = result.tool_id.partition("__")[0]
        reason = "not available at this access level" if withheld else one_line(error.message)
        yield Notice(f"gemini was denied {tool}: {reason}")


def _result(result: _Result, state: State) -> Iterator[Event]:
    if stats := result.stats:
        yield Details({"stats": stats})
    match stats:
        case {"total_tokens": int(total), "input_tokens": int(sent), "cached": int(cached)} if (
            total
        ):
            yield Usage(sent, cached, total - sent)  # its own `output_tokens` leaves thinking out
    if result.error and result.error.message:
        state["error"] = result.error.message
    elif result.status == "success" and "reply" not in state:
        if "used_tools" in state:
            yield Notice(f"gemini ended with no answer after its last tool call. {_OVERFLOW}")
        else:
            state.setdefault("error", f"Gemini ended without a word. {_OVERFLOW}")
    if result.status == "success" and "error" not in state:
        yield Outcome(answer=_corrected_answer(state))
    else:
        message = state.setdefault("error", "Gemini reported an error, and gave no reason.")
        yield Outcome(Failure(_kind_of(message), message))


def _kind_of(message: str) -> ErrorKind:
    """For failures with no telling status: a wrong key is a 400."""
    if re.search(r"API key (not valid|expired)|API_KEY_INVALID", message):
        return "auth"
    exhausted = re.search(r"RESOURCE_EXHAUSTED|exhausted your|exceeded your current quota", message)
    return "rate_limit" if exhausted else "agent"
