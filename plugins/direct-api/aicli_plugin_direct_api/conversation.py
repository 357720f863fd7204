"""A session's messages, in OpenAI's format, and the file that keeps them."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from aicli_core.api import iso_time, replace_file
from aicli_plugin_direct_api.redaction import Secrets
from aicli_plugin_direct_api.reply import text_of
from aicli_plugin_direct_api.task import Failed, Task
from aicli_plugin_direct_api.tool_calls import Json

_KEPT_SEC = 30 * 86400  # as long as the core keeps a session's record
_INTERRUPTED = "The job was stopped before this call returned. It may have run in part."
_DROPPED = "[dropped to save space]"


class _Saved(Struct):
    messages: list[dict[str, Any]]
    provider: str = ""
    created_at: str = ""


class Conversation:
    def __init__(self, task: Task, provider: str, model: str, secrets: Secrets) -> None:
        folder = Path(task.sessions_dir)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        saved = _load(task, task.session_id) if task.session_id else _Saved([])
        continued = None if task.fork else task.session_id
        self.id = continued or f"ses_{os.urandom(12).hex()}"
        self.path = folder / f"{self.id}.json"
        same_provider = saved.provider == provider
        self.messages = saved.messages if same_provider else list(map(_portable, saved.messages))
        created = (continued and saved.created_at) or iso_time(time.time())
        self._header = {"id": self.id, "provider": provider, "model": model, "created_at": created}
        self._secrets = secrets
        self._close_interrupted_turn()
        self._earlier_turns = list(self.messages)
        _remove_unused(folder)

    @property
    def calls_made(self) -> int:
        return sum(message.get("role") == "tool" for message in self.messages)

    def add(self, message: Json) -> None:
        self.messages.append(message)
        self._save()

    def withdraw_prompt(self) -> None:
        """Forget a prompt that the server rejected: it would spoil every later turn too."""
        if self.messages[-1]["role"] == "user":
            self.messages = self._earlier_turns  # with any results that were dropped in vain
            self._save()

    def to_send(self, with_reasoning: bool) -> list[Json]:
        if with_reasoning:
            return self.messages
        return [_without(message, "reasoning_content") for message in self.messages]

    def was_given(self, text: str) -> bool:
        given = (message for message in self.messages if message.get("role") != "assistant")
        return any(text in text_of(message.get("content")) for message in given)

    def drop_old_results(self) -> bool:
        """Blank the older half of the long tool results. False if there are none to spare."""
        results = [
            at
            for at, message in enumerate(self.messages)
            if message.get("role") == "tool" and len(text_of(message.get("content"))) > 200
        ]
        for at in results[: len(results) // 2]:
            self.messages[at] = self.messages[at] | {"content": _DROPPED}
        return len(results) > 1

    def _save(self) -> None:
        document = {**self._header, "updated_at": iso_time(time.time()), "messages": self.messages}
        text = self._secrets.redact(msgspec.json.encode(document).decode())
        replace_file(self.path, text.encode())

    def _close_interrupted_turn(self) -> None:
        """Servers reject a call with no result, and some reject turns that do not alternate."""
        answered = set()
        for message in reversed(self.messages):
            if message.get("role") != "tool":
                self.messages += [
                    {"role": "tool", "tool_call_id": call["id"], "content": _INTERRUPTED}
                    for call in message.get("tool_calls") or ()
                    if call["id"] not in answered
                ]
                break
            answered.add(message.get("tool_call_id"))
        if self.messages and self.messages[-1].get("role") != "assistant":
            self.messages.append({"role": "assistant", "content": "[stopped before answering]"})


def _load(task: Task, session_id: str) -> _Saved:
    inherited = Path(task.workdir, ".tmp/api_sessions")  # where the Node fork keeps them
    paths = (
        Path(task.sessions_dir, f"{session_id}.json"),
        inherited / f"{session_id}.json",
        inherited / f"ses_{session_id}.json",
    )
    valid = re.fullmatch(r"[A-Za-z0-9._-]{1,200}", session_id)
    path = next((path for path in paths if valid and path.is_file()), None)
    fix = "Leave session_id out to start a new one."
    if path is None:
        raise Failed("session_not_found", f"direct-api has no session {session_id!r}. {fix}")
    if path == paths[0]:
        path.touch()  # a fork uses a session without writing to it
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=_Saved)
    except ValueError as error:
        raise Failed("session_not_found", f"{path} is damaged: {error}. {fix}") from None


def _portable(message: Json) -> Json:
    """Without the fields that only the provider who wrote it understands."""
    standard = ("role", "content", "tool_call_id", "reasoning_content")
    kept = {key: message[key] for key in standard if key in message}
    if calls := message.get("tool_calls"):
        kept["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {key: call["function"][key] for key in ("name", "arguments")},
            }
            for call in calls
        ]
    return kept


def _without(message: Json, field: str) -> Json:
    return {k: v for k, v in message.items() if k != field} if field in message else message


def _remove_unused(folder: Path) -> None:
    oldest = time.time() - _KEPT_SEC
    for entry in os.scandir(folder):
        with suppress(OSError):
            if entry.stat().st_mtime < oldest:
                os.unlink(entry)
