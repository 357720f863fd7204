"""Put streamed tool calls together.

Servers leave `index` out, reuse it or make it huge; send ids that are empty, shared or new for
each fragment; and split or repeat names. So a call's own content decides where it ends.
"""

import json
import os
from collections.abc import Container
from dataclasses import dataclass, field

from aicli_plugin_direct_api.arguments import parse_arguments
from aicli_plugin_direct_api.task import Failed, Json

_MAX_CALLS = 500


@dataclass
class _Call:
    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    function_extra: Json = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def is_complete(self) -> bool:
        last = next((piece for piece in reversed(self.pieces) if piece.strip()), "")
        return last.rstrip().endswith("}") and parse_arguments(self.arguments) is not None


class ToolCalls:
    def __init__(self, tool_names: Container[str]) -> None:
        self._tool_names = tool_names
        self._calls: list[_Call] = []

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        name, piece = function.get("name") or "", function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece)

        call = self._open_call(index, call_id, name)
        if call is None or self._is_next_header(call, call_id, name, piece):
            self._calls.append(call := _Call(index))
        elif piece.lstrip().startswith("{") and call.is_complete:
            if call.arguments.strip() == "{}" and not name:  # a placeholder for what follows
                call.pieces.clear()
            elif piece == call.arguments and call_id in (call.id, ""):  # sent again, whole
                piece = ""
            else:
                self._calls.append(call := _Call(index, name=name or call.name))

        if len(self._calls) > _MAX_CALLS:
            raise Failed("limit", f"The reply had over {_MAX_CALLS} tool calls, and was cut off.")
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if piece:
            call.pieces.append(piece)
        call.extra |= _other_fields(fragment, "index", "id", "type", "function")
        call.function_extra |= _other_fields(function, "name", "arguments")

    def assembled(self) -> list[Json]:
        """The calls as they go back to the server, each with an id of its own."""
        calls: dict[str, Json] = {}
        for call in self._calls:
            if call.name or call.pieces:
                fresh = call.id and call.id not in calls
                call_id = call.id if fresh else f"call_{os.urandom(6).hex()}"
                function = {"name": call.name, "arguments": call.arguments.strip() or "{}"}
                calls[call_id] = {
                    **call.extra,
                    "id": call_id,
                    "type": "function",
                    "function": call.function_extra | function,
                }
        return list(calls.values())

    def _open_call(self, index: object, call_id: str, name: str) -> _Call | None:
        """The call that a fragment would continue."""
        newest_first = self._calls[::-1]
        candidates = [call for call in newest_first if index is None or call.index == index]
        if not candidates and not name:
            # An unseen index on a nameless fragment: the server numbers fragments, not calls.
            candidates = [call for call in newest_first if call_id in (call.id, "")]
        same_id = [call for call in candidates if call_id and call.id == call_id]
        return next(iter(same_id or candidates), None)

    def _is_next_header(self, call: _Call, call_id: str, name: str, piece: str) -> bool:
        if not (name and call.name):
            return False
        if call_id and call.id and call_id != call.id:
            in_mid_arguments = piece and not piece.lstrip().startswith("{") and not call.is_complete
            return name != call.name or not in_mid_arguments
        return name != call.name and (bool(call.pieces) or call.name in self._tool_names)


def _other_fields(fields: Json, *known: str) -> Json:
    return {key: value for key, value in fields.items() if key not in known and value is not None}
