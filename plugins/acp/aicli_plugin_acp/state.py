"""All that the dialect remembers of one run. It is saved, so it is JSON data."""

from typing import Any, Literal, TypedDict

from aicli_core.api import Launch
from aicli_plugin_acp.row import Row, Steering

Phase = Literal["opening", "setting effort", "ready", "working", "cancelling", "ended"]


class State(TypedDict):
    # What was asked for.
    agent: str
    oldest: list[int]
    login: str
    steering: Steering | None
    has_fallback: bool
    place: dict[str, Any]  # the parameters that every way of opening a session takes
    source: str | None  # the session to continue
    fork: bool
    wanted: dict[str, str]  # the model and the effort
    model_is_preset: bool  # so it is only checked

    # The conversation.
    phase: Phase
    last_id: int
    asked: dict[str, str]  # the method of each unanswered request, by its id
    abilities: dict[str, bool]
    session: str | None
    steers: dict[str, Any]  # by id, each message that is not delivered yet

    # The turn.
    has_started: bool  # Grok has said that it is running the prompt
    said: Literal["nothing", "text", "tool"]  # what the model did last
    message: str | None  # the id of the message that is being written; "" if it has none
    tools: dict[str, dict[str, Any]]  # the calls that have not ended
    trouble: list[str] | None  # the kind and text of an error that the turn's end will not tell
    echo: str  # the agent's own remark, which it is about to send as if the model had said it
    used: dict[str, float]
    used_before: dict[str, float]  # by the session's earlier turns
    counts_calls: bool  # usage comes with each model call


def first_state(agent: str, row: Row, launch: Launch) -> State:
    place: dict[str, Any] = {"cwd": launch.workdir, "mcpServers": []}
    if launch.dirs and not row.dir_flag:
        place["additionalDirectories"] = list(launch.dirs)
    wanted = {"model": None if row.model_flag else launch.model, "effort": launch.effort}
    return State(
        agent=agent,
        oldest=list(row.oldest),
        login=row.login,
        steering=row.steering,
        has_fallback=launch.has_fallback,
        place=place,
        source=launch.session_id,
        fork=launch.fork,
        wanted={name: value for name, value in wanted.items() if value},
        model_is_preset=bool(row.model_variable),
        phase="opening",
        last_id=0,
        asked={"0": "initialize"},
        abilities={},
        session=None,
        steers={},
        has_started=False,
        said="nothing",
        message=None,
        tools={},
        trouble=None,
        echo="",
        used={},
        used_before={},
        counts_calls=False,
    )
