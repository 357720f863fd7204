"""What the parser remembers between lines."""

from typing import Any, Literal, TypedDict


class State(TypedDict, total=False):
    # From the command
    home: str
    profile: str | None  # the permission profile of a restricted job
    has_fallback: bool
    setup: list[dict[str, Any]]  # the requests to send in turn, the last of which opens the thread
    instructions: str  # to add to a thread that is continued
    schema: dict[str, Any] | None
    # The conversation
    thread: str
    turns: dict[str, str]  # the id of the turn that is running, by thread, sub-agents' too
    last_turn: str  # the id of the latest that has ended in our thread
    failure: str | None  # why that one failed
    unread: dict[str, str | None]  # the turn that has accepted each message, until it reads it
    ended: bool
    # The work
    running: dict[str, str]  # a description of each unfinished call, by id
    last: Literal["call", "message", "steer"]  # the latest thing that the model did or was told
    error: str  # the latest, which may have been retried
    names: dict[str, str]  # of sub-agents, by thread
    # Tokens
    used: list[int | None]  # input, cached input and output
    totals: dict[str, int | None]  # the latest figure of each thread
    # From its log
    status: int | None  # of the latest response, unless that was to a sub-agent
    # From the rollout
    rollout: str
    offset: int
    cut_off: bool  # the model's last reply was
    scripts: list[str]  # the ids of those that are still running
