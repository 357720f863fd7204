"""How a run ends, and of which kind its error is."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from aicli_core.api import (
    EndInput,
    Event,
    Failure,
    Notice,
    Outcome,
    Waiting,
    clip,
    kind_of_error,
    retry_time,
)
from aicli_plugin_acp import rpc, usage
from aicli_plugin_acp.state import State

_SHUTDOWN_SEC = 30
_STOPS = {
    "max_tokens": ("limit", "The answer was cut off at the model's limit. Ask for less at once."),
    "max_turn_requests": ("limit", "It reached its limit of model calls. Continue the session."),
    "refusal": ("agent", "The model refused to go on."),
    "cancelled": ("agent", "The turn was cancelled."),
}
_STATUS = re.compile(r"""(?:^|HTTP |status"?:? ?|error:? '?|\()([45]\d\d)\b""")


def end_turn(reply: dict[str, Any], state: State) -> Iterator[Event]:
    yield from usage.of_turn(reply.get("result"), state)
    if "error" in reply:
        yield from fail(failure_of(reply["error"], state), state)
    else:
        yield from judge(rpc.at(reply, "result", "stopReason"), state)


def judge(reason: object, state: State) -> Iterator[Event]:
    if reason != "end_turn":
        yield from fail(Failure(*stop_of(reason)), state)
    elif trouble := state["trouble"]:
        yield from fail(Failure(trouble[0], trouble[1], retry_time(trouble[1])), state)
    elif state["said"] == "nothing":
        yield from give_up("ended its turn with no answer and no tool call.", state)
    elif state["steering"] == "interject" and state["steers"] and state["phase"] == "working":
        return  # a message came too late for this turn, and Grok gives it one of its own
    else:
        if state["said"] == "tool":
            yield Notice("The model gave no answer after its last tool call.")
        yield Outcome()
        yield Waiting("its own shutdown", _SHUTDOWN_SEC)
        yield from _leave(state)


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    if state["phase"] == "opening" and "initialize" in state["asked"].values():
        problem = (
            f"{state['agent']} exited with code {exit_code} before it had spoken ACP. Check its "
            "version, any agent_args, and that a command in acpAgents has its flag for ACP."
        )
        yield Outcome(Failure("agent", f"{problem} {stderr.strip()[-2000:]}".strip()))


def stop_of(reason: object) -> tuple[str, str]:
    return _STOPS.get(str(reason), ("agent", f"The turn ended for an unknown reason: {reason}."))


def fail(failure: Failure, state: State) -> Iterator[Event]:
    yield Outcome(failure)
    yield from _leave(state)


def give_up(problem: str, state: State) -> Iterator[Event]:
    return fail(Failure("agent", f"{state['agent']} {problem}"), state)


def _leave(state: State) -> Iterator[Event]:
    state["phase"] = "ended"
    yield EndInput()


def failure_of(error: Any, state: State) -> Failure:
    """The message is often just "Internal error", with the cause in `data`."""
    title, data = str(rpc.at(error, "message") or "It failed."), rpc.at(error, "data")
    if rpc.at(error, "code") == rpc.AUTH_REQUIRED:
        return Failure("auth", f"{title.rstrip('.')}. {state['login']}")
    cause = rpc.at(data, "details") or rpc.at(data, "message") or data
    if not isinstance(cause, str):
        cause = msgspec.json.encode(cause).decode() if cause else ""
    text = clip(cause if title == "Internal error" and cause else f"{title} {cause}".strip(), 2000)
    kind = "limit" if "max_tokens_truncation" in str(data) else kind_of(text)
    return Failure(kind, text, retry_time(text))


def kind_of(text: str, status: object = None) -> str:
    if not isinstance(status, int):
        found = _STATUS.search(text)
        status = int(found[1]) if found else None
    return kind_of_error(text, status)
