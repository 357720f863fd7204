"""A session's messages, and the file that keeps them."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from aicli_core.api import Secrets, iso_time, replace_file
from aicli_plugin_direct_api import migration, sessions, trimming
from aicli_plugin_direct_api.task import Failed, Task

_VERSION = 2
_INTERRUPTED = "The job was stopped before this call returned. It may have run in part."


class _Saved(Struct, kw_only=True):
    version: int = 1
    id: str = ""
    provider: str = ""
    model: str = ""
    created_at: str = ""
    updated_at: str = ""
    began: float = 0  # a fork keeps it. Without it, any file may have changed since.
    seen_files: dict[str, str] = {}
    messages: Raw


class Conversation:
    """The file keeps every message. `context` is what the model is sent, which may be less."""

    def __init__(self, task: Task, provider: str, model: str, secrets: Secrets) -> None:
        saved, messages = _load(task, task.session_id) if task.session_id else (None, [])
        continued = None if task.fork else task.session_id
        self._files = task.files
        self.began = saved.began if saved else time.time()
        self.seen_files = saved.seen_files if saved else {}
        self.context = list(messages)
        self._messages = messages
        self._provider, self._model, self._secrets = provider, model, secrets
        self._created = (continued and saved and saved.created_at) or iso_time(time.time())
        self._close_interrupted_turn()

    @property
    def calls_made(self) -> int:
        return sum(len(m.tool_calls) for m in self._messages if isinstance(m, ModelResponse))

    def add(self, message: ModelMessage) -> None:
        self._append(message)
        self._save()

    def add_result(self, call: ToolCallPart, text: str) -> None:
        self._append_result(call, text)
        self._save()

    def withdraw_prompt(self) -> None:
        """Forget a prompt that the server rejected: it would spoil every later turn too."""
        if trimming.is_prompt(self._messages[-1]):
            self._messages.pop()
            self._save()

    def given_texts(self) -> Iterator[str]:
        """The prompts and the tools' results."""
        for part in (part for message in self._messages for part in message.parts):
            if isinstance(part, UserPromptPart | ToolReturnPart):
                items = part.content if isinstance(part.content, list) else [part.content]
                yield from (item for item in items if isinstance(item, str))

    def make_room(self) -> str | None:
        """Shorten the context, and say how. None if nothing can be spared."""
        for trim, dropped in (
            (trimming.without_old_tool_text, "old tool output and arguments were"),
            (trimming.without_old_turns, "the oldest messages were"),
        ):
            if shorter := trim(self.context):
                self.context = shorter
                return f"The context was full, so {dropped} dropped."
        return None

    def drop_earlier_images(self) -> str | None:
        if shorter := trimming.without_earlier_images(self.context):
            self.context = shorter
            return "The model does not take the session's earlier images, so they were left out."
        return None

    def _append(self, message: ModelMessage) -> None:
        self._messages.append(message)
        self.context.append(message)

    def _append_result(self, call: ToolCallPart, text: str) -> None:
        """The results of one reply's calls make one message."""
        result = ToolReturnPart(call.tool_name, text, call.tool_call_id)
        for messages in (self._messages, self.context):
            if isinstance(last := messages[-1], ModelRequest):
                messages[-1] = replace(last, parts=[*last.parts, result])
            else:
                messages.append(ModelRequest([result]))

    def _save(self) -> None:
        document = _Saved(
            version=_VERSION,
            id=self._files.id,
            provider=self._provider,
            model=self._model,
            created_at=self._created,
            updated_at=iso_time(time.time()),
            began=self.began,
            seen_files=self.seen_files,
            messages=Raw(ModelMessagesTypeAdapter.dump_json(self._messages)),
        )
        text = self._secrets.redact(msgspec.json.encode(document).decode())
        replace_file(Path(self._files.target), text.encode())

    def _close_interrupted_turn(self) -> None:
        """Servers reject a call with no result, and some reject turns that do not alternate."""
        answered: set[str] = set()
        for message in self._messages[::-1]:
            if isinstance(message, ModelResponse):
                for call in message.tool_calls:
                    if call.tool_call_id not in answered:
                        self._append_result(call, _INTERRUPTED)
                break
            answered |= {p.tool_call_id for p in message.parts if isinstance(p, ToolReturnPart)}
        if self._messages and isinstance(self._messages[-1], ModelRequest):
            self._append(ModelResponse([TextPart("[stopped before answering]")]))


def _load(task: Task, session_id: str) -> tuple[_Saved, list[ModelMessage]]:
    inherited = Path(task.workdir, ".tmp/api_sessions")  # where the Node fork keeps them
    # There is no source if the id is not fit for a file's name.
    ours = Path(task.files.source) if task.files.source else None
    names = (f"{session_id}.json", f"ses_{session_id}.json")
    paths = [ours, *(inherited / name for name in names)] if ours else []
    path = next(filter(Path.is_file, paths), None)
    fix = "Leave session_id out to start a new one."
    if path is None:
        raise Failed("session_not_found", f"direct-api has no session {session_id!r}. {fix}")
    try:
        saved = msgspec.json.decode(sessions.read(path), type=_Saved)
        # A file in the work folder is anyone's, and newer messages can name URLs to fetch.
        if saved.version == _VERSION and path == ours:
            return saved, ModelMessagesTypeAdapter.validate_json(bytes(saved.messages))
        chat = msgspec.json.decode(saved.messages)
        return saved, list(migration.from_chat(chat, saved.provider, saved.model))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Failed("session_not_found", f"{path} is damaged: {error}. {fix}") from None
