"""What the parser remembers between lines."""

from typing import Any, Literal, TypedDict


class BackgroundTask(TypedDict, total=False):
    name: str
    command: bool  # a shell command or monitor, and not a sub-agent
    dismissed: bool  # the model asked for it to be stopped


class State(TypedDict, total=False):
    # From the command
    resumed: bool
    has_fallback: bool
    restricted: bool
    notice: str  # to give when the run begins
    # The run
    session: str
    succeeded: bool  # the latest turn did, and no other has begun
    failed: str  # why an earlier turn failed
    busy: bool  # by its own word, which also covers sub-agents and turns that are due
    # Messages
    tracks_messages: bool  # it tells what becomes of each
    unread: list[str]  # the ids of those that it has been sent and has not begun on
    # The answer
    reply: str  # the text of the turn's latest reply
    reply_id: str
    cut_off: bool  # Claude asked the model to continue that reply
    parts: list[str]  # the last reply of each turn that has ended
    data: str  # the structured output, as JSON
    last: Literal["call", "message"]  # what the model did last
    in_later_turn: bool  # the Outcome given last only carried the answer so far
    # Failures
    error: str  # Claude's code for the latest API error
    retried: str  # the kind of error that it last retried after
    retry_at: float | None
    # Background work
    tasks: dict[str, BackgroundTask]
    wakeup_sec: int | None  # the delay of the wake-up that is scheduled
    wakeup_call: str  # the id of the latest call to ScheduleWakeup
    spent_sec: float  # on commands that were stopped in the end
    scheduling: dict[str, str]  # the prompt of each open CronCreate call, by the call's id
    schedules: dict[str, str]  # the warning for each schedule that stands, by its id
    # Tokens
    usage: dict[str, Any]  # the Usage of the turns that have ended
    input: int  # of this turn so far
    cached: int
    model: str  # that of the latest reply
    counted: list[str]  # the ids of the latest replies that are in those two
    output: int  # of this turn's own replies so far
    streamed: int  # the latest reply's part of that
