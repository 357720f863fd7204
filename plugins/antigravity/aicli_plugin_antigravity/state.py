"""What the parser remembers between lines."""

from typing import Literal, TypedDict


class State(TypedDict, total=False):
    # From the command
    text_only: bool
    resumed: str | None
    spent: list[int | None] | None  # the conversation's input, cached and output tokens so far
    notices: list[str]  # warnings to give at the end
    # From the output
    conversation: str
    speaking: int  # the index of the step that last gave text
    last: Literal["call", "message"]  # what the model did last
    tools: dict[str, Literal["started", "ended"]]  # the latest calls, by id
    failed: str  # the kind of error
    line_breaks: int  # kept by `text_line`
