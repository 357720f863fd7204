"""The model's replies and tool calls as events, and how its turn went."""

import re
from collections.abc import Iterator

from aicli_core.api import (
    Event,
    Failure,
    Message,
    Notice,
    ToolEnded,
    Usage,
    kind_of_error,
    retry_time,
)
from aicli_plugin_pi.state import State
from aicli_plugin_pi.wire import ChatMessage, Line, Tokens

# Pi passes on the words of each provider's SDK: "429 ...", "... (429): ..." or JSON with a code.
_STATUS = re.compile(r'(?:^|\(|"code": ?)([45]\d\d)\b')


def reply(message: ChatMessage, state: State) -> Iterator[Event]:
    state["reason"], state["error"] = message.stop_reason, message.error_message
    if message.text.strip():
        if message.stop_reason != "error":  # Pi forgets such a reply, and may ask again
            state["last"] = "message"
        yield Message(message.text)
    yield from usage(message.usage, state)
    # Pi takes the nearest model to a name, and a name may end in `:LEVEL`.
    asked, model = state.get("model") or "", f"{message.provider}/{message.model}"
    if "/" in asked and model not in (asked, asked.rpartition(":")[0]):
        yield Notice(f"pi switched from {asked} to {model}.")
    state["model"] = model


def tool_end(item: Line, state: State) -> Iterator[Event]:
    state["last"] = "call"
    result = item.result
    exit_code = result.structured_content.exit_code
    yield ToolEnded(
        item.tool_call_id, "failed" if item.is_error else "success", result.text, exit_code
    )
    yield from usage(result.usage, state)  # a tool may ask a model itself
    if state.get("restricted") and result.text.startswith(f"Tool {item.tool_name} not found"):
        yield Notice(f"pi was denied {item.tool_name}: not available at this access level")


def usage(tokens: Tokens | None, state: State) -> Iterator[Event]:
    """Pi writes 0 for what the provider did not count, and for a model with no known price."""
    if tokens is None:
        return
    step: dict[str, float] = {"cost_usd": tokens.cost.total} if tokens.cost.total else {}
    if (given := tokens.input + tokens.cache_read + tokens.cache_write) or tokens.output:
        step["input_tokens"], step["output_tokens"] = given, tokens.output
        step["cached_input_tokens"] = tokens.cache_read
    if step:
        totals = state.setdefault("totals", {})
        totals |= {name: round(totals.get(name, 0) + figure, 8) for name, figure in step.items()}
        yield Usage(**totals)


def verdict(state: State) -> Failure | None:
    """Pi ends a turn in the same way whatever happened, so its last reply decides."""
    match state.get("reason"):
        case "stop" if "last" in state:
            return None
        case "stop":
            return Failure("agent", "The model's reply was empty. Try again.")
        case "error":
            return failure(state.get("error") or "The model's provider failed.")
        case "length":
            return Failure("limit", "The model's reply was cut off at its limit of tokens.")
        case reason:
            return Failure(
                "agent", f"Pi ended before its answer was done (stop reason {reason!r})."
            )


def failure(message: str) -> Failure:
    status = _STATUS.search(message)
    kind = kind_of_error(message, int(status[1]) if status else None)
    return Failure(kind, message, retry_time(message) if kind == "rate_limit" else None)
