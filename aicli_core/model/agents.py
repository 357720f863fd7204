"""What an agent's plugin and the core say to each other."""

from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from aicli_core.model.jobs import Access, Session
from aicli_core.model.messages import Attachment
from aicli_core.model.needs import Needs


class Binary(Struct, frozen=True):
    """How to find an agent's CLI.

    The first variable in `overrides` that is set names it. Otherwise it is looked for in
    `locations`, which may hold ~ and variables, and then by `name` on PATH. `install` is a command
    that installs it, for error messages.
    """

    name: str
    overrides: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()
    install: str = ""


class Alias(Struct, frozen=True):
    """What another name for a model stands for: the model and, unless one is given, an effort."""

    model: str
    effort: str | None = None


class Agent(Struct, frozen=True, kw_only=True):
    """An agent, and what it can do. The core refuses a run that asks for more.

    `id` is its name in results and in AGENT:MODEL. `binary` is None for an agent with no CLI.
    `models` are listed by `ai-cli models`, and route to it without `match_model`.

    `access` has the levels that it can enforce by itself. In a sandbox, every agent also has
    `workspace`. `private` has the full paths of its login and state, which a sandbox hides from
    every command that does not declare a need for them.
    """

    id: str
    binary: Binary | None = None
    models: tuple[str, ...] = ()
    aliases: dict[str, Alias] = {}
    efforts: tuple[str, ...] = ()
    model_efforts: dict[str, tuple[str, ...]] = {}  # further efforts that only some models take
    access: tuple[Access, ...] = ("full",)
    sandboxed_shell: bool = False  # by itself, it can offer a confined shell at `workspace`
    private: tuple[str, ...] = ()
    forks: Literal["never", "on_request", "always"] = "never"
    resumes_elsewhere: bool = True  # can continue a session in another folder than its first
    keeps_unanswered: bool = True  # a prompt stays in its session even if no reply came
    needs_sigkill: bool = False  # at SIGTERM it would take the turn out of its session
    system_prompt: bool = False
    steers: bool = False  # as a two-way command, it takes messages in the middle of a turn
    # What it reports after each model call. With "cost", that may be only at the end of a turn.
    running_usage: Literal["none", "tokens", "cost"] = "none"
    media_types: tuple[str, ...] = ()  # of the attachments that it takes; text needs no support
    takes_dirs: bool = False  # it honours `Launch.dirs`
    takes_args: bool = False  # and `Launch.agent_args`
    max_prompt_chars: int | None = None
    joins_messages: bool = False  # the answer is all its messages, not just the last
    preferred: bool = False  # the default agent, when it is installed
    dynamic_models: dict[str, Any] = {}  # its entry under `dynamicModelBackends` in `models`
    patient_mcp_clients: tuple[str, ...] = ()  # its names as an MCP client, if calls may take 180 s
    object_only_mcp_clients: tuple[str, ...] = ()  # likewise, if it rejects a bare JSON array


class Variables(Struct, frozen=True, kw_only=True):
    """The environment variables that an agent needs, to log in and to find its settings.

    `patterns` are the names that its CLI reads, with `*` for any text. `configured` are those that
    the user's config names for a provider, whether they are set or not. `transient` are set by the
    agent for the programs that it runs. They describe that one run, so they are not to be passed
    on even if they fit a pattern.
    """

    patterns: tuple[str, ...] = ()
    configured: tuple[str, ...] = ()
    transient: tuple[str, ...] = ()


class Rank(IntEnum):
    """How well a model name fits an agent. The highest claim wins, and a tie is refused."""

    USER_PREFIX = 10  # a prefix that the user named, which must not capture an agent's own
    PREFIX = 20
    EXACT = 30


class Claim(Struct, frozen=True):
    """An agent's claim on a model name, as strong as its `rank`.

    `model` is what the agent will be told. None leaves the choice to the agent.
    """

    rank: int
    model: str | None


class Launch(Struct, frozen=True, kw_only=True):
    """Everything that one run of an agent is to be given, already checked against its `Agent`.

    `access` is one of the agent's own levels: `full` if it has to leave `workspace` to the sandbox.
    In a sandbox, `job_dir` is a new folder for each attempt, and the agent may write there.
    """

    program: tuple[str, ...]  # the start of argv; empty for an agent with no binary
    prompt: str
    workdir: str
    job_dir: Path  # private, and kept until cleanup: the place for files that the agent needs
    quoted_chars: int = 0  # how much of the prompt is quoted material, before the caller's text
    model: str | None = None
    effort: str | None = None
    access: Access = "full"
    sandboxed: bool = False  # ai-cli's sandbox will enforce the job's access
    system_prompt: str | None = None
    session_id: str | None = None
    fork: bool = False
    session: Session | None = None  # the record of `session_id`, if there is one
    output_schema: dict[str, Any] | None = None  # also in the prompt, so enforcing it is optional
    has_fallback: bool = False  # another model takes over after a rate_limit or auth error
    options: dict[str, Any] = {}  # what the caller gave for plugins' `run_options`
    attachments: tuple[Attachment, ...] = ()  # to go with the prompt
    dirs: tuple[str, ...] = ()  # more folders that it may write
    agent_args: tuple[str, ...] = ()  # the user's own flags for the CLI
    notes: dict[str, Any] = {}  # as in the Job
    earlier_attempts: int = 0  # of this job
    copies: dict[str, str] = {}  # by folder, the copy that the agent sees at another path instead

    @property
    def unrestricted(self) -> bool:
        """Whether the agent should turn off its own prompts and limits, and offer every tool."""
        return self.access == "full" or (self.sandboxed and self.access == "workspace")


class Command(Struct, frozen=True):
    """A process that a job runs: its agent, or a check. No shell is involved.

    `env` changes the job's environment, and None there removes a variable. `cwd` defaults to the
    job's `workdir`. Plugins may change any of it in `wrap_command`.

    `stdin` is all that it can read, unless it is `two_way`. Then that is only the start, and the
    prompt is not in it: the plugin gets the prompt in `send_message`, and writes the rest.

    Sandboxes do not nest, so a `read-only` command with `own_sandbox` is not put in ai-cli's. It
    gets `hidden`, and its plugin has to hide those paths and set `sandboxed` at OWN_SANDBOX.
    """

    argv: list[str]
    stdin: str = ""
    env: dict[str, str | None] = {}
    cwd: str | None = None
    terminal: bool = False  # run it on a pseudo-terminal
    text_only: bool = False  # gives no Outcome: an answer and exit code 0 are success
    state: dict[str, Any] = {}  # what `parse_output` starts with
    purpose: str = "agent"  # or the key of the Check that it is run for
    needs: Needs = Needs()  # if it is run in a sandbox
    sandboxed: bool = False  # set by the plugin that has wrapped it in one
    own_sandbox: bool = False
    hidden: tuple[str, ...] | None = None
    two_way: bool = False
    piped_output: bool = False  # for a program that cannot write its stdout to a file

    def __post_init__(self) -> None:
        if self.terminal and (self.stdin or self.two_way):
            raise ValueError("A command on a terminal takes no stdin: use an argument or a file")


class Stage(IntEnum):
    """The turns in which plugins wrap a Command. A later stage's program runs an earlier one's."""

    ENVIRONMENT = 10  # variables, and launchers that set up a project's tools
    TERMINAL = 20
    SANDBOX = 30
    OWN_SANDBOX = 40


class Model(Struct, frozen=True):
    """A model that an agent's CLI lists: its name as `run` takes it, and its efforts."""

    name: str
    efforts: tuple[str, ...] = ()


class Health(Struct, frozen=True, kw_only=True):
    """What an agent says about itself, for `doctor`. None means that it cannot tell.

    Each of `problems` is a sentence with its fix. `details` are more keys for the agent's entry.
    """

    version: str | None = None
    logged_in: bool | None = None
    billing: Literal["api_key", "subscription"] | None = None
    models: tuple[Model, ...] | None = None
    problems: tuple[str, ...] = ()
    details: dict[str, Any] = {}


class QuotaWindow(Struct, frozen=True):
    """One of an account's limits, such as "5 hours" or "week", and how much of it is used.

    `resets` says when it starts afresh, as a time or in the agent's own words.
    """

    name: str
    percent_used: float
    resets: str | None = None


class QuotaReport(Struct, frozen=True):
    """An account's quota. `transport` is a word for how the agent was asked.

    `windows` are the limits in a form that every agent shares, and `usage` is the agent's own JSON.
    With neither there are no figures to be had, and `reason` says why.
    """

    transport: str
    usage: dict[str, Any] | None = None
    reason: str | None = None
    windows: tuple[QuotaWindow, ...] = ()
