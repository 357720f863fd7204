"""What the store holds about jobs and sessions. Times are seconds since the epoch."""

from binascii import crc32
from typing import Any, Literal

from msgspec import Struct, field

from aicli_core.model.errors import Failure
from aicli_core.model.events import Message, Outcome, ToolStarted, Usage, Waiting
from aicli_core.model.messages import Attachment
from aicli_core.model.needs import Needs
from aicli_core.model.redaction import Fingerprint

Status = Literal["queued", "running", "completed", "failed"]
Access = Literal["read-only", "workspace", "full"]
ACCESS_LEVELS: tuple[Access, ...] = ("read-only", "workspace", "full")


class Record(Struct, frozen=True, omit_defaults=True):
    """Frozen data that can be stored. Defaults are left out, so none may ever change."""


class Target(Record, frozen=True):
    """Where a model name leads.

    `name` is what the user typed, perhaps an alias, and `model` what the agent is told. None
    leaves the choice of model, or of effort, to the agent.
    """

    agent: str
    model: str | None = None
    name: str | None = None
    effort: str | None = None


class Request(Record, frozen=True):
    """The arguments of a `run` call, checked and with their defaults filled in.

    The prompt is not here: use `host.prompt(job)`. `options` holds the arguments that plugins
    added with `run_options`, as far as the caller gave them. `sandbox` names the sandbox that
    enforces `access`. With None, that is left to the agent.
    """

    folder: str
    target: Target
    access: Access = "full"
    name: str | None = None
    session_id: str | None = None
    fork: bool = False
    has_system_prompt: bool = False
    timeout: float = 0  # in seconds; 0 is no deadline
    after: tuple[int, ...] = ()
    options: dict[str, Any] = {}
    sandbox: str | None = None
    attachments: tuple[Attachment, ...] = ()
    dirs: tuple[str, ...] = ()
    agent_args: tuple[str, ...] = ()
    pool: str | None = None  # the argument `on`
    presets: tuple[str, ...] = ()  # the arguments that came from plugins, and not from the caller
    defaults: tuple[str, ...] = ()  # those of them that nobody chose for this job
    after_batches: tuple[int, ...] = ()  # their jobs join `after` as this one leaves the queue


class Batch(Record, frozen=True):
    """The jobs of one `run` with `each` or `models`, and their follow-ups and retries.

    It has a `pid` that no job has. `size` is how many jobs it began with. `rivals` are several
    models' tries at the same task.
    """

    pid: int
    size: int
    rivals: bool = False
    over_mcp: bool = False  # a model asked for it, and not a person or a program


class Step(Record, frozen=True):
    """A job's place among several that one call of a plugin's tool started, each after the last.

    `first` is the pid of the first of them, and None in that one.
    """

    first: int | None
    is_last: bool


class ProcessId(Record, frozen=True):
    """Names one process for good. A pid alone would not, as the system reuses pids."""

    pid: int
    started: str


class HeldText(Record, frozen=True):
    """The end of a streamed message, which waits as the next piece might make a secret of it."""

    piece: Message
    shown: int = 0  # how many of its characters have been recorded all the same


class Checkpoint(Record, frozen=True):
    """How far an attempt's output has been parsed, so that a successor can go on from there."""

    stdout_offset: int = 0
    state: dict[str, Any] = {}
    open_tools: dict[str, ToolStarted] = {}
    in_message: bool = False
    stderr_offset: int = 0
    waiting: Waiting | None = None
    held: HeldText | None = None


class Input(Record, frozen=True):
    """What a two-way agent has been sent so far."""

    steers: bool = False
    taken: tuple[str, ...] = ()  # the ids of the messages that its plugin took, the prompt's first
    batches: int = 0  # of lines, each in a file for the relay
    ended: bool = False


class Attempt(Record, frozen=True):
    """One run of one agent. A job has several if plugins asked for a `Retry`, or after a `send`.

    Once it has `ended`, `error` is None if it went well. `usage`, `quota` and `details` are what
    the agent's events of those names said last. For its answer, use `host.answer(job)`.
    """

    target: Target
    resumed: str | None = None  # the session that the agent itself was asked to continue
    in_place: bool = False  # it adds to that session, and does not fork it
    handoff_from: str | None = None
    text_only: bool = False
    process: ProcessId | None = None
    relay: ProcessId | None = None
    input: Input | None = None  # None unless the command is two-way
    prompted_by: tuple[str, ...] = ()  # the ids of the inbox's messages that are in its prompt
    steered_by: tuple[str, ...] = ()  # and of those that reached it later
    stdout_start: int = 0  # in bytes: all attempts of a job append to the same files
    stderr_start: int = 0
    checkpoint: Checkpoint = field(default=Checkpoint(), name="reading")
    session_id: str | None = None
    answer_start: int = 0
    answer_chars: int = 0
    tool_calls: int = 0
    usage: Usage = Usage()
    model_used: str | None = None
    quota: dict[str, Any] = {}
    details: dict[str, Any] = {}
    outcome: Outcome | None = None
    exit_code: int | None = None
    error: Failure | None = None
    ended: float | None = None

    @property
    def has_begun(self) -> bool:
        """Whether its output shows that the agent has the prompt."""
        return bool(self.tool_calls or self.answer_chars or self.steered_by)

    @property
    def messages_taken(self) -> tuple[str, ...]:
        """If it failed before it had begun, the messages in its prompt are waiting again."""
        return self.prompted_by + self.steered_by if self.has_begun or not self.error else ()


class Job(Record, frozen=True):
    """One `run` call and what has become of it. A hook changes it by returning an `Update`.

    `pid` is ai-cli's own number for the job, not a process's. `started` is when it left the queue.
    `workdir` is where the agent runs: the request's folder, unless a plugin moved the job.
    `notes` has each plugin's private data under the plugin's name.
    """

    pid: int
    request: Request
    workdir: str
    created: float
    status: Status = "queued"
    started: float | None = None
    ended: float | None = None
    error: Failure | None = None
    attempts: tuple[Attempt, ...] = ()
    warnings: tuple[str, ...] = ()
    passed_check: bool | None = None  # the latest Check of its agent's work, if there was one
    last_activity: str = ""
    events_size: int = 0  # readers stop here: what lies beyond may be half written
    inbox_closed: bool = False  # it is about to end, so `send` has to wait for that
    undelivered: tuple[str, ...] = ()  # the start of each message that its agent never got
    may_still_run: bool = False  # it has ended here, but its worker could not be told
    supervisor: int | None = None  # the process to wake when there is news

    # Its place among other jobs, and its limits.
    depth: int = 0
    ancestors: tuple[int, ...] = ()  # the jobs that it was started from, outermost first
    batch: Batch | None = None
    item: str | None = None  # its item of `each`
    step: Step | None = None
    previous: int | None = None  # the job that it is a follow-up or a retry of
    first: int | None = None  # the job with which that line began
    is_retry: bool = False
    continues_in_place: bool = False
    waits_for: tuple[int, ...] = ()
    max_concurrent: int = 1
    max_log_bytes: int = 0
    resumes_at: float | None = None  # it went back into the queue, until then
    slept: float = 0  # seconds suspended or requeued, which its deadline does not count
    takeovers: int = 0  # how many successors have replaced a dead supervisor
    secrets: tuple[Fingerprint, ...] = ()  # for processes that have not the job's environment

    # Its plugins, and what their Updates have set.
    plugins: dict[str, str] = {}  # name to module
    result: dict[str, Any] = {}
    output: dict[str, Any] = {}
    key_owners: dict[str, str] = {}  # the plugin that set each key of those two
    notes: dict[str, Any] = {}
    holds: tuple[str, ...] = ()
    settled: bool = False
    has_fallback: bool = False
    skips_agent: bool = False  # its first attempt is an empty one
    output_schema: dict[str, Any] | None = None
    needs: Needs = Needs()
    paths: dict[str, str] = {}

    @property
    def lane(self) -> int:
        """Jobs in one lane share their slots: those of a pool, or else those of one depth.

        Only nested jobs have a lane above 0, which the store uses to find them.
        """
        if self.request.pool is None:
            return self.depth
        lane = crc32(self.request.pool.encode()) + (1 << 32)
        return lane if self.depth else -lane

    @property
    def target(self) -> Target:
        """The agent and model of the latest attempt, or of the request before the first."""
        return self.attempts[-1].target if self.attempts else self.request.target

    @property
    def session_id(self) -> str | None:
        """The session that the latest attempt writes to, once the agent has named it."""
        return self.attempts[-1].session_id if self.attempts else None

    @property
    def usage(self) -> Usage:
        """The total over all attempts."""
        return sum((attempt.usage for attempt in self.attempts), Usage())


class DamagedJob(Job, frozen=True):
    """Stands in for a job whose record cannot be read. Only its pid and status are true."""


class Session(Record, frozen=True):
    """A conversation with an agent, which a later job can continue by its `id`.

    It outlives its jobs. The other fields are those of the job that last wrote to it, `pid`.
    """

    id: str
    target: Target
    access: Access
    folder: str
    workdir: str
    pid: int
    parent: str | None = None  # the session that it was forked or handed off from
    usage: Usage = Usage()  # over all its turns, those before a fork included
    pool: str | None = None  # if its agent's own files are on a worker
    history: tuple[str, ...] = ()  # the newest turns, as text
