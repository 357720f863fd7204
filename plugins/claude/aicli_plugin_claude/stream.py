"""From Claude's stream-json lines to events."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from aicli_core.api import (
    ErrorKind,
    Event,
    Failure,
    Message,
    Notice,
    Outcome,
    Quota,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Usage,
    json_line_reader,
    kind_of_http_status,
    one_line,
)

State = dict[str, Any]


class Text(Struct, gc=False):
    text: str = ""


class Block(Struct, gc=False):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: str | list[Text] | Text | None = None
    is_error: bool | None = None


class Tokens(Struct, gc=False):
    input_tokens: int = 0  # without the two kinds of cached tokens
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int = 0

    def usage(self, cost: float | None = None) -> Usage:
        cached = self.cache_read_input_tokens or 0
        whole_input = self.input_tokens + cached + (self.cache_creation_input_tokens or 0)
        return Usage(whole_input, cached, self.output_tokens, cost)


class ModelTokens(Tokens, rename="camel", gc=False):
    cost: float | None = field(default=None, name="costUSD")
    input_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int = 0


class Body(Struct, gc=False):
    id: str = ""
    content: list[Block] | str = ""
    usage: Tokens | None = None


class Assistant(Struct, tag="assistant", gc=False):
    message: Body
    parent_tool_use_id: str | None = None
    error: str | None = None


class User(Struct, tag="user", gc=False):
    message: Body


class System(Struct, tag="system", gc=False):
    subtype: str = ""
    session_id: str = ""
    tool_name: str = ""
    message: Any = None
    original_model: str = ""
    fallback_model: str = ""
    error: Any = None
    error_status: int | None = None
    attempt: int = 0
    retry_delay_ms: float = 0


class RateLimit(Struct, tag="rate_limit_event"):
    rate_limit_info: dict[str, Any]


class Result(Struct, tag="result"):
    subtype: str = ""
    is_error: bool = False
    session_id: str = ""
    result: str | None = None
    num_turns: int | None = None
    local_command: str | None = None
    structured_output: Any = None
    errors: list[str] = []
    api_error_status: int | None = None
    terminal_reason: str | None = None
    usage: Tokens | None = None
    total_cost_usd: float | None = None
    model_usage_since_last_result: dict[str, ModelTokens] | None = None


_read = json_line_reader(Assistant | User | System | RateLimit | Result)

_KINDS: dict[str | None, ErrorKind] = {
    "authentication_failed": "auth",
    "billing_error": "rate_limit",
    "rate_limit": "rate_limit",
}
_UNKNOWN_SESSION = "No conversation found with session ID|--resume requires a valid session"
_ABSENT_TOOL = "<tool_use_error>Error: No such tool available: "
_MAX_REFUSALS = 4  # about 4 s, and room for it to renew an expired token
_LONG_DELAY_MS = 10_000


def parse_line(line: str, state: State) -> Iterator[Event]:
    record = _read(line)
    if isinstance(record, Assistant):
        return _assistant(record, state)
    if isinstance(record, User):
        return _tool_results(record.message)
    if isinstance(record, System):
        return _system(record, state)
    if isinstance(record, RateLimit):
        return _rate_limit(record.rate_limit_info, state)
    return _result(record, state) if record else iter(())


def parse_exit(exit_code: int, stderr: str) -> Iterator[Event]:
    """Explain the refusals that come before any output."""
    if exit_code == 0:
        return
    if "cannot be used with root/sudo privileges" in stderr:
        fix = (
            "Claude Code refuses full access to root. Run ai-cli as an ordinary user, "
            "or give this job access 'workspace' or 'read-only'."
        )
    elif re.search(r"^error: unknown option", stderr, re.MULTILINE):
        fix = "This Claude Code is too old for the job. Run `claude update`."
    else:
        return
    yield Outcome(Failure("agent", f"{fix} It said: {one_line(stderr[-300:], 300)}"))


def _assistant(record: Assistant, state: State) -> Iterator[Event]:
    if record.error:  # not the model's words: the result repeats them as its reason
        if not record.parent_tool_use_id:
            state["error"] = record.error
        return
    for block in _blocks(record.message):
        if block.type == "tool_use":
            yield ToolStarted(block.id, block.name, block.input)
        elif block.type == "text" and block.text and not record.parent_tool_use_id:
            yield Message(block.text)
    if usage := _usage_so_far(record.message, state):
        yield usage


def _usage_so_far(message: Body, state: State) -> Usage | None:
    """For a job that is stopped early. Output is counted only once the result has it."""
    counted = state.setdefault("counted", [])  # each block of a reply repeats the reply's usage
    if not message.usage or message.id in counted or "usage" in state:
        return None
    usage = message.usage.usage()
    if not usage.input_tokens:
        return None
    counted.insert(0, message.id)
    del counted[16:]
    state["input"] = whole = state.get("input", 0) + usage.input_tokens
    state["cached"] = cached = state.get("cached", 0) + usage.cached_input_tokens
    return Usage(whole, cached)


def _tool_results(message: Body) -> Iterator[Event]:
    for block in _blocks(message):
        if block.type != "tool_result":
            continue
        content = block.content
        if isinstance(content, list):
            content = "\n".join(part.text for part in content if part.text)
        output = content if isinstance(content, str) else ""
        if not block.is_error:
            yield ToolEnded(block.tool_use_id, "success", output)
            continue
        code = re.match(r"Exit code (\d{1,10})\b", output)
        yield ToolEnded(block.tool_use_id, "failed", output, int(code[1]) if code else None)
        if output.startswith(_ABSENT_TOOL):
            tool = re.split(r"[.<\s]", output[len(_ABSENT_TOOL) :], maxsplit=1)[0]
            yield Notice(f"Claude was denied {tool}: this job does not have that tool.")


def _blocks(message: Body) -> list[Block]:
    return [] if isinstance(message.content, str) else message.content


def _system(record: System, state: State) -> Iterator[Event]:
    if record.subtype == "init":
        yield from _session(record.session_id, state)
    elif record.subtype == "permission_denied":
        yield Notice(f"Claude was denied {record.tool_name}: {one_line(str(record.message), 300)}")
    elif record.subtype == "model_fallback":
        yield Notice(f"Claude switched from {record.original_model} to {record.fallback_model}.")
    elif record.subtype == "api_retry":
        yield _retry(record, state)


def _retry(record: System, state: State) -> Notice | Outcome:
    """Left alone, Claude repeats any failed request for three minutes."""
    status = record.error_status
    cause = f"{record.error} (HTTP {status})" if status else record.error
    persists = record.attempt >= _MAX_REFUSALS and state.get("retried") == status
    state["retried"] = status
    if status == 401 and persists:
        fix = "Run `claude auth login`, or check ANTHROPIC_API_KEY."
        return Outcome(Failure("auth", f"Claude kept getting {cause}. {fix}"), abort=True)
    slow = persists or record.retry_delay_ms > _LONG_DELAY_MS
    if status == 429 and slow and state.get("has_fallback"):
        return Outcome(Failure("rate_limit", f"Claude was held up by {cause}."), abort=True)
    return Notice(f"Claude retried a request after {cause}.")


def _session(session_id: str, state: State) -> Iterator[Event]:
    if session_id and "session" not in state:
        state["session"] = session_id
        yield SessionStarted(session_id)


def _rate_limit(info: dict[str, Any], state: State) -> Iterator[Event]:
    resets = info.get("resetsAt") if info.get("status") == "rejected" else None
    state["retry_at"] = resets if isinstance(resets, int | float) else None
    yield Quota(info)


def _result(record: Result, state: State) -> Iterator[Event]:
    """A run has one more of these for each time that a background task wakes it."""
    usage = msgspec.convert(state.get("usage", {}), Usage) + _usage_since_last(record, state)
    state["usage"] = msgspec.to_builtins(usage)
    if usage.input_tokens or usage.output_tokens:
        yield usage
    if record.is_error or record.subtype.startswith("error"):
        yield Outcome(_failure(record, state))
        return
    yield from _session(record.session_id, state)
    if record.num_turns == 0 and not usage.input_tokens:
        unseen = "The model never saw the prompt. To send a leading / as text, put a space first."
        if not record.local_command:  # a command that needs a terminal, or a hook that said no
            yield Outcome(Failure("agent", f"{record.result or ''} {unseen}".strip()))
            return
        yield Notice(f"Claude ran its own /{record.local_command} command. {unseen}")
    if record.structured_output is not None:
        state["data"] = msgspec.json.encode(record.structured_output).decode()
    yield Outcome(answer=state.get("data") or record.result or None)


def _usage_since_last(record: Result, state: State) -> Usage:
    if record.model_usage_since_last_result is not None:  # sub-agents included
        models = record.model_usage_since_last_result.values()
        return sum((model.usage(model.cost) for model in models), Usage())
    # Older releases give the cost only as a total, which includes earlier turns.
    first = not state.get("resumed") and "usage" not in state
    return record.usage.usage(record.total_cost_usd if first else None) if record.usage else Usage()


def _failure(record: Result, state: State) -> Failure:
    reason = record.result or "\n".join(record.errors) or record.terminal_reason or record.subtype
    if re.search(_UNKNOWN_SESSION, "\n".join(record.errors)):
        return Failure("session_not_found", reason)
    kind = _KINDS.get(state.get("error")) or kind_of_http_status(record.api_error_status)
    return Failure(kind, reason, state.get("retry_at") if kind == "rate_limit" else None)
