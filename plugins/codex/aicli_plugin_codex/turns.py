"""Follow the turns of the job's thread and of its sub-agents: their tokens, and how they end."""

from collections.abc import Iterator

from aicli_core.api import EndInput, Event, Failure, Notice, Outcome, Usage, one_line
from aicli_plugin_codex import rollout
from aicli_plugin_codex.failures import explain
from aicli_plugin_codex.records import TokenUsage, Turn
from aicli_plugin_codex.state import State


def current(state: State) -> str | None:
    return state.get("turns", {}).get(state.get("thread", ""))


def count(thread: str, turn: str, tokens: TokenUsage, state: State) -> Iterator[Usage]:
    """Add a model call. Codex may repeat one, and on a resume it tells of an earlier turn's."""
    totals = state.setdefault("totals", {})
    is_new = totals.get(thread, 0) != tokens.total.total_tokens
    totals[thread] = tokens.total.total_tokens
    if is_new and turn == state.get("turns", {}).get(thread):
        last = tokens.last
        call = Usage(last.input_tokens, last.cached_input_tokens, last.output_tokens)
        used = Usage(*state.get("used", ())) + call
        state["used"] = [used.input_tokens, used.cached_input_tokens, used.output_tokens]
        yield used


def completed(thread: str, turn: Turn, state: State) -> Iterator[Event]:
    state.get("turns", {}).pop(thread, None)
    if thread != state.get("thread"):
        if turn.error:
            yield Notice(f"Codex's sub-agent {_name(thread, state)} failed: {_brief(turn.error)}")
        return
    if earlier := state.get("failure"):
        yield Notice(f"An earlier turn of Codex's failed: {_brief(earlier)}")
    reason = str(turn.error or f"Codex's turn ended as {turn.status!r}.")
    state["last_turn"], state["failure"] = turn.id, None if turn.status == "completed" else reason
    # What this turn accepted and did not read is left for the next process.
    state["unread"] = {key: it for key, it in state.get("unread", {}).items() if it != turn.id}
    yield from end_if_done(state)


def end_if_done(state: State) -> Iterator[Event]:
    """End the run, unless a message that came too late for its last turn starts another."""
    if "last_turn" not in state or state.get("ended") or current(state) or state.get("unread"):
        return
    state["ended"] = True
    yield from rollout.catch_up(state)
    if reason := state.get("failure"):
        yield Outcome(explain(reason))
    elif state.get("last") is None:
        yield Outcome(Failure("agent", "The model's reply was empty, or a refusal. Try again."))
    else:
        yield from map(Notice, _left_undone(state))
        yield Outcome()
    yield EndInput()


def _left_undone(state: State) -> Iterator[str]:
    """Codex completes a turn once the model stops calling tools, whatever is still at work."""
    for call in state.get("running", {}).values():
        yield f"Codex ended its turn and stopped this unfinished call: {one_line(call)}"
    if state.get("cut_off"):
        yield "The model's last reply was cut off, so the answer is incomplete."
    if state.get("scripts"):
        yield "Codex ended its turn without waiting for a script, which stops with it."
    for thread in state.get("turns", ()):
        yield f"Codex stopped its sub-agent {_name(thread, state)} before it had finished."
    if state["last"] == "call":
        yield "The model gave no answer after its last tool call."
    elif state["last"] == "steer":
        yield "The model gave no answer to the last message that it was sent."


def _name(thread: str, state: State) -> str:
    return state.get("names", {}).get(thread, thread)


def _brief(reason: object) -> str:
    return one_line(str(reason))
