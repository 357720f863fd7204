"""OpenAI's Responses API."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import cast

import httpx2
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.settings import ModelSettings

from aicli_plugin_direct_api.failures import ErrorReport
from aicli_plugin_direct_api.formats import Format, openai_sdk, renamed_settings
from aicli_plugin_direct_api.provider import Provider
from aicli_plugin_direct_api.reply import Reply, join_text, object_at
from aicli_plugin_direct_api.task import Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ITEM_OF_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.function_call_arguments.delta": "function_call",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}


class _Reply(Reply):
    api_format = "openai_responses"

    def __init__(self) -> None:
        super().__init__()
        self._started = False
        # The items whose content was passed on. Some gateways give an item a new id in each
        # event, so they are known by their type and place too.
        self._ids: set[object] = set()
        self._places: defaultdict[object, set[object]] = defaultdict(set)
        self._call_items: dict[object, object] = {}  # the first id of each call's item

    def take(self, event: Json) -> Iterator[Json]:
        kind, response = str(event.get("type")), object_at(event, "response")
        self._note_usage(response.pop("usage", None))
        if error := event.get("error") or response.get("error"):
            raise ErrorReport(error)
        if kind in ("error", "response.failed"):
            raise ErrorReport(event)
        if not self._started:
            self._started = True
            yield {"type": "response.created", "response": _whole(response)}
        if kind in _ENDINGS:
            self.ended = True
            reason = object_at(response, "incomplete_details").get("reason")
            cut = "incomplete" if response.get("status") == "incomplete" else None
            self._note_finish(reason or cut or kind.removeprefix("response."))
            for item in self._not_streamed(response.get("output") or []):
                yield from self._events_of(item)
            yield event | {"response": _whole(response)}
        elif kind == "response.output_item.done" and not self._was_streamed(event):
            self._note_streamed(event, event["item"].get("type"), _id_of(event["item"]))
            yield from self._events_of(event["item"])
        elif kind.startswith("response.") and not response:
            if kind in _ITEM_OF_DELTA:
                self._note_streamed(event, _ITEM_OF_DELTA[kind], event.get("item_id"))
            if call_id := (item := object_at(event, "item")).get("call_id"):
                self._call_items.setdefault(call_id, item.setdefault("id", call_id))
            if kind == "response.refusal.delta":  # an answer like any other
                event["type"] = "response.output_text.delta"
            yield event

    def events_in(self, body: Json) -> Iterator[Json]:
        ending = f"response.{body.get('status') or 'completed'}"
        yield {"type": ending, "response": body} if "output" in body else {"error": body or "{}"}

    def join(self, first: Json, second: Json) -> bool:
        place = ("type", "item_id", "content_index", "summary_index")
        same = all(first.get(key) == second.get(key) for key in place)
        return same and join_text(first, second, "delta")

    def _note_streamed(self, event: Json, item_type: object, item_id: object) -> None:
        self._ids.add(item_id)
        self._places[item_type].add(event.get("output_index", item_id))

    def _was_streamed(self, done: Json) -> bool:
        item = done["item"]
        places = self._places[item.get("type")]
        return self._first_id(item) in self._ids or done.get("output_index", -1) in places

    def _not_streamed(self, output: list[Json]) -> list[Json]:
        """The items that only the closing event has: of each type, the last ones beyond ours."""
        listed = Counter(item.get("type") for item in output)
        missing: list[Json] = []
        for item in reversed(output):
            kind = item.get("type")
            if self._first_id(item) not in self._ids and listed[kind] > len(self._places[kind]):
                listed[kind] -= 1
                missing.append(item)
        return missing[::-1]

    def _first_id(self, item: Json) -> object:
        """Under this id, a call replaces its earlier announcement and does not run twice."""
        return self._call_items.get(item.get("call_id")) or _id_of(item)

    def _events_of(self, item: Json) -> Iterator[Json]:
        """Pydantic AI reads an item's content from its deltas, which not every server sends."""
        item["id"] = self._first_id(item)
        yield {"type": "response.output_item.added", "item": item}
        place = {"item_id": item["id"], "content_index": 0}
        for index, part in enumerate(item.get("summary") or ()):
            summary = {"summary_index": index, "delta": part.get("text", "")}
            yield {"type": "response.reasoning_summary_text.delta", **place, **summary}
        kind = "output_text" if item.get("type") == "message" else "reasoning_text"
        for part in item.get("content") or ():
            text = part.get("text") or part.get("refusal") or ""
            yield {"type": f"response.{kind}.delta", **place, "delta": text}
        yield {"type": "response.output_item.done", "item": item}


class Responses(Format):
    reply_type = _Reply

    def __init__(self, provider: Provider, model: str, client: httpx2.AsyncClient) -> None:
        connection = openai_sdk.connect(client, openai_sdk.profile_of(provider, model))
        self.model = OpenAIResponsesModel(model, provider=connection)

    def settings(self, extra_body: Json, effort: str | None) -> ModelSettings:
        as_given = openai_sdk.effort_as_given(self.model.profile, effort)
        settings = renamed_settings(extra_body, None if as_given else effort)
        # We store the session, so the provider need not.
        return cast(ModelSettings, settings | as_given | {"openai_store": False})


FORMAT = Responses


def _id_of(item: Json) -> object:
    return item.get("id") or item.get("call_id") or item.get("type")


def _whole(response: Json) -> Json:
    return {"id": "", "model": "", "created_at": 0} | response | {"output": []}
