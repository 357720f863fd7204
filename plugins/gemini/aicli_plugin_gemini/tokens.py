"""The tokens of each model call, from the session's files. The stream has them only at its end."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from aicli_core.api import Event, ModelUsed, Usage, json_line_reader
from aicli_plugin_gemini.state import Counted, State
from aicli_plugin_gemini.storage import session_file

_IDS_KEPT = 32


class _Tokens(Struct):
    input: int
    total: int
    cached: int = 0


class _Reply(Struct):
    id: str
    timestamp: str
    tokens: _Tokens
    model: str = ""


_read_reply = json_line_reader(_Reply)


def so_far(state: State) -> Iterator[Event]:
    """Nothing, unless a call was recorded since the last look."""
    if not (counted := state.get("counted")):
        return
    with suppress(OSError):
        for path in _files(state["session"], counted):
            for reply in _new_replies(path, counted):
                tokens, (sent, cached, made) = reply.tokens, counted["tokens"]
                made += max(tokens.total - tokens.input, 0)
                counted["tokens"] = [sent + tokens.input, cached + tokens.cached, made]
                if reply.model:
                    yield ModelUsed(reply.model.removesuffix("-customtools"))
                yield Usage(*counted["tokens"])


def _files(session: str, counted: Counted) -> list[Path]:
    """The session's own, and those of its sub-agents."""
    known = next(iter(counted["offsets"]), None)
    own = Path(known) if known else session_file(session)
    return [own, *sorted((own.parent / session).glob("*.jsonl"))] if own else []


def _new_replies(path: Path, counted: Counted) -> Iterator[_Reply]:
    with path.open("rb") as file:
        file.seek(counted["offsets"].setdefault(str(path), 0))
        for line in file:
            if not line.endswith(b"\n"):
                return
            counted["offsets"][str(path)] += len(line)
            reply = _read_reply(line.decode(errors="replace")) if b'"tokens"' in line else None
            # A reply is written again whenever it changes.
            if reply and reply.timestamp >= counted["since"] and reply.id not in counted["ids"]:
                counted["ids"] = [*counted["ids"][-_IDS_KEPT:], reply.id]
                yield reply
