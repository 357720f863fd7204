"""The shapes that operations return. The CLI and MCP print them as JSON."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict, TypeVar, cast

from aicli_core.model.errors import ErrorKind
from aicli_core.model.events import Usage

Reply = TypeVar("Reply", "Models", "Doctor")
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


class Result(TypedDict, total=False):
    """A job's status and answer. The manual's page on MCP explains each key.

    Plugins may add keys of their own. Without `wait`, `run` gives only the first few.
    """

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
    """One job in the list that `list_processes` gives."""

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


class PluginRow(TypedDict):
    name: str
    distribution: str
    version: str
    status: Literal["loaded", "disabled", "error"]
    hooks: list[str]
    error: NotRequired[str]


class Route(TypedDict, total=False):
    """Where a run would go, or why it would be refused."""

    agent: Required[str | None]
    model: str
    defaultReasoningEffort: str
    error: str


class AliasRow(Route, total=False):
    name: Required[str]
    resolvesTo: Required[str]
    source: Required[Literal["builtin", "config"]]
    builtinResolvesTo: str


class Abilities(TypedDict):
    installed: bool
    efforts: list[str]
    access: list[str]
    refreshedAt: NotRequired[str]
    refreshError: NotRequired[str]
    unconfirmed: NotRequired[list[str]]
    modelEfforts: NotRequired[dict[str, list[str]]]


class FileStatus(TypedDict):
    state: Literal["fresh", "missing", "stale", "error"]
    errorCode: NotRequired[str]
    reason: NotRequired[str]
    message: NotRequired[str]


class ConfigFile(TypedDict):
    path: str | None
    exists: bool
    status: FileStatus
    problems: NotRequired[list[str]]


class UserConfig(ConfigFile, total=False):
    defaultModel: str
    aliasModel: dict[str, str]
    envOverride: str
    defaultReasoningEffort: str
    aliasReasoningEffort: dict[str, str]
    builtinAliasReasoningEffort: dict[str, str]
    builtinAliasModel: dict[str, str]


class Models(TypedDict):
    """The reply also has each agent's model names, as a list under the agent's id."""

    aliases: list[AliasRow]
    dynamicModelBackends: dict[str, dict[str, Any]]
    default: Route
    agents: dict[str, Abilities]
    userConfig: UserConfig


class AgentReport(TypedDict, total=False):
    """An agent with no CLI lacks the first five keys. An agent's plugin may add keys."""

    configuredCommand: str
    resolvedPath: str | None
    available: bool
    lookup: str
    error: str
    version: str
    loggedIn: bool
    billing: str
    problems: list[str]


class StateReport(TypedDict):
    path: str
    problems: NotRequired[list[str]]


class PluginsReport(TypedDict):
    loaded: list[str]
    problems: NotRequired[list[str]]


class Doctor(TypedDict):
    """The reply also has an AgentReport for each agent that has a CLI, under the agent's id."""

    checks: dict[str, bool]
    backends: dict[str, AgentReport]
    config: ConfigFile
    state: StateReport
    plugins: PluginsReport


def with_agents(reply: Reply, by_agent: Mapping[str, object]) -> Reply:
    """Add keys that no type can declare. The Node tools put agents' ids beside the fixed keys."""
    return cast(Reply, {**by_agent, **reply})


def agents_in(reply: Models | Doctor) -> dict[str, Any]:
    """What `with_agents` added."""
    fixed = Models.__annotations__.keys() | Doctor.__annotations__.keys()
    return {key: value for key, value in reply.items() if key not in fixed}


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
        "costUsd": usage.cost_usd and round(usage.cost_usd, 8),
    }
    return cast(Tokens, filled(figures))
