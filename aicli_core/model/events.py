"""The one vocabulary that every agent's output is turned into."""

import re
from typing import Any, Literal

from msgspec import Struct

from aicli_core.model.errors import Failure
from aicli_core.model.text import plain


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag=True):
    at: float = 0.0  # seconds since the epoch; the supervisor sets it


class SessionStarted(_Event, frozen=True):
    """Names the session that this run writes to, by which a later job can continue it."""

    id: str


class Message(_Event, frozen=True):
    """Text for the user. With `continues`, it is the next piece of the message before it."""

    text: str
    continues: bool = False


class ToolStarted(_Event, frozen=True):
    """A tool call began. `id` pairs it with its ToolEnded, and `server` is its MCP server, if any.

    If `input` is a dict with a "command", that is how the call is shown.
    """

    id: str
    tool: str
    input: Any = None
    server: str | None = None


class ToolEnded(_Event, frozen=True):
    """A tool call ended. An `exit_code` decides its status.

    `tool`, `input` and `server` are needed only if there was no ToolStarted with this id.
    """

    id: str
    status: Literal["success", "failed", "cancelled", "unknown"]
    output: str = ""
    exit_code: int | None = None
    tool: str = ""
    input: Any = None
    server: str | None = None
    duration_ms: int | None = None
    had_start: bool = False  # the supervisor sets it


class Usage(_Event, frozen=True):
    """What this run has used so far, without the session's earlier turns. Each replaces the last.

    Input includes cached tokens, and output includes reasoning. None means unknown.
    `estimated_usd` is the cost of what `cost_usd` leaves out. The supervisor sets it.
    """

    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    estimated_usd: float | None = None

    @property
    def dollars(self) -> float | None:
        """The whole cost, reported and estimated."""
        dollars: float | None = _add(self.cost_usd, self.estimated_usd)
        return dollars

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            _add(self.input_tokens, other.input_tokens),
            _add(self.cached_input_tokens, other.cached_input_tokens),
            _add(self.output_tokens, other.output_tokens),
            _add(self.cost_usd, other.cost_usd),
            _add(self.estimated_usd, other.estimated_usd),
        )


def _add(first: Any, second: Any) -> Any:
    return second if first is None else first + (second or 0)


class ModelUsed(_Event, frozen=True):
    """The provider's name for the model that the next Usage comes from, by which it is priced."""

    name: str


class Quota(_Event, frozen=True):
    """The account's limits, as seen during a run. The plugin finds them in `attempt.quota`."""

    values: dict[str, Any]


class Details(_Event, frozen=True):
    """More keys for the result's `agentOutput`. Keep them small: they are in the job's record."""

    values: dict[str, Any]


class Notice(_Event, frozen=True):
    """A line for the result's `warnings`."""

    text: str


class Outcome(_Event, frozen=True):
    """The agent's own word that its turn is over: success, unless there is an `error`.

    `answer` replaces the answer gathered from messages. `abort` stops a failed agent at once.
    """

    error: Failure | None = None
    answer: str | None = None
    abort: bool = False


class Waiting(_Event, frozen=True):
    """After a successful Outcome: the agent stays alive for work of its own, such as a build.

    An agent that is silent for 5 seconds after its Outcome is ended. This one gets `limit`
    seconds, or with None until the job's deadline. The next Outcome cancels it.
    """

    what: str
    limit: float | None = None


class Write(_Event, frozen=True):
    """One line for a two-way agent's stdin. It is written exactly once, and is not logged."""

    line: str


class EndInput(_Event, frozen=True):
    """Close a two-way agent's stdin. Give it when no turn and no message is open any more."""


class Delivered(_Event, frozen=True):
    """The agent's output shows that the UserMessage with this id is now in its session.

    One that `send_message` took, and that is not delivered by the end, becomes the next turn.
    """

    id: str


class Remark(_Event, frozen=True):
    """Lines that ai-cli adds to the transcript, such as a check's. No parser may give one."""

    kind: Literal["tool", "output", "note", "warning"]
    text: str


Event = (
    SessionStarted
    | Message
    | ToolStarted
    | ToolEnded
    | Usage
    | ModelUsed
    | Quota
    | Details
    | Notice
    | Outcome
    | Waiting
    | Write
    | EndInput
    | Delivered
    | Remark
)


def tool_summary(call: ToolStarted | ToolEnded) -> str:
    """The call's command, else `server.tool`, else the tool's name."""
    if isinstance(call.input, dict) and isinstance(command := call.input.get("command"), str):
        return command
    if call.server:
        return f"{call.server}.{call.tool}"
    # Agents name an MCP tool mcp__SERVER__TOOL or mcp_SERVER_TOOL. The Node tools also split the
    # prefix of their own server's short name, acm.
    mcp_name = re.fullmatch(r"mcp__(.+?)__(.+)|mcp_([^_]+)_(.+)|(acm)_(.+)", call.tool)
    return ".".join(filter(None, mcp_name.groups())) if mcp_name else call.tool


def text_line(line: str, state: dict[str, Any]) -> list[Message]:
    """For plain-text agents: all lines make one message, with no blank line at either end."""
    line, breaks = plain(line).rstrip("\n"), state.get("line_breaks", 0)
    if not line.strip():
        state["line_breaks"] = breaks and breaks + 1
        return []
    state["line_breaks"] = 1
    return [Message("\n" * breaks + line, continues=breaks > 0)]
