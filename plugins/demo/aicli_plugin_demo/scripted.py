"""A model server on loopback that answers from a script.

    with ScriptedModel() as model:
        model.on("make a file", shell("echo hi > f"), say("done"))
        ...  # point an agent at model.url

A script sees a `Request` and returns a `Reply`; a `Dialect` translates both for one wire format.
"""

import json
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby
from os import PathLike, fspath
from typing import Any, Literal, NamedTuple, Self

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]

# The usage of every reply. Input includes the cached tokens, and output the reasoning.
INPUT_TOKENS, CACHED_TOKENS = 100, 40
OUTPUT_TOKENS, REASONING_TOKENS = 20, 5


class Message(NamedTuple):
    role: Role
    text: str


@dataclass(frozen=True)
class Request:
    """What an agent sent. Header names are in lower case."""

    path: str
    headers: Mapping[str, str]
    body: Json = field(repr=False)
    model: str = ""
    messages: Sequence[Message] = field(default=(), repr=False)
    tools: Sequence[str] = ()

    @property
    def system(self) -> str:
        return "\n".join(text for role, text in self.messages if role == "system")

    @property
    def prompts(self) -> list[str]:
        return [text for role, text in self.messages if role == "user"]

    @property
    def prompt(self) -> str:
        """The latest prompt."""
        return self.prompts[-1] if self.prompts else ""

    @property
    def text(self) -> str:
        """The whole conversation, without the system text."""
        return "\n".join(text for role, text in self.messages if role != "system")

    @property
    def results(self) -> list[str]:
        """The tool results since the latest prompt."""
        return [text for role, text in self._since_prompt() if role == "tool"]

    @property
    def step(self) -> int:
        """How many rounds of tool calls have run since the latest prompt."""
        roles = (role for role, _ in self._since_prompt() if role != "system")
        return sum(role == "tool" for role, _ in groupby(roles))

    def _since_prompt(self) -> Sequence[Message]:
        prompts = [at for at, message in enumerate(self.messages) if message.role == "user"]
        return self.messages[max(prompts, default=0) :]


class Call(NamedTuple):
    """A call to one named tool. A free-form tool takes a string."""

    name: str
    arguments: Json | str


class Shell(NamedTuple):
    """A call to whichever tool runs commands."""

    command: str


class Write(NamedTuple):
    """A call to whichever tool writes files."""

    path: str
    content: str


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call | Shell | Write] = ()
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    finished: bool = True
    chunks: Sequence[str | bytes] | None = None

    def after(self, seconds: float) -> Self:
        return replace(self, delay=seconds)

    def __add__(self, other: "Reply") -> Self:
        """Join the text and calls of two replies: `say("Looking.") + shell("ls")`."""
        return replace(self, text=self.text + other.text, calls=[*self.calls, *other.calls])


Script = Callable[[Request], Reply]


def say(text: str) -> Reply:
    return Reply(text)


def shell(command: str) -> Reply:
    return Reply(calls=[Shell(command)])


def write(path: str | PathLike[str], content: str) -> Reply:
    return Reply(calls=[Write(fspath(path), content)])


def call(name: str, arguments: Json | str) -> Reply:
    return Reply(calls=[Call(name, arguments)])


def fail(status: int, message: str = "", headers: Mapping[str, str] | None = None) -> Reply:
    return Reply(message or f"scripted failure {status}", status=status, headers=headers or {})


def cut_short(text: str = "") -> Reply:
    """A stream that closes after `text`, with no finish reason."""
    return Reply(text, finished=False)


def raw(*chunks: str | bytes, status: int = 200, content_type: str = "text/event-stream") -> Reply:
    """A body sent exactly as given, one write per chunk."""
    return Reply(status=status, headers={"content-type": content_type}, chunks=chunks)


def raw_json(value: object, status: int = 200) -> Reply:
    return raw(json.dumps(value), status=status, content_type="application/json")


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def sse(data: Json) -> str:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def text_of(content: str | list[Json] | None) -> str:
    """Flatten content that is either a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


class Dialect(ABC):
    """One wire format, and the tool names of the agent that speaks it."""

    @abstractmethod
    def accepts(self, request: Request) -> bool: ...

    @abstractmethod
    def parse(self, request: Request) -> Request:
        """Fill in the model, messages and tools."""

    @abstractmethod
    def tool_call(self, request: Request, action: Shell | Write) -> Call:
        """Name the agent's usual tool, even if it was not offered."""

    @abstractmethod
    def answer(self, request: Request, text: str, calls: list[Call], finished: bool) -> Reply:
        """Render a successful reply as a raw one."""

    def error(self, status: int, message: str) -> Json:
        return {"error": {"message": message, "type": "scripted_error", "code": status}}

    def side_reply(self, request: Request) -> Reply | None:
        """Answer housekeeping, such as a request for a title, that scripts should not see."""
        return None

    def render(self, request: Request, reply: Reply) -> Reply:
        if reply.chunks is not None:
            return reply
        if reply.status != 200:
            wire = raw_json(self.error(reply.status, reply.text), reply.status)
        else:
            calls = [c if isinstance(c, Call) else self.tool_call(request, c) for c in reply.calls]
            wire = self.answer(request, reply.text, calls, reply.finished)
        return replace(wire, headers={**wire.headers, **reply.headers}, delay=reply.delay)


class ChatCompletions(Dialect):
    """OpenAI chat completions, with the tools of ai-cli's own API agent."""

    def accepts(self, request: Request) -> bool:
        return request.path.endswith("/chat/completions")

    def parse(self, request: Request) -> Request:
        body = request.body
        messages = [
            Message(message["role"].replace("developer", "system"), text_of(message.get("content")))
            for message in body["messages"]
        ]
        tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
        return replace(request, model=body["model"], messages=messages, tools=tools)

    def tool_call(self, request: Request, action: Shell | Write) -> Call:
        return Call("bash" if isinstance(action, Shell) else "write_file", action._asdict())

    def answer(self, request: Request, text: str, calls: list[Call], finished: bool) -> Reply:
        message: Json = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [self._encode(*numbered) for numbered in enumerate(calls)]
        head = {"id": new_id("chatcmpl"), "created": 0, "model": request.model}
        end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        }

        def chunks() -> Iterator[str]:
            chunk = {**head, "object": "chat.completion.chunk"}
            yield sse({**chunk, "choices": [{"index": 0, "delta": message}]})
            if finished:
                yield sse({**chunk, "choices": [{**end, "delta": {}}]})
                yield sse({**chunk, "choices": [], "usage": usage})
                yield "data: [DONE]\n\n"

        if request.body.get("stream"):
            return raw(*chunks())
        choices = [{**end, "message": message}]
        body = json.dumps({**head, "object": "chat.completion", "choices": choices, "usage": usage})
        return raw(body if finished else body[: len(body) // 2], content_type="application/json")

    @staticmethod
    def _encode(index: int, call: Call) -> Json:
        # A string goes out as it is, so that a script can send malformed arguments.
        text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        function = {"name": call.name, "arguments": text}
        return {"index": index, "id": new_id("call"), "type": "function", "function": function}


class ScriptedModel:
    """The server. `script` answers the prompts that no `on` rule matches."""

    def __init__(
        self,
        script: Script = lambda request: say("hello world"),
        dialects: Sequence[Dialect] = (ChatCompletions(),),
        address: str = "127.0.0.1",
    ) -> None:
        self.script = script
        self.requests: list[Request] = []
        self._dialects = dialects
        self._rules: list[tuple[str, Sequence[Reply | Script]]] = []
        self._routes: dict[str, Reply | Script] = {}
        self._server = _Server(address, self._respond)
        self.url = f"http://{address}:{self._server.server_port}"

    def on(self, marker: str, first: Reply | Script, *rest: Reply | Script) -> None:
        """Play these steps when the latest prompt contains `marker`; the newest rule wins.

        The step is read from the conversation, so parallel and resumed jobs can share a rule.
        """
        self._rules.append((marker, (first, *rest)))

    def route(self, path: str, reply: Reply | Script) -> None:
        """Serve `path`, whatever the method and query, with a `raw` or `raw_json` reply."""
        self._routes[path] = reply

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, request: Request) -> Reply:
        if request.path in self._routes:
            return _play(self._routes[request.path], request)
        for dialect in self._dialects:
            if dialect.accepts(request):
                request = dialect.parse(request)
                return dialect.render(request, dialect.side_reply(request) or self._reply(request))
        return raw_json({"error": {"message": f"no route for {request.path}"}}, 404)

    def _reply(self, request: Request) -> Reply:
        self.requests.append(request)
        for marker, steps in reversed(self._rules):
            if marker in request.prompt:
                # Repeating a final tool call would never end the turn.
                step = steps[request.step] if request.step < len(steps) else say("done")
                return _play(step, request)
        return self.script(request)


def _play(step: Reply | Script, request: Request) -> Reply:
    return step if isinstance(step, Reply) else step(request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # many jobs may connect at once

    def __init__(self, address: str, respond: Script) -> None:
        super().__init__((address, 0), _Handler)
        self.respond = respond
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # agents get killed in mid-request
            super().handle()

    def do_POST(self) -> None:
        reply = self.server.respond(self._read())
        if self.server.closing.wait(reply.delay):
            return
        self.send_response(reply.status)
        for name, value in {**reply.headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [reply.text] if reply.chunks is None else reply.chunks:
            self.wfile.write(chunk.encode() if isinstance(chunk, str) else chunk)

    do_GET = do_POST

    def _read(self) -> Request:
        headers = {name.lower(): value for name, value in self.headers.items()}
        content = self.rfile.read(int(headers.get("content-length", 0)))
        body: Json = {}
        with suppress(ValueError):  # extra routes may get a form, or nothing
            body = json.loads(content)
        return Request(self.path.partition("?")[0], headers, body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
