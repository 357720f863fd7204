"""What the store holds about jobs and sessions. Times are seconds since the epoch."""

from typing import Any, Literal

from msgspec import Struct

from aicli_core.model.errors import Failure
from aicli_core.model.events import Outcome, ToolStarted, Usage, Waiting

Status = Literal["queued", "running", "completed", "failed"]
Access = Literal["read-only", "workspace", "full"]
ACCESS_LEVELS: tuple[Access, ...] = ("read-only", "workspace", "full")


class Record(Struct, frozen=True, omit_defaults=True):
    """Frozen data that can be stored."""


class Target(Record, frozen=True):
    """Where a model name leads. `model` is what the agent is told, `name` what the user typed."""

    agent: str
    model: str | None = None
    name: str | None = None
    effort: str | None = None


class Request(Record, frozen=True):
    """A checked `run` call. Its prompts are in the job's folder."""

    folder: str
    target: Target
    access: Access = "full"
    name: str | None = None
    session_id: str | None = None
    fork: bool = False
    has_system_prompt: bool = False
    timeout: float = 0
    after: tuple[int, ...] = ()
    options: dict[str, Any] = {}  # the plugins' `run_options` that were given


class ProcessId(Record, frozen=True):
    """A pid is reused; with its start time it names one process."""

    pid: int
    started: str


class Reading(Record, frozen=True):
    """How far an attempt's output has been parsed, so that a successor can go on from there."""

    stdout_offset: int = 0
    state: dict[str, Any] = {}
    open_tools: dict[str, ToolStarted] = {}
    in_message: bool = False
    stderr_offset: int = 0
    waiting: Waiting | None = None


class Attempt(Record, frozen=True):
    """One run of one agent."""

    target: Target
    resumed: str | None = None  # the session that the agent itself was asked to continue
    in_place: bool = False
    handoff_from: str | None = None
    text_only: bool = False
    process: ProcessId | None = None
    stdout_start: int = 0
    stderr_start: int = 0
    reading: Reading = Reading()
    session_id: str | None = None
    answer_start: int = 0  # in bytes, into the job's answer file
    answer_chars: int = 0
    tool_calls: int = 0
    usage: Usage = Usage()
    quota: dict[str, Any] = {}
    details: dict[str, Any] = {}
    outcome: Outcome | None = None
    exit_code: int | None = None
    error: Failure | None = None
    ended: float | None = None


class Job(Record, frozen=True):
    pid: int
    request: Request
    workdir: str  # where the agent runs: the request's folder, unless a plugin moved it
    created: float
    status: Status = "queued"
    started: float | None = None
    ended: float | None = None
    error: Failure | None = None
    attempts: tuple[Attempt, ...] = ()
    warnings: tuple[str, ...] = ()
    last_activity: str = ""
    events_size: int = 0  # readers stop here: what lies beyond may be half written

    depth: int = 0
    ancestors: tuple[int, ...] = ()
    continues_in_place: bool = False
    waits_for: tuple[int, ...] = ()
    max_concurrent: int = 1
    max_log_bytes: int = 0
    has_fallback: bool = False
    takeovers: int = 0  # how many successors have replaced a dead supervisor

    plugins: dict[str, str] = {}  # name to module, of those that its supervisor loads
    result: dict[str, Any] = {}
    output: dict[str, Any] = {}
    notes: dict[str, Any] = {}
    holds: tuple[str, ...] = ()

    @property
    def target(self) -> Target:
        return self.attempts[-1].target if self.attempts else self.request.target

    @property
    def session_id(self) -> str | None:
        return self.attempts[-1].session_id if self.attempts else None

    @property
    def usage(self) -> Usage:
        return sum((attempt.usage for attempt in self.attempts), Usage())


class Session(Record, frozen=True):
    """A conversation. It outlives its jobs."""

    id: str
    target: Target
    access: Access
    folder: str
    workdir: str
    pid: int  # the job that last wrote to it
    parent: str | None = None
    usage: Usage = Usage()  # over all its turns, those before a fork included
    history: tuple[str, ...] = ()  # the newest turns, as text
