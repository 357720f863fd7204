"""From Claude's stream-json lines to events."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from aicli_core.api import (
    EndInput,
    Event,
    Failure,
    ModelUsed,
    Notice,
    Outcome,
    Quota,
    SessionStarted,
    ToolEnded,
    ToolStarted,
    Waiting,
    git_reading,
    one_line,
)
from aicli_plugin_claude import answer, background, conversation, failures, schedules, tokens
from aicli_plugin_claude.records import (
    Assistant,
    Block,
    ControlRequest,
    Lifecycle,
    Partial,
    RateLimit,
    Result,
    System,
    User,
    read,
)
from aicli_plugin_claude.state import State

_ABSENT_TOOL = "<tool_use_error>Error: No such tool available: "


def parse_output(line: str, state: State) -> Iterator[Event]:
    record = read(line)
    if isinstance(record, Assistant):
        return _assistant(record, state)
    if isinstance(record, User):
        return _user(record, state)
    if isinstance(record, Partial):
        usage = tokens.after_piece(record.event, state)
        return iter((usage,) if usage else ())
    if isinstance(record, System):
        return _system(record, state)
    if isinstance(record, RateLimit):
        return _rate_limit(record.rate_limit_info, state)
    if isinstance(record, Result):
        return _result(record, state)
    if isinstance(record, Lifecycle):
        if record.wakeup_source == "loop_wakeup":
            state["wakeup_sec"] = None
        return conversation.track(record, state)
    if isinstance(record, ControlRequest):
        return conversation.decline(record)
    return iter(())


def parse_exit(exit_code: int, stderr: str, state: State) -> Iterator[Event]:
    """Tell what only the end shows, since any turn may be followed by another."""
    yield from schedules.left_over(state)
    if state.get("in_later_turn"):
        reason = f"Claude exited with code {exit_code} in the middle of a turn."
        yield Outcome(Failure("agent", f"{reason} {stderr.strip()[-2000:]}".strip()))
    elif exit_code:
        yield from _refusal_to_start(stderr)
    elif state.get("succeeded") and state.get("last") == "call":
        yield Notice("The model gave no answer after its last tool call.")


def _refusal_to_start(stderr: str) -> Iterator[Event]:
    if "cannot be used with root/sudo privileges" in stderr:
        fix = (
            "Claude Code refuses full access to root. Run ai-cli as an ordinary user, "
            "or give this job access 'workspace' or 'read-only'."
        )
    elif re.search(r"^error: unknown option", stderr, re.MULTILINE):
        fix = "This Claude Code lacks a flag of the job. Check agent_args, or run `claude update`."
    else:
        return
    yield Outcome(Failure("agent", f"{fix} It said: {one_line(stderr[-300:], 300)}"))


def _assistant(record: Assistant, state: State) -> Iterator[Event]:
    own = not record.parent_tool_use_id
    if record.error:  # not the model's words: the result repeats them as its reason
        if own:
            state["error"] = record.error
        return
    for block in record.message.blocks:
        if block.type == "tool_use":
            if own:
                state["cut_off"], state["last"] = False, "call"
            background.note_call(block, state)
            schedules.note_call(block, state)
            yield ToolStarted(block.id, block.name, block.input)
        elif block.type == "text" and block.text and own:
            yield from answer.add_text(block.text, record.message.id, state)
    if usage := tokens.after_reply(record.message, state):
        if (model := record.message.model) and model != state.get("model"):
            state["model"] = model
            yield ModelUsed(model)
        yield usage


def _user(record: User, state: State) -> Iterator[Event]:
    for block in record.message.blocks:
        if block.type == "tool_result":
            yield from _tool_result(block, state)
        elif answer.RESUME_REQUEST in block.text and not record.parent_tool_use_id:
            state["cut_off"] = True


def _tool_result(block: Block, state: State) -> Iterator[Event]:
    content = block.content
    if isinstance(content, list):
        content = "\n".join(part.text for part in content if part.text)
    output = content if isinstance(content, str) else ""
    background.note_result(block, output, state)
    schedules.note_result(block, output, state)
    if not block.is_error:
        yield ToolEnded(block.tool_use_id, "success", output)
        return
    code = re.match(r"Exit code (\d{1,10})\b", output)
    yield ToolEnded(block.tool_use_id, "failed", output, int(code[1]) if code else None)
    if output.startswith(_ABSENT_TOOL):
        tool = re.split(r"[.<\s]", output[len(_ABSENT_TOOL) :], maxsplit=1)[0]
        yield Notice(f"Claude was denied {tool}: this job does not have that tool.")
    elif not code and git_reading.RULE in output:
        yield Notice(f"Claude was denied Bash: {git_reading.RULE}")


def _system(record: System, state: State) -> Iterator[Event]:
    if record.subtype == "init":  # it begins every turn
        answer.end_turn(state)
        if notice := state.pop("notice", None):
            yield Notice(notice)
        yield from _session(record.session_id, state)
        if state.pop("succeeded", False):
            yield Waiting("the model's reply", None)
    elif record.subtype == "session_state_changed":
        state["busy"] = record.state != "idle"
        yield from conversation.end_if_done(state)
    elif record.subtype == "permission_denied":
        yield Notice(f"Claude was denied {record.tool_name}: {one_line(str(record.message), 300)}")
    elif record.subtype == "api_retry":
        yield failures.of_retry(record, state)
    elif record.subtype == "background_tasks_changed":
        background.note_tasks(record, state)
        if state.get("succeeded"):
            yield from background.waiting(state)
    elif record.subtype == "task_notification":
        yield from background.task_ended(record, state)
    elif record.fallback_model:
        why = " after a refusal" if record.trigger == "refusal" else ""
        yield Notice(
            f"Claude switched from {record.original_model} to {record.fallback_model}{why}."
        )


def _session(session_id: str, state: State) -> Iterator[Event]:
    if session_id and "session" not in state:
        state["session"] = session_id
        yield SessionStarted(session_id)


def _rate_limit(info: dict[str, Any], state: State) -> Iterator[Event]:
    resets = info.get("resetsAt") if info.get("status") == "rejected" else None
    state["retry_at"] = resets if isinstance(resets, int | float) else None
    yield Quota(info)


def _result(record: Result, state: State) -> Iterator[Event]:
    """The end of a turn. Background work that wakes Claude starts another turn in the same run."""
    state["in_later_turn"] = False
    if usage := tokens.after_result(record, state):
        yield usage
    if record.is_error or str(record.subtype).startswith("error"):
        yield from _failed(failures.of_result(record, state), state)
        return
    yield from _session(record.session_id, state)
    if record.num_turns == 0 and not usage:
        unseen = "The model never saw the prompt. To send a leading / as text, put a space first."
        if not record.local_command:  # a command that needs a terminal, or a hook that said no
            yield from _failed(Failure("agent", f"{record.result or ''} {unseen}".strip()), state)
            return
        yield Notice(f"Claude ran its own /{record.local_command} command. {unseen}")
    elif record.num_turns == 0 and record.user_message_uuid and not record.local_command:
        yield Notice(f"The model never saw a message: {one_line(record.result or '', 300)}")
    if failed := state.pop("failed", None):
        yield Notice(f"An earlier turn of Claude's failed: {failed}")
    yield from failures.doubts(record)
    if record.structured_output is not None:
        state["data"] = msgspec.json.encode(record.structured_output).decode()
    text = record.result if record.result and record.result.strip() else None
    if text or record.local_command or "data" in state:
        state["last"] = "message"
    elif "last" not in state:
        yield from _failed(Failure("agent", "The model's reply was empty. Try again."), state)
        return
    state["succeeded"] = True
    yield Outcome(answer=state.get("data") or answer.whole(text, state))
    yield from background.waiting(state)
    yield from conversation.end_if_done(state)


def _failed(failure: Failure, state: State) -> Iterator[Event]:
    state["succeeded"], state["failed"] = False, one_line(failure.message, 300)
    text = answer.whole(None, state)
    if not state.get("unread"):  # otherwise Claude begins on that at once, and its turn decides
        yield Outcome(failure, text)
        yield EndInput()
