"""The lines of Claude's stream-json output, with only the fields that are read."""

from typing import Any

from msgspec import Struct, field

from aicli_core.api import json_line_reader


class Text(Struct, gc=False):
    text: str = ""


class Block(Struct, gc=False):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: str | list[Text] | Text | None = None
    is_error: bool | None = None


class Tokens(Struct, gc=False):
    input_tokens: int | None = None  # without the two kinds of cached tokens
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class ModelTokens(Struct, rename="camel", gc=False):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = field(default=None, name="costUSD")


class Body(Struct, gc=False):
    id: str = ""
    content: list[Block] | str = ""
    usage: Tokens | None = None
    model: str = ""

    @property
    def blocks(self) -> list[Block]:
        return [] if isinstance(self.content, str) else self.content


class Assistant(Struct, tag="assistant", gc=False):
    message: Body
    parent_tool_use_id: str | None = None  # set on a sub-agent's lines
    error: str | None = None


class User(Struct, tag="user", gc=False):
    message: Body
    parent_tool_use_id: str | None = None


class Task(Struct, gc=False):
    task_id: str = ""
    task_type: str = ""
    description: str = ""


class System(Struct, tag="system", gc=False):
    subtype: str = ""
    session_id: str = ""
    # session_state_changed
    state: str = ""
    # permission_denied
    tool_name: str = ""
    message: Any = None
    # model_fallback and its like
    original_model: str = ""
    fallback_model: str = ""
    trigger: str = ""
    # api_retry
    error: str | None = None
    error_status: int | None = None
    attempt: int = 0
    retry_delay_ms: float = 0
    # background_tasks_changed
    tasks: list[Task] = []
    # task_notification
    task_id: str = ""
    status: str = ""
    summary: str = ""
    duration_ms: float = 0


class Lifecycle(Struct, tag="command_lifecycle"):
    command_uuid: str = ""
    state: str = ""
    wakeup_source: str = ""


class ControlRequest(Struct, tag="control_request"):
    request_id: Any = None


class Piece(Struct, gc=False):
    type: str = ""
    usage: Tokens | None = None


class Partial(Struct, tag="stream_event", gc=False):
    """A piece of a reply as it arrives. Sub-agents' replies come only whole."""

    event: Piece


class RateLimit(Struct, tag="rate_limit_event"):
    rate_limit_info: dict[str, Any]


class Result(Struct, tag="result"):
    # These two decide success, so an odd value must not become the default.
    subtype: Any = ""
    is_error: Any = False
    session_id: str = ""
    result: str | None = None
    num_turns: int | None = None
    local_command: str | None = None
    user_message_uuid: str | None = None
    structured_output: Any = None
    errors: list[str] = []
    api_error: str | None = None
    api_error_status: int | None = None
    stop_reason: str | None = None
    terminal_reason: str | None = None
    safety_stops: int = 0
    usage: Tokens | None = None
    total_cost_usd: float | None = None
    model_usage: dict[str, Any] | None = field(default=None, name="modelUsage")
    model_usage_since_last_result: dict[str, Any] | None = None


read = json_line_reader(
    Partial | Assistant | User | System | Lifecycle | ControlRequest | RateLimit | Result
)
