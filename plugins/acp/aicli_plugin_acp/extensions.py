"""What agents add to ACP: the usage of each model call, retries, and errors that it would hide."""

from collections.abc import Iterable, Iterator
from typing import Any

from aicli_core.api import Event, Failure, Notice, Outcome, retry_time
from aicli_plugin_acp import ending, steering, usage
from aicli_plugin_acp.rpc import at
from aicli_plugin_acp.state import State

_CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}


def read(method: str, params: dict[str, Any], state: State) -> Iterable[Event]:
    if state["phase"] not in ("working", "cancelling"):
        return ()
    if method == "_x.ai/session_notification":
        return _grok(params.get("update"), state)
    if method == "_x.ai/queue/changed" and params.get("runningPromptId"):
        state["has_started"] = True
    if method == "github.com/copilot/sessionEvent":
        return _copilot(params, state)
    if method == "_session/retrying":  # Vibe
        return _on_retry(str(params.get("detail")), None, state)
    return ()


def read_meta(update: dict[str, Any], state: State) -> Iterator[Event]:
    """Qwen tells of its model calls in chunks with no text. Only a whole reply has usage."""
    match update.get("_meta"):
        case {"usage": figures}:
            if not at(update, "_meta", "parentToolCallId"):
                state["message"] = None
            yield from usage.of_call(figures, state)
        case {"executionLifecycle": {"kind": "request", "phase": "started"} as call}:
            if state["message"] is not None:
                yield Notice("A reply broke off, so the answer may repeat itself or be incomplete.")
            yield from steering.on_call_started(call.get("startedAt"), state)
        case {"executionLifecycle": {"kind": "request", "outcome": "error"}}:
            state["message"] = None


def _grok(update: Any, state: State) -> Iterator[Event]:
    match update:
        case {"sessionUpdate": "response_completed"}:
            state["message"] = None
            yield from usage.of_call(update.get("usage"), state)
            yield from steering.on_call_ended(state)
        case {"sessionUpdate": "turn_completed"}:
            yield from steering.on_turn_ended(update.get("stop_reason"), state)
        case {"sessionUpdate": "retry_state", "type": "retrying"}:
            yield from _on_retry(str(update.get("reason")), None, state)
        case {"sessionUpdate": "image_dropped", "notes": list(notes)}:
            yield from map(Notice, map(str, notes))


def _copilot(params: dict[str, Any], state: State) -> Iterator[Event]:
    """It ends every turn as a success, and sends its remarks and errors as the model's text."""
    kind, data = params.get("type"), params.get("data")
    is_main = not (params.get("agentId") or at(data, "parentToolCallId"))
    if kind == "assistant.usage":
        yield from usage.of_call(data, state)
        if is_main:
            reason = _CUT_SHORT.get(str(at(data, "finishReason")))
            state["trouble"] = list(ending.stop_of(reason)) if reason else None
    elif kind == "model.call_failure" and is_main:
        yield from _on_retry(str(at(data, "errorMessage")), at(data, "statusCode"), state)
    elif kind in ("session.info", "session.warning", "session.error"):
        text = str(at(data, "message"))
        state["echo"] = f"{kind.removeprefix('session.').title()}: {text}"
        if kind == "session.error" and is_main:
            state["trouble"] = [ending.kind_of(text, at(data, "statusCode")), text]
        elif kind != "session.info":
            yield Notice(text)


def _on_retry(reason: str, status: object, state: State) -> Iterator[Event]:
    """The reply starts again, perhaps after minutes, which a job with a fallback does not wait."""
    state["message"] = None
    if state["has_fallback"] and ending.kind_of(reason, status) == "rate_limit":
        yield Outcome(Failure("rate_limit", reason, retry_time(reason)), abort=True)
