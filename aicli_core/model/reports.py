"""The shapes that `models`, `doctor` and `plugins` return."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict, TypeVar, cast

Reply = TypeVar("Reply", "Models", "Doctor")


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
    roles: NotRequired[dict[str, dict[str, Any]]]
    rolesError: NotRequired[str]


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


class SandboxReport(TypedDict):
    name: str | None
    gaps: NotRequired[list[str]]
    advice: NotRequired[str]
    problems: NotRequired[list[str]]


class Doctor(TypedDict):
    """The reply also has an AgentReport for each agent that has a CLI, under the agent's id."""

    checks: dict[str, bool]
    backends: dict[str, AgentReport]
    sandbox: SandboxReport
    config: ConfigFile
    state: StateReport
    others: dict[str, dict[str, Any]]
    plugins: PluginsReport


def with_agents(reply: Reply, by_agent: Mapping[str, object]) -> Reply:
    """Add keys that no type can declare. The Node tools put agents' ids beside the fixed keys."""
    return cast(Reply, {**by_agent, **reply})


def agents_in(reply: Models | Doctor) -> dict[str, Any]:
    """What `with_agents` added."""
    fixed = Models.__annotations__.keys() | Doctor.__annotations__.keys()
    return {key: value for key, value in reply.items() if key not in fixed}
