"""Put together the answer of a run that has several turns, or a reply that came in pieces.

A result holds only the last piece of its own turn. While a sub-agent runs, Claude holds results
back, so one can arrive after the text of later turns.
"""

from collections.abc import Iterator

from aicli_core.api import Event, Message, Outcome, Waiting
from aicli_plugin_claude.state import State

RESUME_REQUEST = "Resume directly"  # what Claude tells a model whose reply was cut off


def add_text(text: str, reply_id: str, state: State) -> Iterator[Event]:
    resumes = state.pop("cut_off", False)
    same_reply = reply_id and reply_id == state.get("reply_id")
    earlier = state.get("reply", "") if resumes or same_reply else ""
    if not (earlier or text.strip()):
        return
    state["reply"], state["reply_id"] = earlier + text, reply_id
    state["last"] = "message"
    yield Message(text, continues=resumes)
    if parts := state.get("parts"):
        # A message replaces the answer, and the job may be stopped before this turn's result.
        # Only an Outcome can put the earlier turns back, and Waiting says that it is not the end.
        state["in_later_turn"] = True
        yield Outcome(answer=state.get("data") or "\n\n".join([*parts, state["reply"]]))
        yield Waiting("the model's reply", None)


def end_turn(state: State) -> None:
    """Keep the turn's last reply as a part of the answer."""
    parts = state.setdefault("parts", [])
    if (reply := state.pop("reply", "")) and [reply] != parts[-1:]:
        parts.append(reply)


def whole(result: str | None, state: State) -> str | None:
    """The answer so far, given the text of the newest result."""
    replies = (state.get("reply", ""), *state.get("parts", ()))
    if result and not any(reply.rstrip().endswith(result.strip()) for reply in replies):
        state["reply"] = result
    end_turn(state)
    # With nothing to add, the last message stands.
    return "\n\n".join(state["parts"]) if result or len(state["parts"]) > 1 else None
