"""The agent's loop: ask the model, run its tool calls, and ask again until it answers."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolCallPart,
)

from aicli_core.api import Delivered, Details, Notice, SessionStarted, ToolEnded, ToolStarted, clip
from aicli_plugin_direct_api import history, prompts, xml_calls
from aicli_plugin_direct_api.arguments import parse_arguments
from aicli_plugin_direct_api.conversation import Conversation
from aicli_plugin_direct_api.endpoint import Endpoint
from aicli_plugin_direct_api.failures import Rejected
from aicli_plugin_direct_api.inbox import Inbox
from aicli_plugin_direct_api.output import LiveText, Output
from aicli_plugin_direct_api.provider import Provider, set_for
from aicli_plugin_direct_api.task import Failed, Json
from aicli_plugin_direct_api.tools import Toolbox
from aicli_plugin_direct_api.tools.seen import SeenFiles
from aicli_plugin_direct_api.tools.workspace import Workspace

_TEXT_CALLS_OFF = (
    "The model wrote a tool call as text, and it was not run, so the work may be undone. If this "
    'model calls tools that way, set "text_tool_calls": true for its provider in providers.json, '
    "and resume the session."
)
_TEXT_CALL_QUOTED = (
    "The model wrote a tool call as text, and it was not run, though text_tool_calls is on: it was "
    "malformed, did not end the reply, or was a thought, a code block or a quotation. If it was "
    "meant to run, resume the session and say so."
)


class Loop:
    def __init__(self, inbox: Inbox, provider: Provider, model: str, output: Output) -> None:
        self._inbox, task = inbox, inbox.task
        self._task, self._provider, self._output = task, provider, output
        self._runs_text_calls = bool(set_for(model, provider.text_tool_calls))
        self._conversation = Conversation(task, provider.name, model, output.secrets)
        root = Path(task.workdir).resolve()
        dirs = [Path(folder).resolve() for folder in task.dirs]
        seen = SeenFiles(root, self._conversation.seen_files, self._conversation.began, dirs)
        lock_file = Path(task.files.write_lock)
        self._workspace = Workspace(
            root, task.access, output.secrets, lock_file, seen, task.sandboxed, dirs
        )
        with_tools = prompts.wants_tools(task, inbox.prompt)
        self._toolbox = Toolbox(self._workspace, enabled=with_tools)
        self._system = prompts.system_prompt(task, self._workspace, with_tools)
        self._endpoint = Endpoint(
            provider, model, task.effort, self._system, self._toolbox.schemas, output
        )
        self._call_ids: Counter[str] = Counter()

    def run(self) -> str:
        """Returns the model's last message."""
        with closing(self._workspace), closing(self._endpoint):
            self._conversation.add(
                ModelRequest([prompts.user_prompt(self._task, self._inbox.prompt)])
            )
            self._output.emit(SessionStarted(self._task.files.id))
            self._output.emit(Details({"sessionPath": self._task.files.path}))
            for step in range(self._provider.max_tool_loops):
                self._take_messages()
                response, text, finish_reason = self._ask()
                if not response.tool_calls:
                    self._conclude(response, text, finish_reason, used_tools=step > 0)
                    return text
                self._run_calls(response)
        self._output.emit(Details({"finish_reason": "tool_loop_limit"}))
        raise Failed(
            "limit",
            f"The model was still calling tools after {self._provider.max_tool_loops} requests. "
            "Resume the session to go on, or raise the provider's max_tool_loops.",
        )

    def _take_messages(self) -> None:
        """One that comes during the last request stays unread, and becomes the next turn."""
        for message in self._inbox.take():
            self._conversation.add(history.steering(message.text))
            self._output.emit(Delivered(message.id))

    def _conclude(
        self, response: ModelResponse, text: str, finish_reason: str | None, used_tools: bool
    ) -> None:
        if text.strip():
            self._conversation.add(response)
            if finish_reason == "tool_calls" and self._toolbox.schemas:
                self._warn("The model ended on a tool call that never arrived, so it was not run.")
        elif used_tools and finish_reason == "stop":
            self._warn("The model ended without a closing message.")
        else:
            fix = "Resume to try again." if used_tools else "Try [no-tools] or another model."
            reason = f"finish_reason: {finish_reason or 'none'}"
            raise Failed("agent", f"The model's reply was empty ({reason}). {fix}")

    def _ask(self) -> tuple[ModelResponse, str, str | None]:
        """The model's next message, its text, and why it ended."""
        live = LiveText(self._output)
        try:
            response, reply = self._endpoint.ask(self._conversation, live)
        except Rejected:
            self._conversation.withdraw_prompt()
            raise
        self._workspace.seen.note_results_sent()
        text = reply.text
        if self._toolbox.schemas:
            if self._runs_text_calls and not (response.tool_calls or reply.ended_oddly):
                response, text = self._with_text_calls(response, text)
            if xml_calls.has_markup(text):
                self._warn(_TEXT_CALL_QUOTED if self._runs_text_calls else _TEXT_CALLS_OFF)
        live.finish(text)
        if reply.ended_oddly:
            reason = clip(str(reply.finish_reason), 100)
            self._warn(f"A reply may be cut short: it ended for the unknown reason {reason!r}.")
        return response, text, reply.finish_reason

    def _with_text_calls(self, response: ModelResponse, text: str) -> tuple[ModelResponse, str]:
        prose, written = xml_calls.extract(text, self._was_given)
        if not written:
            return response, text
        parts: list[ModelResponsePart] = [
            part for part in response.parts if not isinstance(part, TextPart)
        ]
        if prose:
            parts.append(TextPart(prose))
        for number, (name, arguments) in enumerate(written, self._conversation.calls_made):
            parts.append(ToolCallPart(name, arguments, f"xml_call_{number}"))
            self._warn(f"Text was taken as a call of {clip(name, 100)}, as text_tool_calls is on.")
        return replace(response, parts=parts), prose

    def _was_given(self, text: str) -> bool:
        """Blank space is ignored, as a model may lay out what it quotes in its own way."""
        quote = "".join(text.split())
        sources = (self._system, *self._conversation.given_texts())
        return any(quote in "".join(source.split()) for source in sources)

    def _run_calls(self, response: ModelResponse) -> None:
        parsed = list(map(_read_arguments, response.tool_calls))
        self._conversation.add(response)
        for call, arguments in zip(response.tool_calls, parsed, strict=True):
            shown_id = self._unique(call.tool_call_id)
            self._output.emit(ToolStarted(shown_id, call.tool_name, arguments))
            result = self._toolbox.run(call.tool_name, arguments)
            if result.denied:
                self._warn(f"Denied {call.tool_name}: {result.text}")
            self._conversation.add_result(call, result.text)
            self._output.emit(ToolEnded(shown_id, result.status, result.text, result.exit_code))

    def _unique(self, call_id: str) -> str:
        """Some servers number each reply's calls afresh."""
        self._call_ids[call_id] += 1
        return call_id if (uses := self._call_ids[call_id]) == 1 else f"{call_id}#{uses}"

    def _warn(self, text: str) -> None:
        self._output.emit(Notice(text))


def _read_arguments(call: ToolCallPart) -> Json | None:
    """None if they are no JSON object. The call is mended too, as servers parse the history."""
    given = call.args or {}
    arguments = parse_arguments(given) if isinstance(given, str) else given
    call.args = arguments or {}
    return arguments
