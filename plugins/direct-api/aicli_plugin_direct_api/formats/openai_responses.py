"""OpenAI's Responses API."""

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


class _Reply(Reply):
    api_format = "openai_responses"

    def __init__(self) -> None:
        super().__init__()
        self._started = False
        self._streamed: set[object] = set()  # items whose content was passed on, by id and index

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
            self._note_finish(reason or kind.removeprefix("response."))
            if not self._streamed:
                for item in response.get("output") or ():
                    yield from self._events_of(item)
            yield event | {"response": _whole(response)}
        elif kind == "response.output_item.done" and not self._was_streamed(event):
            yield from self._events_of(event["item"])
        elif kind.startswith("response.") and not response:
            if kind.endswith(".delta"):
                self._streamed |= {event.get("item_id"), event.get("output_index")}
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

    def _was_streamed(self, done: Json) -> bool:
        """Some gateways give an item a new id in each event."""
        return bool(self._streamed & {_id_of(done["item"]), done.get("output_index", -1)})

    def _events_of(self, item: Json) -> Iterator[Json]:
        """Pydantic AI reads an item's content from its deltas, which not every server sends."""
        self._streamed.add(item.setdefault("id", _id_of(item)))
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
    return item.get("id") or item.get("call_id") or "item"


def _whole(response: Json) -> Json:
    return {"id": "", "model": "", "created_at": 0} | response | {"output": []}
