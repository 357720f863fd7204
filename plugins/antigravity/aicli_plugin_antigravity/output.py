"""From agy's output to events: stream-json, or the bare answer of the text-only releases."""

import re
from collections.abc import Iterator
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
    text_line,
)

State = dict[str, Any]


class _Tool(Struct):
    name: str | None = None
    parameters: dict[str, Any] | None = None
    output: Any = None
    error: Any = None


class _Step(Struct):
    conversation_id: str | None = None
    step_index: int = 0
    state: str = ""
    step_type: str = ""
    text_delta: str | None = None
    tool_name: str | None = None
    tool_info: _Tool | None = None
    duration_seconds: float | None = None


class _Tokens(Struct):
    input_tokens: int | None = None  # without those read from the cache
    cache_read_tokens: int | None = None
    output_tokens: int | None = None  # with thinking


class _Result(Struct):
    status: str
    conversation_id: str | None = None
    response: str | None = None
    error: Any = None
    num_turns: int | None = None
    usage: _Tokens | None = None


class _Line(Struct):
    event: str
    conversation_id: str | None = None
    step_update: _Step | None = None
    result: _Result | None = None


_read_json = json_line_reader(_Line)

_STATUS = r"(?<![\w:./-]){}(?![\w/-]|\.\d)"  # not the line number in a crash's `main.go:429`
_KINDS: dict[ErrorKind, str] = {
    "rate_limit": _STATUS.format(429)
    + r"|RESOURCE_EXHAUSTED|(?i:quota (exceeded|exhausted|reached))",
    "auth": _STATUS.format(401)
    + r"|UNAUTHENTICATED|(?i:not (logged|signed) in|authentication (required|failed))",
}


def read_line(line: str, state: State) -> Iterator[Event]:
    parsed = None if state.get("text_only") else _read_json(line)
    if parsed is None:
        # Windows' terminal puts stderr here too.
        if failure := _hidden_failure(line, state):
            state["failed"] = True
            yield Outcome(failure, abort=True)
        elif state.get("text_only"):
            yield from text_line(line, state)
        return
    if parsed.step_update:
        yield from _read_step(parsed.step_update, state)
    elif parsed.result:
        yield from _read_result(parsed.result, state)
    elif parsed.event == "init":
        yield from _enter(parsed.conversation_id, state)


def read_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    yield from map(Notice, state.get("notices", ()))
    if state.get("failed"):
        return
    lines = stderr.splitlines()
    if failure := next(filter(None, (_hidden_failure(line, state) for line in lines)), None):
        yield Outcome(failure)
    elif exit_code and (kind := _kind_of(stderr)) != "agent":
        yield Outcome(Failure(kind, stderr.strip()[-2000:]))
    else:
        yield from (Notice(line) for line in lines if line.startswith("warning:"))
        if state.get("text_only") and state.get("resumed"):
            yield SessionStarted(state["resumed"])


def _hidden_failure(line: str, state: State) -> Failure | None:
    """agy only remarks on these, and then reports success."""
    if state.get("resumed") and line.startswith(f'warning: conversation "{state["resumed"]}" not'):
        return Failure("session_not_found", line.removeprefix("warning: ").strip())
    if line.startswith("[agy] print timeout after"):
        return Failure("timeout", f"{line.strip()}. Raise or unset ANTIGRAVITY_PRINT_TIMEOUT.")
    return None


def _kind_of(message: str) -> ErrorKind:
    return next((kind for kind, sign in _KINDS.items() if re.search(sign, message)), "agent")


def _enter(conversation: str | None, state: State) -> Iterator[Event]:
    if conversation and not state.get("conversation"):
        state["conversation"] = conversation
        yield SessionStarted(conversation)


def _read_step(step: _Step, state: State) -> Iterator[Event]:
    yield from _enter(step.conversation_id, state)
    if step.conversation_id and step.conversation_id != state["conversation"]:
        return  # a sub-agent's
    if step.step_type == "agent_response" and step.text_delta:
        yield Message(step.text_delta, continues=state.get("speaking") == step.step_index)
        state["speaking"] = step.step_index
    elif step.step_type == "tool":
        yield from _read_tool(step, state)


def _read_tool(step: _Step, state: State) -> Iterator[Event]:
    """Updates repeat, so the latest steps' phases are remembered."""
    phases: dict[str, str] = state.setdefault("tools", {})
    call = f"{state.get('conversation', '')}:{step.step_index}"
    tool = step.tool_info or _Tool()
    if call not in phases:
        if len(phases) >= 64:
            del phases[next(iter(phases))]
        phases[call] = "started"
        arguments = dict(tool.parameters or {})
        if "CommandLine" in arguments:
            arguments["command"] = arguments.pop("CommandLine")
        yield ToolStarted(call, step.tool_name or tool.name or "tool", arguments)
    if step.state in ("DONE", "ERROR") and phases[call] == "started":
        phases[call] = "ended"
        seconds = step.duration_seconds
        yield ToolEnded(
            call,
            "failed" if tool.error or step.state == "ERROR" else "success",
            _text(tool.error or tool.output),
            duration_ms=None if seconds is None else round(seconds * 1000),
        )


def _read_result(result: _Result, state: State) -> Iterator[Event]:
    yield from _enter(result.conversation_id, state)
    if result.usage and (usage := _own_usage(result.usage, result.num_turns or 1, state)):
        yield usage
    if result.num_turns is not None:
        yield Details({"num_turns": result.num_turns})
    if state.get("failed"):
        return
    failure = None
    if result.status != "SUCCESS":
        state["failed"] = True
        reason = _text(result.error) or f"agy ended with status {result.status}."
        failure = Failure(_kind_of(reason), reason)
    yield Outcome(failure, answer=result.response or None)


def _own_usage(tokens: _Tokens, turns: int, state: State) -> Usage | None:
    """agy counts over the whole conversation. Without the earlier figures, ours are unknown."""
    cached = tokens.cache_read_tokens
    given = None if tokens.input_tokens is None else tokens.input_tokens + (cached or 0)
    totals = [given, cached, tokens.output_tokens]
    spent = state.get("spent") if state.get("resumed") and turns > 1 else [0, 0, 0]
    if not spent or spent[0] is None:
        return None
    own = [
        None if total is None or total < (before or 0) else total - (before or 0)
        for total, before in zip(totals, spent, strict=True)
    ]
    return Usage(*own)


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("message", value)
    return "" if value is None else str(value)
