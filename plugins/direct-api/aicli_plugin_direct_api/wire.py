"""What passes between the SDKs and the network.

Requests get the provider's URL and headers. Replies are cut off at a limit, and reach the SDK as a
well-formed stream even if the server sent a sloppy one or a single JSON body.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpx2
import msgspec

from aicli_core.api import clip, json_line_reader
from aicli_plugin_direct_api.failures import ErrorReport
from aicli_plugin_direct_api.network import MAX_REPLY_BYTES, proxy_for
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply
from aicli_plugin_direct_api.task import Failed, Json

SILENCE_SEC = 900  # a local model can be silent for minutes
TIMEOUT = httpx2.Timeout(SILENCE_SEC, connect=20)
_MAX_ERROR_BYTES = 256 * 1024
_ERROR_BODY_SEC = 10
_MAX_BATCH = 256
_PAUSE = "ai-cli.pause"
_EVENT_STREAM = {"content-type": "text/event-stream"}
_STREAM_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
# The SDKs add other headers from OPENAI_* and ANTHROPIC_* variables, which are not this provider's.
_SDK_HEADERS = ("content-type", "anthropic-beta")

_read_json = json_line_reader(Any)


class Wire(httpx2.AsyncBaseTransport):
    """Set `reply` before each request: it takes in what the server sends."""

    reply: Reply

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        network = httpx2.AsyncHTTPTransport(proxy=proxy_for(provider))
        self._client = httpx2.AsyncClient(transport=network, timeout=TIMEOUT)
        self._response: httpx2.Response | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await self.hang_up()
        self.reply.error = None
        headers = httpx2.Headers({k: v for k, v in request.headers.items() if k in _SDK_HEADERS})
        headers.update(self._provider.request_headers(self.reply.api_format))
        url = self._provider.url(self.reply.api_format)
        ours = self._client.build_request("POST", url, content=request.content, headers=headers)
        self._response = response = await self._client.send(ours, stream=True)
        if response.is_success:
            stream = _Reader(response, self.reply).stream()
            return httpx2.Response(200, headers=_EVENT_STREAM, content=stream)
        # The error goes on to Pydantic AI, which sorts it and recovers from some.
        body = await _error_body(response)
        said = _read_json(body) or body.strip()
        self.reply.error = ErrorReport(said, response.status_code, response.headers)
        return httpx2.Response(response.status_code, text=body)

    async def hang_up(self) -> None:
        if self._response:
            await self._response.aclose()

    async def aclose(self) -> None:
        await self._client.aclose()


class _Reader:
    """Reads one successful response, within the limits on size and silence."""

    def __init__(self, response: httpx2.Response, reply: Reply) -> None:
        self._response, self._reply = response, reply
        self._size = 0
        self._restart_wait()

    async def stream(self) -> AsyncIterator[bytes]:
        """Pieces of text that arrive together are joined, as each event is slow in the SDKs."""
        batch: list[Json] = []
        try:
            async for event in self._events():
                batch += self._reply.take(event) if event is not None else ()
                if self._reply.ended:
                    break
                if batch and (event is None or len(batch) >= _MAX_BATCH):
                    ready, batch = batch, []
                    yield self._encode(ready)
        except (Failed, ErrorReport, httpx2.RequestError) as error:
            if not (self._reply.finish_reason and isinstance(error, httpx2.RequestError)):
                yield self._encode(batch)
                raise
        yield self._encode([*batch, *self._reply.last_events()])

    def _encode(self, events: list[Json]) -> bytes:
        joined: list[Json] = []
        for event in events:
            if not (joined and self._reply.join(joined[-1], event)):
                joined.append(event)
        return b"".join(map(_as_sse, joined))

    async def _events(self) -> AsyncIterator[Json | None]:
        """None says that all that has arrived so far has been given."""
        chunks, head = self._chunks(), bytearray()
        async for chunk in chunks:
            head += chunk if head else chunk.removeprefix(b"\xef\xbb\xbf").lstrip()
            if len(head) > 6:
                break
        if not head.startswith(_STREAM_STARTS):  # the content type is often wrong
            async for chunk in chunks:
                head += chunk
            for event in self._reply.events_in(_parse(head.decode(errors="replace"))):
                yield event
            self._reply.ended = True
            return
        content = _with_pauses(bytes(head), chunks)
        request = self._response.request
        stream = httpx2.Response(200, headers=_EVENT_STREAM, content=content, request=request)
        async for message in httpx2.EventSource(stream, max_event_size=None):
            data = message.data.strip()
            if data == "[DONE]":  # the other formats end with an event of their own
                self._reply.ended = self._reply.api_format == "chat_completions"
                return
            if message.event == _PAUSE:
                yield None
            elif message.event == "error":
                yield {"error": _read_json(data) or data or "no reason given"}
            elif data and message.event != "ping":
                event = _parse(data)
                self._count(event, len(data))
                yield event

    async def _chunks(self) -> AsyncIterator[bytes]:
        chunks = self._response.aiter_bytes()
        while True:
            try:
                async with asyncio.timeout_at(self._deadline):
                    chunk = await anext(chunks)
            except StopAsyncIteration:
                return
            except TimeoutError:
                raise httpx2.ReadTimeout("no part of the reply came for 15 minutes") from None
            self._unparsed += len(chunk)
            _check_size(self._unparsed)
            yield chunk

    def _count(self, event: Json, length: int) -> None:
        """Count an event towards the size limit. The JSON around its text counts only in part."""
        payload = len(msgspec.json.encode(self._reply.payload_of(event)))
        self._size += max(payload, length // 16, 32)
        _check_size(self._size)
        self._restart_wait()

    def _restart_wait(self) -> None:
        self._unparsed = 0
        self._deadline = asyncio.get_running_loop().time() + SILENCE_SEC


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise Failed(
            "limit",
            "The reply went past 16 MiB, and was cut off. The model may be repeating itself: "
            "set max_tokens in the provider's extra_body, or use another model.",
        )


async def _error_body(response: httpx2.Response) -> str:
    """Read what arrives promptly. The status is enough to report the error."""
    body = bytearray()
    with suppress(TimeoutError, httpx2.RequestError):
        async with asyncio.timeout(_ERROR_BODY_SEC):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_ERROR_BYTES:
                    break
    return body[:_MAX_ERROR_BYTES].decode(errors="replace")


async def _with_pauses(chunk: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Adds an event of our own wherever a read ends between two events."""
    tail = b""
    while chunk:
        yield chunk
        if (tail := tail[-3:] + chunk[-4:]).endswith((b"\n\n", b"\r\n\r\n")):
            yield f"event: {_PAUSE}\ndata: -\n\n".encode()
        chunk = await anext(rest, b"")


def _parse(text: str) -> Json:
    event = _read_json(text)
    if not isinstance(event, dict):
        shown = clip(text, _MAX_ERROR_BYTES) or "empty"
        raise Failed("agent", f"The reply is not from a model; check base_url. It was: {shown}")
    return event


def _as_sse(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return b"%sdata: %s\n\n" % (name.encode(), msgspec.json.encode(event))
