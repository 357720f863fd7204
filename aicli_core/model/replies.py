"""The shapes that the operations on jobs return. The CLI and MCP print them as JSON."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict, TypeVar, cast

from aicli_core.model.errors import ErrorKind
from aicli_core.model.events import Usage

Part = TypeVar("Part", bound=Mapping[str, object])


class Error(TypedDict):
    kind: ErrorKind
    message: str
    retryAt: NotRequired[str]


class Tokens(TypedDict, total=False):
    inputTokens: int
    cachedInputTokens: int
    outputTokens: int
    costUsd: float
    costIsEstimate: bool


class JobResult(TypedDict, total=False):
    """The keys of one job's Result."""

    pid: Required[int]
    status: Required[Literal["started", "queued", "running", "completed", "failed", "not_found"]]
    agent: str
    name: str
    batch: int
    item: str
    previous: int
    message: str
    warnings: list[str]
    exitCode: int | None
    model: str | None
    workdir: str
    session_id: str
    agentOutput: dict[str, Any]
    error: Error
    usage: Tokens
    durationSec: float
    idleSec: float
    lastActivity: str
    resumesAt: str
    handoffFrom: str
    delivery: Literal["steered", "queued", "interrupted", "follow_up"]
    undelivered: list[str]
    sandbox: str
    attempts: list[dict[str, Any]]
    timedOut: bool
    nextOffset: int
    truncated: bool
    stdout: str
    stderr: str
    startTime: str
    workFolder: str
    prompt: str
    logDir: str
    osPid: int | None


class Result(JobResult, total=False):
    """A job's status and answer, or a batch's. The manual explains each key.

    Plugins may add keys of their own. Without `wait`, `run` gives only the first few.
    """

    count: int
    counts: dict[str, int]
    errorKinds: dict[str, int]
    failures: list[JobResult]
    pids: list[int]
    results: list["Result"]


class Row(TypedDict):
    """One job or batch in the list that `list_processes` gives."""

    pid: int
    agent: str
    status: str
    model: str | None
    workFolder: str
    ageSec: float
    name: NotRequired[str]
    usage: NotRequired[Tokens]
    errorKind: NotRequired[ErrorKind]
    lastActivity: NotRequired[str]
    resumesAt: NotRequired[str]
    batch: NotRequired[int]
    item: NotRequired[str]
    count: NotRequired[int]
    counts: NotRequired[dict[str, int]]


class Peeked(TypedDict):
    pid: int
    agent: str | None
    status: str
    events: list[dict[str, Any]]
    truncated: bool
    error: str | None


class Peek(TypedDict):
    peek_started_at: str
    observed_duration_sec: float
    processes: list[Peeked]
    cursor: str


class Killed(TypedDict):
    pid: int
    status: str
    message: str


class Kept(TypedDict):
    pid: int
    reason: str


class Cleaned(TypedDict):
    removed: int
    removedPids: list[int]
    message: str
    kept: list[Kept]


class Retried(TypedDict):
    count: int
    pids: list[int]
    message: str
    skipped: list[Kept]


def filled(reply: Part) -> Part:
    """Without the keys that have no value, which the Node tools leave out."""
    empty: tuple[object, ...] = (None, "", [], {})
    return cast(Part, {key: value for key, value in reply.items() if value not in empty})


def tokens_of(usage: Usage) -> Tokens:
    """Usage as results show it. A figure that is not known is absent."""
    figures = {
        "inputTokens": usage.input_tokens,
        "cachedInputTokens": usage.cached_input_tokens,
        "outputTokens": usage.output_tokens,
        "costUsd": usage.dollars and round(usage.dollars, 8),
        "costIsEstimate": None if usage.estimated_usd is None else True,
    }
    return cast(Tokens, filled(figures))
