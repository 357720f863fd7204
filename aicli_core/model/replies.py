"""The shapes that operations return. The CLI and MCP print them as JSON."""

from typing import Any, Literal, NotRequired, Required, TypedDict

from aicli_core.model.errors import ErrorKind


class Error(TypedDict):
    kind: ErrorKind
    message: str
    retryAt: NotRequired[str]


class Tokens(TypedDict, total=False):
    inputTokens: int
    cachedInputTokens: int
    outputTokens: int
    costUsd: float


class Result(TypedDict, total=False):
    """Plugins may add keys. Without `wait`, `run` gives only the first few."""

    pid: Required[int]
    status: Required[Literal["started", "queued", "running", "completed", "failed", "not_found"]]
    agent: str
    name: str
    message: str
    warnings: list[str]
    exitCode: int | None
    model: str | None
    session_id: str
    agentOutput: dict[str, Any]
    error: Error
    usage: Tokens
    durationSec: float
    idleSec: float
    lastActivity: str
    handoffFrom: str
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


class Row(TypedDict):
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
