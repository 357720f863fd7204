"""Ask a provider's model for one reply: retry what may pass, and adapt to what is rejected."""

import asyncio
import random
import re
import time
import traceback
from collections.abc import Callable
from itertools import count

import httpx2
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelAPIError, UnexpectedModelBehavior, UserError
from pydantic_ai.messages import InstructionPart, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from aicli_core.api import Details, Notice, clip
from aicli_plugin_direct_api import formats, history
from aicli_plugin_direct_api.conversation import Conversation
from aicli_plugin_direct_api.failures import ContextFull, ErrorReport, Passing, Rejected
from aicli_plugin_direct_api.known import ApiFormat
from aicli_plugin_direct_api.output import LiveText, Output
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply
from aicli_plugin_direct_api.spend import Spend
from aicli_plugin_direct_api.task import Failed
from aicli_plugin_direct_api.wire import TIMEOUT, Wire

_LONGEST_WAIT_SEC = 60
_SHOWN_REASONING_CHARS = 2000
_ABOUT_EFFORT = re.compile(r"(?i)effort|\breasoning\b(?![ _]content)|support.* thinking|thinking\.")
_ABOUT_IMAGES = re.compile(r"(?i)image|vision|multi-?modal")
# How the SDKs and Pydantic AI fail on events that are out of order or lack a field.
_MALFORMED = (UnexpectedModelBehavior, AssertionError, AttributeError, LookupError, TypeError)
_ADVICE = {
    "/responses": 'Set this provider\'s api_format to "openai_responses".',
    "reasoning_content": "Remove this provider's replay_reasoning setting.",
    "tool": "For a model without tools, start the prompt with [no-tools].",
}


class Endpoint:
    def __init__(
        self,
        provider: Provider,
        model: str,
        effort: str | None,
        system_prompt: str,
        tools: list[ToolDefinition],
        output: Output,
    ) -> None:
        self._provider, self._model, self._output = provider, model, output
        self._body = provider.body_for(model)
        if effort:  # precedence: the job's effort, an extra body's, the provider's
            self._body.pop("reasoning_effort", None)
        elif "reasoning_effort" not in self._body:
            effort = provider.reasoning_effort
        self._effort = effort
        self._has_answered = False
        if not tools:  # servers reject these without tools
            self._body.pop("tool_choice", None)
            self._body.pop("parallel_tool_calls", None)
        instructions = [InstructionPart(system_prompt)] if system_prompt else []
        self._parameters = ModelRequestParameters(
            function_tools=tools, instruction_parts=instructions
        )
        self._spend = Spend()
        self._runner = asyncio.Runner()
        self._wire = Wire(provider)
        self._client = httpx2.AsyncClient(transport=self._wire, timeout=TIMEOUT)
        self._speak(provider.format)

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._client.aclose())

    def ask(self, conversation: Conversation, live: LiveText) -> tuple[ModelResponse, Reply]:
        """Ask the model. A failed request is repeated only if none of its text has arrived."""
        retries = count(1)
        while True:
            self._wire.reply = reply = self._format.reply_type()
            try:
                return self._ask_once(conversation, reply, live.add), reply
            except Failed as error:
                if reply.has_begun:
                    live.finish(reply.text)
                    raise
                if isinstance(error, Passing):
                    self._wait_or_raise(error, next(retries))
                elif not (isinstance(error, Rejected) and self._adapt(error, conversation)):
                    raise _with_advice(error) from None
            finally:
                self._report(reply)

    def _speak(self, api_format: ApiFormat) -> None:
        self._format = formats.load(api_format)(self._provider, self._model, self._client)
        if api_format != "chat_completions":  # the others have no field of this name
            self._effort = self._body.pop("reasoning_effort", self._effort)

    def _ask_once(
        self, conversation: Conversation, reply: Reply, show: Callable[[str], None]
    ) -> ModelResponse:
        origin = history.origin(self._provider.name, reply.api_format, self._model)
        messages = history.for_origin(conversation.context, origin)
        if reply.api_format == "chat_completions":
            messages = list(history.alternating(messages))

        async def stream() -> ModelResponse:
            try:
                async with model_request_stream(
                    self._format.model,
                    messages,
                    model_settings=self._format.settings(self._body, self._effort),
                    model_request_parameters=self._parameters,
                ) as events:
                    async for event in events:
                        text, reasoning = reply.add(event)
                        show(text)
                        if reasoning:  # show activity, but not the text, which could hold a key
                            self._output.emit({"type": "reasoning", "chars": len(reasoning)})
                    return events.get()
            finally:
                await self._wire.hang_up()

        try:
            response = self._runner.run(stream())
        except (ModelAPIError, UserError, ErrorReport, httpx2.HTTPError) as error:
            raise self._failure(error, reply) from None
        except _MALFORMED as error:
            self._output.emit({"type": "malformed", "traceback": traceback.format_exc()})
            raise Failed(
                "agent",
                f"The reply of {self._provider.name} could not be read as {reply.api_format}. "
                f"Check its api_format, or try another that the server has. Cause: {error!r}",
            ) from None
        self._has_answered = True
        reply.finish(response)
        reply.annotate(response)
        return history.from_origin(response, origin)

    def _failure(self, error: BaseException, reply: Reply) -> Failed:
        name = self._provider.name
        if reply.error:
            return reply.error.failure(name, sorted_as=error)
        cause: BaseException | None = error
        while cause:  # the SDKs wrap what the wire raised
            if isinstance(cause, Failed):
                return cause
            if isinstance(cause, ErrorReport):
                return cause.failure(name)
            if isinstance(cause, httpx2.HTTPError):
                message = (
                    f"The connection to {name} failed: {type(cause).__name__}: {cause}. "
                    "Check that its server is up, and its base_url."
                )
                broken = isinstance(cause, httpx2.NetworkError | httpx2.RemoteProtocolError)
                return Passing("agent", message) if broken else Failed("agent", message)
            cause = cause.__cause__
        return Rejected(f"The request to {name} failed: {error}", str(error))

    def _wait_or_raise(self, error: Passing, attempt: int) -> None:
        policy, asked = self._provider.retry, error.wait
        if attempt > policy.max_retries or (asked or 0) > _LONGEST_WAIT_SEC:
            raise error
        backoff = policy.initial_delay_ms / 1000 * 2 ** (attempt - 1)
        jittered = min(backoff * random.uniform(0.75, 1.25), _LONGEST_WAIT_SEC)
        delay = jittered if asked is None else asked
        facts = {"attempt": attempt, "status": error.status, "delay_ms": round(delay * 1000)}
        self._output.emit({"type": "retry", **facts, "from_retry_after": asked is not None})
        time.sleep(delay)

    def _adapt(self, error: Rejected, conversation: Conversation) -> bool:
        """Change the request in a way that has not been tried. False if there is none."""
        if isinstance(error, ContextFull):
            return self._warn(conversation.make_room())
        if "/responses" in error.said and self._format.reply_type.api_format == "chat_completions":
            if self._provider.api_format:
                return False
            self._speak("openai_responses")
            return self._log("api_format")
        if self._effort and _ABOUT_EFFORT.search(error.said):
            effort, self._effort = self._effort, None
            return self._warn(f"The model ran without reasoning_effort {effort!r}: {error}")
        if _ABOUT_IMAGES.search(error.said) and self._warn(conversation.drop_earlier_images()):
            return True
        return self._log(self._format.adapt(error.said, self._has_answered))

    def _warn(self, change: str | None) -> bool:
        if change:
            self._output.emit(Notice(clip(self._output.secrets.redact(change), 500)))
        return bool(change)

    def _log(self, changed: str | None) -> bool:
        if changed:
            self._output.emit({"type": "adapted", "changed": changed})
        return bool(changed)

    def _report(self, reply: Reply) -> None:
        self._spend.add(reply.usage)
        reasoning = self._output.secrets.redact(reply.reasoning)
        details = {
            "tokens": self._spend.tokens or None,
            "cost": self._spend.cost,
            "finish_reason": reply.finish_reason and clip(reply.finish_reason, 100),
            "reasoning": clip(reasoning, _SHOWN_REASONING_CHARS) or None,
        }
        self._output.emit(self._spend.usage())
        self._output.emit(Details({k: v for k, v in details.items() if v is not None}))


def _with_advice(error: Failed) -> Failed:
    if isinstance(error, Rejected):
        for word, advice in _ADVICE.items():
            if word in error.said:
                return Rejected(f"{error}\n{advice}", error.said)
    return error
