"""What the parser remembers between lines."""

from typing import Literal, TypedDict

Counts = list[int | None]  # input, cached input and output tokens


class Cursor(TypedDict, total=False):
    """How far a thread's rollout has been read."""

    thread: str
    rollout: str | None  # the file's path, or None if it was not found
    offset: int


class SubAgent(Cursor, total=False):
    name: str
    finished: bool


class State(Cursor, total=False):
    """As a Cursor, it follows the job's own thread."""

    # From the command
    home: str
    sandboxed: bool
    started: str  # an ISO time
    before: Counts | None  # the thread's tokens before this turn, or None if they are unknown
    has_fallback: bool
    system_prompt_dropped: bool
    # From the stream
    running: dict[str, str]  # a description of each unfinished call, by id
    last: Literal["call", "message"]  # what the model did last
    error: str  # the latest, which may have been retried
    ended: bool
    # From its log
    status: int | None  # of the latest response, unless that was to a sub-agent
    # From the rollouts
    used: Counts
    cut_off: bool  # the model's last reply was
    scripts: list[str]  # the ids of those that are still running
    sub_agents: list[SubAgent]
