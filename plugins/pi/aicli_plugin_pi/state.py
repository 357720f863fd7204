"""What the parser remembers between lines."""

from typing import Any, Literal, TypedDict


class State(TypedDict, total=False):
    # From the command
    model: str | None  # later, the model of the latest reply
    resumed: str | None
    restricted: bool
    has_fallback: bool
    # The conversation
    session: str  # known once Pi is ready for the prompt
    begun: bool  # the prompt is in the session
    ended: bool
    sending: bool  # Pi is yet to answer for our latest message
    queued: str  # a digest of the newest text in Pi's queue
    waiting: list[list[str]]  # the digest and id of each of our messages there
    # The model's work
    totals: dict[str, Any]  # the fields of its Usage
    last: Literal["call", "message"]  # what it did last
    reason: str  # why its latest reply ended
    error: str  # and with which error
