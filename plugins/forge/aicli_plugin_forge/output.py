"""From Forge's text to events. Its exit code is 0 after most failures, so the text decides."""

import re
from collections.abc import Iterator
from typing import Any, Literal, TypedDict, cast

from aicli_core.api import (
    Event,
    Failure,
    Notice,
    Outcome,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    kind_of_error,
    one_line,
    plain,
    retry_time,
    text_line,
)

_TRACE = r"● \[[^\]]*\] "
_STATUS = r"(?:Invalid Status Code|Http Status): (\d{3})|\b(\d{3}) [A-Z][A-Za-z ]* Reason: "
_TOOL_TITLES = r"(Execute|Read|Search|Create|Overwrite|Replace|Remove|Undo|GET|Skill|MCP)\b"
_NO_LOGIN = r"Login again|not found for provider|No (active|default) provider"
# Forge makes eight retries, which take four minutes. The third comes after a few seconds.
_RETRIES_BEFORE_FALLBACK = 3


class State(TypedDict, total=False):
    """What the parser remembers between lines."""

    # From the command
    resumed: str | None
    has_fallback: bool
    # From the output
    session: str
    last: Literal["call", "message"]  # what the model did last
    line_breaks: int  # kept by `text_line`
    calls: int
    call: str  # the id of the one that is running
    error: str  # the latest
    retries: int  # errors in a row
    limit: str  # the line that told of a limit reached
    interrupted: bool  # by that limit, so the next "Finished" is no success
    finished: bool


def parse_output(line: str, state: State) -> Iterator[Event]:
    line = plain(line)
    if line.startswith("●") and (trace := re.match(f"{_TRACE}(.*)", line)):
        yield from _read_trace(trace[1].strip(), state)
    elif not state.get("finished"):
        if line.strip():
            state["last"], state["retries"] = "message", 0
        yield from text_line(line, cast("dict[str, Any]", state))


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    yield from _end_call(state)
    if failure := _failure(exit_code, stderr, state):
        yield Outcome(failure)
    elif state.get("finished") and state.get("last") == "call":
        yield Notice("The model gave no answer after its last tool call.")


def _read_trace(trace: str, state: State) -> Iterator[Event]:
    """Read a line in which Forge records one of its own steps. It is no part of the answer."""
    if trace.startswith("ERROR"):
        yield from _read_retry(trace.removeprefix("ERROR").lstrip(": "), state)
        return
    state["retries"] = 0
    if re.match(_TOOL_TITLES, trace) and not state.get("finished"):
        state["last"] = "call"
    if "session" not in state and (opening := re.fullmatch(r"(Initialize|Continue) (\S+)", trace)):
        # What came before is a banner.
        state.update({"session": opening[2], "line_breaks": 0})
        state.pop("last", None)
        if opening[1] == "Initialize" and state.get("resumed"):  # it starts afresh under that id
            reason = f"Forge has no conversation {state['resumed']}. Start a new session."
            yield Outcome(Failure("session_not_found", reason), abort=True)
        else:
            yield SessionStarted(opening[2])
    elif re.match(r"Maximum (request|tool failure limit) \(", trace):
        state["limit"], state["interrupted"] = trace, True
    elif trace == f"Finished {state.get('session')}":
        # It prints this after an interruption too, and may then carry on.
        state["finished"] = not state.pop("interrupted", False)
        yield from _end_call(state)
    elif call := re.fullmatch(r"Execute \[([^\]]*)\] ?(.*)", trace):
        yield from _end_call(state)
        state["calls"] = state.get("calls", 0) + 1
        state["call"] = f"forge_{state['calls']}"
        tool = call[1] if re.fullmatch(r"\S+", call[1]) else "shell"
        yield ToolStarted(state["call"], tool, {"command": call[2]})


def _read_retry(cause: str, state: State) -> Iterator[Event]:
    """An error on stdout is a request that Forge will make again, or else a crash."""
    state["error"], state["retries"] = cause, state.get("retries", 0) + 1
    failure = _explain(cause)
    persists = failure.kind == "rate_limit" and state["retries"] >= _RETRIES_BEFORE_FALLBACK
    if persists and state.get("has_fallback"):
        yield Outcome(failure, abort=True)
    else:
        yield Notice(f"Forge reported an error: {one_line(cause)}")


def _end_call(state: State) -> Iterator[Event]:
    if call := state.pop("call", None):
        yield ToolEnded(call, "unknown")


def _failure(exit_code: int, stderr: str, state: State) -> Failure | None:
    if state.get("finished"):
        return None if "last" in state else Failure("agent", "Forge ended without an answer.")
    _, *errors = re.split(f"{_TRACE}ERROR:? ", stderr)
    if errors:
        return _explain(errors[-1].strip())
    if limit := state.get("limit"):
        fix = "Resume the session, or raise that limit in Forge's settings."
        return Failure("limit", f"Forge stopped early: {limit}. {fix}")
    if state.get("retries"):
        return _explain(state["error"])
    if exit_code == 0:
        return Failure("agent", "Forge stopped before it had finished, perhaps to ask a question.")
    return None


def _explain(message: str) -> Failure:
    if re.search(_NO_LOGIN, message):
        return Failure("auth", message)
    status = re.search(_STATUS, message)
    kind = kind_of_error(message, int(status[1] or status[2]) if status else None)
    return Failure(kind, message, retry_time(message) if kind == "rate_limit" else None)
