"""The agent's loop: ask the model, run its tool calls, and ask again until it answers."""

import json
from collections import Counter
from contextlib import closing

from aicli_core.api import Details, Notice, SessionStarted, ToolEnded, ToolStarted, clip
from aicli_plugin_direct_api import prompts, xml_calls
from aicli_plugin_direct_api.conversation import Conversation
from aicli_plugin_direct_api.endpoint import ContextFull, Endpoint, Rejected
from aicli_plugin_direct_api.output import LiveText, Output
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply
from aicli_plugin_direct_api.spend import Spend
from aicli_plugin_direct_api.task import Failed, Task
from aicli_plugin_direct_api.tool_calls import Json, parse_arguments
from aicli_plugin_direct_api.tools import TOOLS, Toolbox
from aicli_plugin_direct_api.tools.workspace import Workspace

_SHOWN_REASONING_CHARS = 2000
_CALL_NOT_RUN = (
    "The answer ends with a tool call that was not run: it was malformed, or looked like a "
    "quotation. If it was meant to run, resume the session and say so."
)


class Loop:
    def __init__(self, task: Task, provider: Provider, model: str, output: Output) -> None:
        self._task, self._provider, self._output = task, provider, output
        self._replays_reasoning = provider.replays_reasoning(model)
        self._workspace = Workspace(task.workdir, task.access, output.secrets)
        self._toolbox = Toolbox(self._workspace, enabled=prompts.wants_tools(task))
        self._system = prompts.system_messages(task, self._workspace)
        self._conversation = Conversation(task, provider.name, model, output.secrets)
        self._endpoint = Endpoint(provider, model, output)
        self._spend = Spend()
        self._call_ids: Counter[str] = Counter()

    def run(self) -> str:
        """Returns the model's last message."""
        self._conversation.add(prompts.user_message(self._task))
        self._output.emit(SessionStarted(self._conversation.id))
        self._output.emit(Details({"sessionPath": str(self._conversation.path)}))
        with closing(self._workspace):
            for step in range(self._provider.max_tool_loops):
                message, finish_reason = self._ask_within_context()
                if "tool_calls" not in message:
                    return self._conclude(message, finish_reason, used_tools=step > 0)
                self._run_calls(message)
        self._output.emit(Details({"finish_reason": "tool_loop_limit"}))
        raise Failed(
            "limit",
            f"The model was still calling tools after {self._provider.max_tool_loops} requests. "
            "Resume the session to go on, or raise the provider's max_tool_loops.",
        )

    def _conclude(self, message: Json, finish_reason: str | None, used_tools: bool) -> str:
        answer: str = message["content"] or ""
        if answer.strip():
            self._conversation.add(message)
            unrun = finish_reason == "tool_calls" or xml_calls.ends_with_markup(answer)
            if unrun and self._toolbox.schemas:
                self._output.emit(Notice(_CALL_NOT_RUN))
        elif used_tools and finish_reason == "stop":
            self._output.emit(Notice("The model ended without a closing message."))
        else:
            fix = "Resume to try again." if used_tools else "Try [no-tools] or another model."
            reason = f"finish_reason: {finish_reason or 'none'}"
            raise Failed("agent", f"The model's reply was empty ({reason}). {fix}")
        return answer

    def _ask_within_context(self) -> tuple[Json, str | None]:
        while True:
            try:
                return self._ask()
            except Rejected as error:
                if not (isinstance(error, ContextFull) and self._conversation.drop_old_results()):
                    self._conversation.withdraw_prompt()
                    raise
                self._output.emit(Notice("The context was full, so old tool output was dropped."))

    def _ask(self) -> tuple[Json, str | None]:
        """The model's next message, and why it ended."""
        messages = [*self._system, *self._conversation.to_send(self._replays_reasoning)]
        reply, live = Reply(TOOLS), LiveText(self._output)
        try:
            for text, reasoning in self._endpoint.stream(messages, self._toolbox.schemas, reply):
                live.add(text)
                if reasoning:  # a sign of life; the text could hold a key split over pieces
                    self._output.emit({"type": "reasoning", "chars": len(reasoning)})
            reply.check_finished()
        except Failed:
            live.finish(reply.text)
            raise
        finally:
            self._report(reply)
        message = self._message_of(reply)
        live.finish(message["content"] or "")
        return message, reply.finish_reason

    def _message_of(self, reply: Reply) -> Json:
        text, calls = reply.text, reply.calls.assembled()
        if not calls and self._toolbox.schemas:
            text, written = xml_calls.extract(text, self._conversation.was_given)
            calls = [
                {
                    "id": f"xml_call_{number}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for number, (name, arguments) in enumerate(written, self._conversation.calls_made)
            ]
        optional = {"tool_calls": calls, "reasoning_content": reply.reasoning}
        return {
            "role": "assistant",
            "content": text or None,
            **reply.provider_fields,
            **{key: value for key, value in optional.items() if value},
        }

    def _run_calls(self, message: Json) -> None:
        parsed = [parse_arguments(call["function"]["arguments"]) for call in message["tool_calls"]]
        for call, arguments in zip(message["tool_calls"], parsed, strict=True):
            function = call["function"]
            if arguments is None or "\n" in function["arguments"]:
                # Servers parse the history's arguments, and fail on JSON that is not strict.
                function["arguments"] = json.dumps(arguments or {})
        self._conversation.add(message)
        for call, arguments in zip(message["tool_calls"], parsed, strict=True):
            name = call["function"]["name"]
            shown_id = self._unique(call["id"])
            self._output.emit(ToolStarted(shown_id, name, arguments))
            result = self._toolbox.run(name, arguments)
            if result.denied:
                self._output.emit(Notice(f"Denied {name}: {result.text}"))
            self._conversation.add(
                {"role": "tool", "tool_call_id": call["id"], "content": result.text}
            )
            self._output.emit(ToolEnded(shown_id, result.status, result.text, result.exit_code))

    def _unique(self, call_id: str) -> str:
        """Some servers number each reply's calls afresh."""
        self._call_ids[call_id] += 1
        return call_id if (uses := self._call_ids[call_id]) == 1 else f"{call_id}#{uses}"

    def _report(self, reply: Reply) -> None:
        self._spend.add(reply.usage)
        reasoning = self._output.secrets.redact(reply.reasoning)
        details = {
            "tokens": self._spend.tokens or None,
            "cost": self._spend.cost,
            "finish_reason": reply.finish_reason,
            "reasoning": clip(reasoning, _SHOWN_REASONING_CHARS) or None,
        }
        self._output.emit(self._spend.usage())
        self._output.emit(Details({k: v for k, v in details.items() if v is not None}))
