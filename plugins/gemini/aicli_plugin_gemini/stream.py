"""Gemini CLI's `stream-json` output, its stderr and its exit, as events."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

from msgspec import Struct

from aicli_core.api import (
    Details,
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
    one_line,
)
from aicli_plugin_gemini import failures, telemetry, tokens
from aicli_plugin_gemini.state import Reply, State
from aicli_plugin_gemini.storage import recorded_reply

_NO_LOGIN = 41
# After an API error the exit code is the HTTP status, which POSIX cuts to one byte.
_HTTP_STATUSES = {
    code: status for status in (401, 402, 403, 429, 503, 529) for code in (status, status % 256)
}
_RETRY_PAUSE_SEC = 1
_SAMPLE_CHARS = 200


class _Error(Struct):
    type: str = ""
    message: str = ""


class _Init(Struct, tag="init"):
    session_id: str
    timestamp: str = ""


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
    message: str = "Gemini reported an error, and gave no reason."
    severity: str = "error"


class _Result(Struct, tag="result"):
    status: str
    error: _Error | None = None
    stats: dict[str, Any] | None = None


_read = json_line_reader(_Init | _Text | _ToolUse | _ToolResult | _Problem | _Result)


def parse_output(line: str, state: State) -> Iterator[Event]:
    match item := _read(line):
        case _Text(role="assistant") if item.content:
            if "reply" not in state:
                yield from tokens.so_far(state)
            if item.content.strip():
                state["last"] = "message"
            yield _message(item, state)
        case _ToolUse():
            state.pop("reply", None)
            state["last"] = "call"
            yield ToolStarted(item.tool_id, item.tool_name, item.parameters)
            yield from _background_command(item)
            yield from tokens.so_far(state)
        case _ToolResult():
            state.pop("reply", None)
            yield from _tool_result(item, state)
            yield from tokens.so_far(state)
        case _Init():
            state["session"] = item.session_id
            if since := item.timestamp:
                state["counted"] = {"since": since, "offsets": {}, "ids": [], "tokens": [0, 0, 0]}
            yield SessionStarted(item.session_id)
        case _Problem():
            # A loop ends the turn early, yet Gemini goes on to report success.
            if item.severity == "error" or item.message.startswith("Loop detected"):
                state["error"] = item.message
            else:
                yield Notice(f"gemini: {one_line(item.message)}")
        case _Result():
            yield from tokens.so_far(state)  # for the model's name
            yield from _result(item, state)


def parse_stderr(line: str, state: State) -> Iterator[Event]:
    if failure := failures.of_retry(line, state.get("has_fallback", False)):
        # Once stopped, it prints no totals.
        yield from tokens.so_far(state)
        usage = _recorded_turn(state).usage  # it lags by a second, but has calls for other ends too
        if (usage.input_tokens or 0) > (state["counted"]["tokens"][0] if "counted" in state else 0):
            yield usage
        yield Outcome(failure, abort=True)


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    """What the stream lacks: a failure's status, failures at start-up, and its telemetry."""
    turn = _recorded_turn(state)
    yield from _unreported_facts(turn, state.get("model"))
    seems_done = exit_code == 0 and "error" not in state
    if exit_code in _HTTP_STATUSES and "error" in state:
        yield Outcome(failures.of_error(state["error"], _HTTP_STATUSES[exit_code]))
    elif exit_code == _NO_LOGIN:
        reason = one_line(stderr.strip()[-400:], 400)
        yield Outcome(Failure("auth", f"{reason} Run `gemini` to log in, or set GEMINI_API_KEY."))
    elif exit_code and (lost := re.search(r"Error (resuming|importing) session.*", stderr)):
        yield Outcome(Failure("session_not_found", lost[0]))
    elif seems_done and turn.awaits_model and "reply" not in state:
        yield Outcome(Failure("limit", f"Gemini ended after a tool call. {failures.OVERFLOW}"))
    elif seems_done and turn.finish_reason != "stop":
        reason = f"Gemini ended before its answer was done (finish reason {turn.finish_reason!r})."
        yield Outcome(Failure("agent", reason))


def _recorded_turn(state: State) -> telemetry.Turn:
    return telemetry.read(state["telemetry"]) if "telemetry" in state else telemetry.Turn()


def _unreported_facts(turn: telemetry.Turn, requested: str | None) -> Iterator[Event]:
    # Names such as "auto" and "pro" leave the first choice to Gemini.
    named = [requested] if requested and requested.startswith("gemini-") else []
    models = [model.removesuffix("-customtools") for model in (*named, *turn.models)]
    for before, after in pairwise(models):
        if before != after:
            yield Notice(f"gemini switched from {before} to {after}.")
    for name, reason in turn.unfinished_subagents:
        yield Notice(f"gemini's sub-agent {name} did not finish: it ended with {reason}")


def _background_command(call: _ToolUse) -> Iterator[Event]:
    match call.parameters:
        case {"is_background": True, "command": str(command)}:
            yield Notice(
                f"gemini ran `{one_line(command)}` in the background. It does not wait for such "
                "a command, and stops it at the end of the turn."
            )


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


def _starts_again(delta: _Text, reply: Reply) -> bool:
    """When a stream breaks, Gemini pauses, asks again and prints the new try with no marker."""
    if not delta.content.startswith(reply["opening"]):
        return False
    try:
        pause = datetime.fromisoformat(delta.timestamp) - datetime.fromisoformat(reply["latest"])
    except ValueError:
        return False
    return pause.total_seconds() >= _RETRY_PAUSE_SEC


def _corrected_answer(state: State) -> str | None:
    """The answer in the session's file, if it differs from the stream's.

    A new try in other words looks like more of the same reply. The file has only the last try.
    """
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


def _usage(stats: dict[str, Any]) -> Iterator[Event]:
    counts = {name: count for name, count in stats.items() if isinstance(count, int)}
    sent, total = counts.get("input_tokens"), counts.get("total_tokens")
    # Its own `output_tokens` leaves thinking out.
    output = total - sent if total and sent is not None else counts.get("output_tokens")
    if sent or output:
        yield Usage(sent, counts.get("cached"), output)


def _result(result: _Result, state: State) -> Iterator[Event]:
    if stats := result.stats:
        yield Details({"stats": stats})
        yield from _usage(stats)
    if result.error and result.error.message:
        state["error"] = result.error.message
    elif result.status == "success" and "last" not in state:
        state.setdefault("error", f"Gemini ended without a word. {failures.OVERFLOW}")
    elif result.status == "success" and state["last"] == "call":
        yield Notice("The model gave no answer after its last tool call.")
    if result.status == "success" and "error" not in state:
        yield Outcome(answer=_corrected_answer(state))
    else:
        message = state.setdefault("error", _Problem().message)
        yield Outcome(failures.of_error(message))
