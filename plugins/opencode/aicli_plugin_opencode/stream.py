"""The output of `opencode run --format json`, as events. It has no first or last line."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field, to_builtins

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
    kind_of_http_status,
    one_line,
)

State = dict[str, Any]

_MAX_UNFINISHED_REPLIES = 3


class _Span(Struct):
    start: int
    end: int


class _Metadata(Struct):
    exit: Any = None


class _Call(Struct):
    status: str
    input: Any = None
    output: str = ""
    error: str = ""
    metadata: _Metadata | None = None
    time: _Span | None = None


class _Cache(Struct):
    read: int = 0
    write: int = 0


class _Tokens(Struct, omit_defaults=True):
    input: int
    output: int
    reasoning: int | None = None
    total: int | None = None
    cache: _Cache | None = None


class _Part(Struct):
    id: str = ""
    text: str = ""
    synthetic: bool = False
    tool: str = ""
    call_id: str = field(default="", name="callID")
    state: _Call | None = None
    reason: str = ""
    tokens: _Tokens | None = None
    cost: float | None = None


class _ErrorData(Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None


class _Error(Struct):
    name: str = "Error"
    data: _ErrorData = field(default_factory=_ErrorData)


class _Line(Struct):
    type: str
    session_id: str = field(default="", name="sessionID")
    part: _Part = field(default_factory=_Part)
    error: _Error | None = None


_read = json_line_reader(_Line)


def events_of_line(line: str, state: State) -> Iterator[Event]:
    item = _read(line)
    if item is None:
        return
    if item.session_id and "session" not in state:
        state["session"] = item.session_id
        yield SessionStarted(item.session_id)
    part = item.part
    if item.type == "step_start":
        state["spoke"] = state["acted"] = False
    elif item.type == "text" and part.synthetic:
        # It tells itself to go on after compacting: the "stop" before was only the summary's.
        yield ToolStarted(part.id, "compaction")
        yield ToolEnded(part.id, "success")
    elif item.type == "text" and part.text:
        yield Message(part.text, continues=state.get("spoke", False))
        state["spoke"] = True
    elif item.type == "tool_use" and part.state:
        state["acted"] = True
        yield from _tool_call(part, part.state, state)
    elif item.type == "step_finish":
        yield from _usage(part, state)
        yield from _step_end(part.reason, state)
    elif item.error:
        yield from _error(item.error, state)


def events_of_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    if exit_code and "session" not in state and "Session not found" in stderr:
        reason = "OpenCode has no such session. `opencode session list` shows those that it has."
        yield Outcome(Failure("session_not_found", reason))
    elif exit_code == 0 and state.get("reason", "stop") != "stop" and "failed" not in state:
        reason = f"OpenCode ended before its answer was done (finish reason {state['reason']!r})."
        yield Outcome(Failure("agent", reason))


def _tool_call(part: _Part, call: _Call, state: State) -> Iterator[Event]:
    exit_code = call.metadata.exit if call.metadata else None
    exit_code = exit_code if isinstance(exit_code, int) else None
    yield ToolEnded(
        part.call_id,
        "success" if call.status == "completed" and not exit_code else "failed",
        call.output or call.error,
        exit_code,
        part.tool,
        call.input,
        duration_ms=call.time.end - call.time.start if call.time else None,
    )
    if state.get("restricted") and call.error.startswith("Model tried to call unavailable tool"):
        yield Notice(f"opencode was denied {part.tool}: not available at this access level")
    elif call.error.startswith(("The user has specified a rule", "The user rejected permission")):
        yield Notice(f"opencode was denied {part.tool}: a permission rule forbids the call")


def _usage(part: _Part, state: State) -> Iterator[Event]:
    tokens = part.tokens
    if tokens is None:
        return
    yield Details({"tokens": to_builtins(tokens), "cost": part.cost})
    cache = tokens.cache or _Cache()
    sent = tokens.input + cache.read + cache.write
    step = [sent, cache.read, tokens.output + (tokens.reasoning or 0), part.cost or 0]
    totals = state["usage"] = [
        a + b for a, b in zip(step, state.get("usage", [0] * 4), strict=True)
    ]
    # OpenCode writes 0 for what the provider did not count, and for a model with no known price.
    if any(totals):
        yield Usage(totals[0], totals[1], totals[2], round(totals[3], 8) or None)


def _step_end(reason: str, state: State) -> Iterator[Event]:
    state["reason"] = reason
    if "failed" in state:
        return
    if state.get("acted"):  # after a tool call it goes on, whatever the reason
        state["unfinished"] = 0
    elif reason == "stop":
        yield Outcome()
    elif reason == "unknown":
        state["unfinished"] = state.get("unfinished", 0) + 1
        if state["unfinished"] == _MAX_UNFINISHED_REPLIES:
            state["failed"] = True
            message = (
                f"The model's reply ended with no finish reason {_MAX_UNFINISHED_REPLIES} times in "
                "a row. OpenCode would ask again without end, so it was stopped. Check the "
                "provider and any proxy before it."
            )
            yield Outcome(Failure("agent", message), abort=True)


def _error(error: _Error, state: State) -> Iterator[Event]:
    message = error.data.message or error.name
    if error.name == "ContextOverflowError":  # it compacts the conversation and goes on
        yield Notice(f"opencode: {one_line(message)}")
    elif "failed" not in state:  # the first error is the cause of any others
        state["failed"] = True
        if error.name == "UnknownError":
            message += (
                " OpenCode also says this of an unknown model and of a provider with no key: "
                "see `opencode models` and `opencode auth login`."
            )
        unauthorised = error.name == "ProviderAuthError"
        kind = "auth" if unauthorised else kind_of_http_status(error.data.status_code)
        yield Outcome(Failure(kind, message))
