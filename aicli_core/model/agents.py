"""What an agent's plugin and the core say to each other."""

from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from aicli_core.model.jobs import Access, Session


class Binary(Struct, frozen=True):
    """How to find a CLI: the first variable in `overrides` that is set, `locations`, then PATH."""

    name: str
    overrides: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()  # may hold ~ and environment variables
    install: str = ""  # a command that installs it


class Alias(Struct, frozen=True):
    model: str
    effort: str | None = None


class Agent(Struct, frozen=True, kw_only=True):
    id: str
    binary: Binary | None = None
    models: tuple[str, ...] = ()
    aliases: dict[str, Alias] = {}
    efforts: tuple[str, ...] = ()
    access: tuple[Access, ...] = ("full",)
    forks: Literal["never", "on_request", "always"] = "never"
    resumes_elsewhere: bool = True  # can continue a session in another folder than its first
    keeps_unanswered: bool = True  # a prompt stays in its session even if no reply came
    system_prompt: bool = False
    max_prompt_chars: int | None = None
    joins_messages: bool = False  # the answer is all its messages, not just the last
    preferred: bool = False  # the default agent, when it is installed
    dynamic_models: dict[str, Any] = {}  # its entry under `dynamicModelBackends` in `models`
    patient_mcp_clients: tuple[str, ...] = ()  # its names as an MCP client, if calls may take 180 s
    object_only_mcp_clients: tuple[str, ...] = ()  # likewise, if it rejects a bare JSON array


class Rank(IntEnum):
    USER_PREFIX = 10  # a prefix that the user named, which must not capture an agent's own
    PREFIX = 20
    EXACT = 30


class Claim(Struct, frozen=True):
    """`model` is what the agent will be told; None leaves the choice to it."""

    rank: int
    model: str | None


class Launch(Struct, frozen=True, kw_only=True):
    """Everything that one run of an agent is to be given."""

    program: tuple[str, ...]  # the start of argv; empty for an agent with no binary
    prompt: str
    workdir: str
    job_dir: Path  # private, and kept until cleanup: the place for files that the agent needs
    quoted_chars: int = 0  # how much of the prompt is quoted material, before the caller's text
    model: str | None = None
    effort: str | None = None
    access: Access = "full"
    system_prompt: str | None = None
    session_id: str | None = None
    fork: bool = False
    session: Session | None = None  # the record of `session_id`, if there is one
    options: dict[str, Any] = {}
    earlier_attempts: int = 0  # of this job
    has_fallback: bool = False  # another model takes over after a rate_limit or auth error


class Command(Struct, frozen=True):
    """How to run an agent. In `env`, None removes a variable."""

    argv: list[str]
    stdin: str = ""
    env: dict[str, str | None] = {}
    cwd: str | None = None  # default: the launch's workdir
    terminal: bool = False
    text_only: bool = False  # gives no Outcome: an answer and exit code 0 are success
    state: dict[str, Any] = {}  # what `parse_output` starts with

    def __post_init__(self) -> None:
        if self.terminal and self.stdin:
            raise ValueError("A command on a terminal takes no stdin: use an argument or a file")


class Model(Struct, frozen=True):
    name: str  # as a user would give it to `run`
    efforts: tuple[str, ...] = ()


class Health(Struct, frozen=True, kw_only=True):
    """What an agent says about itself. None means that it cannot tell."""

    version: str | None = None
    logged_in: bool | None = None
    billing: Literal["api_key", "subscription"] | None = None
    models: tuple[Model, ...] | None = None
    problems: tuple[str, ...] = ()  # each with its fix
    details: dict[str, Any] = {}


class QuotaReport(Struct, frozen=True):
    """`usage` is None when there are no figures to be had, and `reason` then says why."""

    transport: str
    usage: dict[str, Any] | None = None
    reason: str | None = None
