"""Talk to a provider's chat completions over HTTP."""

import random
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import Any

import httpx2
import msgspec

from aicli_core.api import json_line_reader, kind_of_http_status
from aicli_plugin_direct_api.output import Output
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply, error_text
from aicli_plugin_direct_api.task import Failed
from aicli_plugin_direct_api.tool_calls import Json

_LONGEST_WAIT_SEC = 60
_TIMEOUT = httpx2.Timeout(900, connect=20)  # a local model can be silent for minutes
_MAX_EVENT_BYTES = 64 * 1024**2
_CONTEXT_FULL = re.compile(
    r"(?i)context[ _](length|size|window)|(prompt|input) is too long|maximum number of tokens"
)

_read_json = json_line_reader(Any)


class Rejected(Failed):
    """The server will not take this conversation as it stands."""


class ContextFull(Rejected):
    """The conversation is longer than the model can read."""


def open_client(provider: Provider) -> httpx2.Client:
    headers = {"authorization": f"Bearer {provider.key}"} if provider.key else {}
    # A proxy could not reach this machine's own server.
    return httpx2.Client(headers=headers, timeout=_TIMEOUT, trust_env=not provider.is_local)


class Endpoint:
    def __init__(self, provider: Provider, model: str, output: Output) -> None:
        self._provider, self._model, self._output = provider, model, output
        self._client = open_client(provider)

    def stream(
        self, messages: list[Json], tools: list[Json], reply: Reply
    ) -> Iterator[tuple[str, str]]:
        """Fill in `reply`, giving its text and reasoning as they arrive."""
        body = self._provider.body_for(self._model) | {
            "model": self._model,
            "messages": messages,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if tools:
            body["tools"] = tools
        else:  # servers reject these without tools
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        try:
            with closing(self._post(msgspec.json.encode(body))) as response:
                yield from map(reply.add, _chunks(response, reply))
        except httpx2.HTTPError as error:
            if not reply.finish_reason:
                raise Failed(
                    "agent",
                    f"The connection to {self._provider.name} failed: {type(error).__name__}: "
                    f"{error}. Check that its server is up, and its base_url.",
                ) from None

    def _post(self, body: bytes) -> httpx2.Response:
        """Retries until a reply begins, and never after: its text may have been shown."""
        url, policy = self._provider.url("chat/completions"), self._provider.retry
        request = self._client.build_request(
            "POST", url, content=body, headers={"content-type": "application/json"}
        )
        for attempt in count(1):
            may_retry = attempt <= policy.max_retries
            status = asked = None
            try:
                response = self._client.send(request, stream=True)
            except (httpx2.NetworkError, httpx2.RemoteProtocolError):
                if not may_retry:
                    raise
            else:
                if response.is_success:
                    break
                response.read()
                status, asked = response.status_code, _retry_after(response.headers)
                passing = status == 429 or status >= 500
                if not (may_retry and passing) or (asked or 0) > _LONGEST_WAIT_SEC:
                    raise self._failure(response, asked)
            self._pause(attempt, status, asked)
        return response

    def _pause(self, attempt: int, status: int | None, asked: float | None) -> None:
        backoff = self._provider.retry.initial_delay_ms / 1000 * 2 ** (attempt - 1)
        jittered = min(backoff * random.uniform(0.75, 1.25), _LONGEST_WAIT_SEC)
        delay = jittered if asked is None else asked
        facts = {"attempt": attempt, "status": status, "delay_ms": round(delay * 1000)}
        self._output.emit({"type": "retry", **facts, "from_retry_after": asked is not None})
        time.sleep(delay)

    def _failure(self, response: httpx2.Response, retry_after: float | None) -> Failed:
        status = response.status_code
        said = error_text(_read_json(response.text) or response.text.strip() or "no reason given")
        message = f"{self._provider.name} answered HTTP {status}: {said}"
        if status in (400, 413, 422):
            if status == 413 or _CONTEXT_FULL.search(said):
                return ContextFull("limit", f"{message}\nStart a new session, or send less.")
            return Rejected("agent", message + _advice(said))
        if status in (401, 403):
            message += "\nCheck this provider's key."
        elif status == 404 or response.is_redirect:
            message += "\nCheck the model's name, and base_url: most end in /v1."
        retry_at = None if retry_after is None else time.time() + retry_after
        return Failed(kind_of_http_status(status), message, retry_at)


def _chunks(response: httpx2.Response, reply: Reply) -> Iterator[Json]:
    if "text/event-stream" not in response.headers.get("content-type", "").lower():
        if not response.read().lstrip().startswith((b"data:", b"event:", b":")):
            body = _parse(response.text)
            # Some gateways report an error in a 200, under names of their own.
            yield body if body.get("choices") or body.get("error") else {"error": body or "{}"}
            reply.ended = True
            return
        response.headers["content-type"] = "text/event-stream"  # a mislabelled stream
    for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
        data = event.data.strip()
        if event.event == "error":
            said = _read_json(data) or data or "no reason given"
            yield said if isinstance(said, dict) and said.get("error") else {"error": said}
        elif data == "[DONE]":
            reply.ended = True
            return
        elif data and event.event != "ping":
            yield _parse(data)


def _parse(text: str) -> Json:
    chunk = _read_json(text)
    if not isinstance(chunk, dict):
        raise Failed("agent", f"The reply is no chat completion; check base_url. It was: {text}")
    return chunk


def _retry_after(headers: httpx2.Headers) -> float | None:
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(value):
            return max(0, mktime_tz(date) - time.time())
    return None


def _advice(said: str) -> str:
    if "reasoning_content" in said:
        return "\nSwitch this provider's replay_reasoning setting."
    return "\nFor a model without tools, start the prompt with [no-tools]." * ("tool" in said)
