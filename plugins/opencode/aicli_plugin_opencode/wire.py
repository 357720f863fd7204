"""The shapes of OpenCode's JSON lines, and of those that observer.cjs adds."""

from typing import Any

from msgspec import Struct, field

from aicli_core.api import json_line_reader


class Span(Struct):
    start: int
    end: int


class Metadata(Struct):
    exit: int | None = None
    session_id: str = field(default="", name="sessionId")


class Call(Struct):
    status: str
    input: Any = None
    output: str = ""
    error: str = ""
    metadata: Metadata = field(default_factory=Metadata)
    time: Span | None = None


class Cache(Struct):
    read: int = 0
    write: int = 0


class Tokens(Struct, omit_defaults=True):
    input: int | None = None
    output: int | None = None
    reasoning: int | None = None
    total: int | None = None
    cache: Cache | None = None


class Part(Struct):
    id: str = ""
    session_id: str = field(default="", name="sessionID")
    message_id: str = field(default="", name="messageID")
    text: str = ""
    synthetic: bool = False
    tool: str = ""
    call_id: str = field(default="", name="callID")
    state: Call | None = None
    reason: str = ""
    tokens: Tokens | None = None
    cost: float | None = None


class ErrorData(Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None
    response_headers: dict[str, str] = {}


class Error(Struct):
    name: str = "Error"
    data: ErrorData = field(default_factory=ErrorData)


class Reply(Struct):
    id: str
    model: str
    summary: bool = False


class Retry(Struct):
    """`next` is the time of the next try and `wait` the pause until then, in milliseconds."""

    attempt: int
    next: float
    wait: float
    message: str = ""
    status: int | None = None


class Line(Struct):
    type: str
    id: str = ""
    session_id: str = field(default="", name="sessionID")
    part: Part = field(default_factory=Part)
    error: Error = field(default_factory=Error)
    reply: Reply | None = None
    retry: Retry | None = None


read_line = json_line_reader(Line)
