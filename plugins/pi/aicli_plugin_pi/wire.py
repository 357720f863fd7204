"""The shapes of Pi's JSON lines."""

from typing import Any

from msgspec import Struct, field

from aicli_core.api import json_line_reader


class Cost(Struct):
    total: float = 0


class Tokens(Struct, rename="camel"):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: Cost = field(default_factory=Cost)


class Block(Struct):
    type: str = ""
    text: str = ""


class Content(Struct):
    content: str | list[Block] = ""

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(block.text for block in self.content if block.type == "text")


class ChatMessage(Content, rename="camel"):
    role: str = ""
    provider: str = ""
    model: str = ""
    usage: Tokens | None = None
    stop_reason: str = ""
    error_message: str = ""


class Exit(Struct):
    exit_code: int | None = None


class Result(Content, rename="camel"):
    """Of a tool call, or of a compaction."""

    structured_content: Exit = field(default_factory=Exit)
    usage: Tokens | None = None


class Data(Struct, rename="camel"):
    disposition: str = ""
    session_id: str = ""
    message_count: int | None = None
    is_streaming: bool = False


class Line(Struct, rename="camel"):
    type: str
    # A response, or an extension's request
    id: str = ""
    command: str = ""
    success: bool = False
    data: Data = field(default_factory=Data)
    error: str = ""
    method: str = ""
    title: str = ""
    # An event
    message: ChatMessage | str = ""
    tool_call_id: str = ""
    tool_name: str = ""
    args: Any = None
    result: Result = field(default_factory=Result)
    is_error: bool = False
    steering: list[str] = []
    attempt: int = 0
    error_message: str = ""


read_line = json_line_reader(Line)
