"""The lines of `codex app-server`, with only the fields that are read."""

from typing import Any

from msgspec import Struct

from aicli_core.api import json_line_reader


class _Record(Struct, rename="camel", gc=False):
    pass


class Text(_Record):
    text: str = ""


class Reason(_Record):
    message: str = ""
    additional_details: str | None = None

    def __str__(self) -> str:
        details = self.additional_details
        return f"{self.message} ({details})" if details else self.message


class McpResult(_Record):
    content: list[Text] = []


class Tagged(_Record):
    type: str = ""


class Change(_Record):
    path: str
    kind: Tagged


class Item(_Record):
    type: str
    id: str = ""
    status: str = "completed"
    client_id: str | None = None  # ours, of a user's message
    text: str = ""
    command: str = ""
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: tuple[Change, ...] = ()
    query: str = ""
    server: str | None = None
    tool: str = ""
    arguments: Any = None
    prompt: str | None = None
    result: McpResult | None = None
    error: Reason | None = None
    agent_thread_id: str = ""
    agent_path: str = ""


class Turn(_Record):
    id: str
    status: str = ""
    error: Reason | None = None


class Tokens(_Record):
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None


class TokenUsage(_Record):
    total: Tokens  # of the thread
    last: Tokens  # of the latest model call


class Params(_Record):
    thread_id: str | None = None
    turn_id: str = ""
    item: Item | None = None
    turn: Turn | None = None
    token_usage: TokenUsage | None = None
    error: Reason | None = None
    will_retry: bool = False
    message: str = ""
    summary: str = ""
    details: str | None = None
    from_model: str = ""
    to_model: str = ""


class Named(_Record):
    id: str


class Requirements(_Record):
    cli_auth_credentials_store: str | None = None


class Result(_Record):
    model: str | None = None
    thread: Named | None = None
    active_permission_profile: Named | None = None
    turn: Turn | None = None
    requirements: Requirements | None = None


class Line(_Record):
    """A notification has a method, a response has an id, and a request has both."""

    method: str = ""
    id: str | int | None = None
    params: Params | None = None
    result: Result | None = None
    error: Reason | None = None


read = json_line_reader(Line)
