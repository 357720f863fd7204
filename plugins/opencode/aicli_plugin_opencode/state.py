"""What the parser remembers between lines."""

from typing import Any, Literal, TypedDict


class SubAgent(TypedDict, total=False):
    title: str
    reason: str  # the finish reason of its latest step
    unfinished: int  # replies in a row that had none


class State(TypedDict, total=False):
    # From the command
    restricted: bool
    has_fallback: bool
    unobserved: bool  # it runs without observer.cjs
    model: str | None  # later, the model of the latest reply
    # The run
    session: str
    failed: bool
    steered: bool  # it was sent a message, so a reply that stops may not be the last
    last: Literal["call", "message"]  # what the model did last
    totals: dict[str, Any]  # the fields of its Usage
    subagents: dict[str, SubAgent]  # by session id
    summary: str  # the id of the message in which it compacts the conversation
    overflow: str  # the latest error for a full context
    overflows: int  # how many of those came since a step ended
    # The latest step
    spoke: bool
    acted: bool  # it called a tool
    reason: str  # its finish reason
    unfinished: int  # replies in a row that had none
