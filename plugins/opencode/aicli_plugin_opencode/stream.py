"""The output of `opencode run --format json`, as events. No line marks its start or end."""

from collections.abc import Iterator

from msgspec import to_builtins

from aicli_core.api import (
    Delivered,
    Details,
    EndInput,
    Event,
    Failure,
    Message,
    Notice,
    Outcome,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    git_reading,
    one_line,
)
from aicli_plugin_opencode import failures, startup
from aicli_plugin_opencode.state import State, SubAgent
from aicli_plugin_opencode.wire import Cache, Call, Error, Part, Reply, Retry, Tokens, read_line

_MAX_FRUITLESS_REPLIES = 3
_EMPTY = Failure("agent", "The model's reply was empty. Try again.")
_UNOBSERVED = (
    "OpenCode did not load ai-cli's script, so it cannot be steered and its retries go unseen. A "
    "wrapper around `opencode` has to pass on the variable BUN_INSPECT_PRELOAD."
)
_ENDLESS = Failure(
    "agent",
    f"The model's reply ended with no finish reason {_MAX_FRUITLESS_REPLIES} times in a row. "
    "OpenCode would ask again without end, so it was stopped. Check the provider and any proxy "
    "before it.",
)


def parse_output(line: str, state: State) -> Iterator[Event]:
    item = read_line(line)
    if item is None:
        return
    if item.session_id and "session" not in state:
        state["session"] = item.session_id
        yield SessionStarted(item.session_id)
        if state.get("unobserved"):
            yield Notice(_UNOBSERVED)
    part = item.part
    in_summary = part.message_id == state.get("summary")
    match item.type:
        case "step_start":
            state["spoke"] = state["acted"] = False
        case "text" if part.synthetic:
            # It tells itself to go on after compacting: a "stop" before was not the end.
            yield ToolStarted(part.id, "compaction")
            yield ToolEnded(part.id, "success")
        case "text" if not in_summary:
            yield from _text(part.text, state)
        case "tool_start" if part.state:
            yield ToolStarted(part.call_id, part.tool, part.state.input)
        case "tool_use" if part.state:
            state["acted"] = True
            yield from _tool_call(part, part.state, state)
        case "step_finish":
            if part.tokens:
                yield Details({"tokens": to_builtins(part.tokens), "cost": part.cost})
            yield from _usage(part, state)
            if not in_summary:
                yield from _step_end(part.reason, state)
        case "error":
            yield from _error(item.error, state)
        case "reply_start" if item.reply:
            yield from _reply_start(item.reply, state)
        case "retry" if item.retry:
            yield from _retry(item.retry, state)
        case "delivered":
            yield Delivered(item.id)
        case "subagent_start":
            _subagents(state)[part.session_id] = {"title": part.text}
        case "subagent_step_finish":
            yield from _usage(part, state)
            yield from _subagent_step_end(part, state)


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    for subagent in _subagents(state).values():
        reason = subagent.get("reason")
        if reason != "stop":
            last = f"its last finish reason was {reason!r}" if reason else "it gave no reply"
            yield Notice(f"opencode's sub-agent did not finish {subagent['title']!r}: {last}")
    if "failed" in state:
        return
    if state.get("overflows"):
        yield Outcome(Failure("limit", state["overflow"]))
    elif exit_code and "overflow" in state:
        rest = "OpenCode went on from a summary, but reports a failure. Check its work."
        yield Outcome(Failure("limit", f"{state['overflow']} {rest}"))
    elif exit_code and "session" not in state:
        if "Session not found" in stderr:
            reason = (
                "OpenCode has no such session. `opencode session list` shows those that it has."
            )
            yield Outcome(Failure("session_not_found", reason))
        elif failure := startup.failure(stderr):
            yield Outcome(failure)
    elif exit_code == 0 and state.get("reason", "stop") != "stop":
        reason = f"OpenCode ended before its answer was done (finish reason {state['reason']!r})."
        yield Outcome(Failure("agent", reason))
    elif exit_code == 0:
        if state.get("last") == "call":
            yield Notice("The model gave no answer after its last tool call.")
        if state.get("steered") and "reason" in state:
            yield _success(state)


def _success(state: State) -> Outcome:
    return Outcome(None if "last" in state else _EMPTY)


def _text(text: str, state: State) -> Iterator[Event]:
    continues = state.get("spoke", False)
    if continues or text.strip():
        state["spoke"], state["last"] = True, "message"
        yield Message(text, continues)


def _fail(failure: Failure, state: State, *, abort: bool = False) -> Iterator[Event]:
    if "failed" not in state:  # the first error is the cause of any others
        state["failed"] = True
        yield Outcome(failure, abort=abort)


def _tool_call(part: Part, call: Call, state: State) -> Iterator[Event]:
    exit_code = call.metadata.exit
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
    elif state.get("restricted") and call.output.startswith(git_reading.RULE):
        yield Notice(f"opencode was denied {part.tool}: {git_reading.RULE}")
    elif part.tool == "task":
        yield from _task_end(call, state)


def _usage(part: Part, state: State) -> Iterator[Event]:
    tokens = part.tokens or Tokens()
    cache = tokens.cache or Cache()
    step = {"cost_usd": part.cost} if part.cost else {}
    # OpenCode writes 0 for what the provider did not count, and for a model with no known price.
    if any((tokens.input, tokens.output, tokens.reasoning, cache.read, cache.write)):
        if tokens.input is not None:
            step["input_tokens"] = tokens.input + cache.read + cache.write
            step["cached_input_tokens"] = cache.read
        if tokens.output is not None:
            step["output_tokens"] = tokens.output + (tokens.reasoning or 0)
    if step:
        totals = state.setdefault("totals", {})
        totals |= {name: round(totals.get(name, 0) + figure, 8) for name, figure in step.items()}
        yield Usage(**totals)


def _step_end(reason: str, state: State) -> Iterator[Event]:
    state["reason"] = reason
    state["overflows"] = 0
    if state.get("acted"):  # after a tool call it goes on, whatever the reason
        state["unfinished"], state["last"] = 0, "call"
    elif reason == "stop" and "failed" not in state and "steered" not in state:
        yield _success(state)
        yield EndInput()
    elif reason == "unknown":
        state["unfinished"] = state.get("unfinished", 0) + 1
        if state["unfinished"] == _MAX_FRUITLESS_REPLIES:
            yield from _fail(_ENDLESS, state, abort=True)


def _subagents(state: State) -> dict[str, SubAgent]:
    return state.setdefault("subagents", {})


def _task_end(call: Call, state: State) -> Iterator[Event]:
    session_id = call.metadata.session_id
    if call.error:
        _subagents(state).pop(session_id, None)
        yield Notice(f"opencode's sub-agent failed: {one_line(call.error)}")
    elif session_id not in _subagents(state):  # observer.cjs did not load
        yield Notice("This OpenCode did not show its sub-agents' work, so `usage` leaves it out.")


def _subagent_step_end(part: Part, state: State) -> Iterator[Event]:
    subagent = _subagents(state).setdefault(part.session_id, {"title": part.session_id})
    subagent["reason"] = part.reason
    subagent["unfinished"] = subagent.get("unfinished", 0) + 1 if part.reason == "unknown" else 0
    if subagent["unfinished"] == _MAX_FRUITLESS_REPLIES:
        yield from _fail(_ENDLESS, state, abort=True)


def _reply_start(reply: Reply, state: State) -> Iterator[Event]:
    if reply.summary:
        state["summary"] = reply.id
        return
    if state.get("model") not in (None, reply.model):
        yield Notice(f"opencode switched from {state['model']} to {reply.model}.")
    state["model"] = reply.model


def _retry(retry: Retry, state: State) -> Iterator[Event]:
    if failure := failures.of_retry(retry, state.get("has_fallback", False)):
        yield from _fail(failure, state, abort=True)
    else:
        yield Notice(f"opencode retried a request after: {one_line(retry.message)}")


def _error(error: Error, state: State) -> Iterator[Event]:
    failure = failures.of_error(error)
    if error.name != "ContextOverflowError":
        yield from _fail(failure, state)
        return
    # It compacts the conversation and asks again, even when that cannot help.
    state["overflow"] = failure.message
    state["overflows"] = state.get("overflows", 0) + 1
    if state["overflows"] == _MAX_FRUITLESS_REPLIES:
        yield from _fail(failure, state, abort=True)
    else:
        yield Notice(f"opencode: {one_line(error.data.message or error.name)}")
