"""What the parser remembers between lines."""

from typing import Literal, TypedDict


class Reply(TypedDict):
    """Enough of a reply that comes in pieces to tell whether Gemini started it again."""

    first: str  # the ISO times of its first and latest pieces
    latest: str
    chars: int
    opening: str
    ending: str


class Counted(TypedDict):
    """How far the session's files have been read for tokens."""

    since: str  # the ISO time at which this run began
    offsets: dict[str, int]  # by path
    ids: list[str]  # of the latest replies
    tokens: list[int]  # input, cached and output


class State(TypedDict, total=False):
    # From the command
    restricted: bool
    model: str | None
    has_fallback: bool
    telemetry: str  # the path of its file, unless the user collects telemetry
    # From the stream
    session: str
    counted: Counted
    reply: Reply  # the model's text since the last tool call
    last: Literal["call", "message"]  # what the model did last
    error: str
