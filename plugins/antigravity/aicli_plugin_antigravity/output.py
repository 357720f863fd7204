"""From agy's output to events: stream-json, or the bare answer of the text-only releases."""

import re
from collections.abc import Iterator
from typing import Any, cast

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
    kind_of_error,
    one_line,
    retry_time,
    text_line,
)
from aicli_plugin_antigravity.state import State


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


class _Denial(Struct):
    action: str = "unknown"


class _Result(Struct):
    status: str
    conversation_id: str | None = None
    response: str | None = None
    error: Any = None
    finished_reason: str | None = None  # given when a turn ends early
    denied_actions: tuple[_Denial, ...] = ()
    num_turns: int | None = None
    usage: _Tokens | None = None


class _Line(Struct):
    event: str
    conversation_id: str | None = None
    step_update: _Step | None = None
    result: _Result | None = None


_read_json = json_line_reader(_Line)

# An HTTP status, but not the line number in a crash's `main.go:429`.
_STATUS = r"(?<![\w:./-])(401|429|503|529)(?![\w/-]|\.\d)"
# agy's own wording. It passes on its provider's too, which `kind_of_error` knows.
_NO_CREDIT = "credits balance is too low"
_TIMEOUT_FIX = "Raise or unset ANTIGRAVITY_PRINT_TIMEOUT."


def parse_output(line: str, state: State) -> Iterator[Event]:
    parsed = None if state.get("text_only") else _read_json(line)
    if parsed is None:
        # A terminal puts stderr here too.
        if remarks := _read_remark(line, state):
            yield from remarks
        elif state.get("text_only"):
            yield from text_line(line, cast("dict[str, Any]", state))
    elif parsed.step_update:
        yield from _read_step(parsed.step_update, state)
    elif parsed.result:
        yield from _read_result(parsed.result, state)
    elif parsed.event == "init":
        yield from _enter(parsed.conversation_id, state)


def parse_stderr(line: str, state: State) -> list[Event]:
    if remarks := _read_remark(line, state):
        return remarks
    return [Notice(line.strip())] if line.startswith("warning:") else []


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    yield from map(Notice, state.get("notices", ()))
    if state.get("failed") not in (None, "agent"):
        return
    # Where the result gives no telling reason, stderr may have the provider's status.
    failure = _explain(stderr.strip()[-2000:])
    if (exit_code or state.get("failed")) and failure.kind != "agent":
        yield Outcome(failure)
    elif state.get("text_only") and (resumed := state.get("resumed")):
        yield SessionStarted(resumed)


def _read_remark(line: str, state: State) -> list[Event]:
    """Read a line about trouble that agy only mentions, before it goes on to report success."""
    line = line.strip()
    if state.get("resumed") and line.startswith(f'warning: conversation "{state["resumed"]}" not'):
        failure = Failure("session_not_found", line.removeprefix("warning: "))
    elif line.startswith("[agy] print timeout after"):
        failure = Failure("timeout", f"{line}. {_TIMEOUT_FIX}")
    elif tasks := re.fullmatch(r"(?:\[agy\] )?terminating (\d+) background task.* on exit", line):
        return [Notice(f"agy ended its turn and stopped {tasks[1]} unfinished background task(s).")]
    else:
        return []
    state["failed"] = failure.kind
    # After a timeout agy ends by itself, with the partial answer and the usage.
    return [Outcome(failure, abort=failure.kind == "session_not_found")]


def _explain(message: str) -> Failure:
    status = re.search(_STATUS, message)
    kind = kind_of_error(message, int(status[0]) if status else None)
    if _NO_CREDIT in message:
        kind = "rate_limit"
    return Failure(kind, message, retry_time(message) if kind == "rate_limit" else None)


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
        if step.text_delta.strip():
            state["last"] = "message"
    elif step.step_type in ("tool", "subagent"):  # a delegation starts as one and ends as the other
        yield from _read_tool(step, state)


def _read_tool(step: _Step, state: State) -> Iterator[Event]:
    """Updates repeat, so the latest steps' phases are remembered."""
    phases = state.setdefault("tools", {})
    call = f"{state.get('conversation', '')}:{step.step_index}"
    tool = step.tool_info or _Tool()
    if call not in phases:
        if len(phases) >= 64:
            del phases[next(iter(phases))]
        phases[call] = "started"
        state["last"] = "call"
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
    for denial in result.denied_actions:
        yield Notice(f"agy denied an action: {one_line(denial.action)}")
    if state.get("failed"):
        return
    answer = result.response if (result.response or "").strip() else None
    if failure := _failure(result, answer, state):
        state["failed"] = failure.kind
    elif result.finished_reason:
        yield Notice(f"agy's answer may be incomplete: it ended with {result.finished_reason!r}.")
    elif not answer and state["last"] == "call":
        yield Notice("The model gave no answer after its last tool call.")
    yield Outcome(failure, answer=answer)


def _failure(result: _Result, answer: str | None, state: State) -> Failure | None:
    if result.finished_reason == "print_timeout":  # its status varies by release
        return Failure("timeout", f"agy reached its own deadline. {_TIMEOUT_FIX}")
    if result.status != "SUCCESS":
        return _explain(_text(result.error) or f"agy ended with status {result.status}.")
    if not answer and result.denied_actions:
        return Failure("agent", "agy ended without an answer, because an action was denied.")
    if not answer and "last" not in state:
        return Failure("agent", "agy ended without an answer.")
    return None


def _own_usage(tokens: _Tokens, turns: int, state: State) -> Usage | None:
    """This run's usage. agy counts the whole conversation, so earlier figures are subtracted."""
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
