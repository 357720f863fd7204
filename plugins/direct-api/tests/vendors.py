"""Model providers for direct-api. Each signs its reasoning, and refuses what the real one would."""

import json
import re
from dataclasses import replace

from aicli_plugin_demo.scripted import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    REASONING_TOKENS,
    ChatCompletions,
    Dialect,
    Message,
    fail,
    new_id,
    raw,
    raw_json,
    sse,
    text_of,
)

THOUGHT = ("Let me ", "think.")


class Refusal(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refusal(message)


class Vendor(Dialect):
    """Served under /NAME/v1. With `streams` off, it answers a request to stream with one body."""

    api_format = "chat_completions"
    model = "m"
    streams = True
    tool_call = ChatCompletions.tool_call

    def __init__(self):
        self.name = type(self).__name__.lower()
        self.refusals = []

    def side_reply(self, request):
        try:
            self.check(request.body, request.headers)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return fail(400, str(refusal))
        return None

    def error(self, status, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


class Chat(Vendor):
    """OpenAI's own chat completions, which take no field of another's."""

    message_fields = frozenset({"role", "content", "tool_calls", "tool_call_id"})
    call_fields = frozenset({"id", "type", "function"})
    call_id = r".{1,40}"
    parse = ChatCompletions.parse

    def accepts(self, request):
        return request.path == f"/{self.name}/v1/chat/completions"

    def check(self, body, headers):
        waiting = []
        for message in body["messages"]:
            require(message.keys() <= self.message_fields, f"Unknown field in {list(message)}")
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "A result answers no call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "A call has no result")
            for call in message.get("tool_calls", ()):
                require(call.keys() <= self.call_fields, f"Unknown field in {list(call)}")
                require(re.fullmatch(self.call_id, call["id"]), f"Bad id {call['id']}")
                json.loads(call["function"]["arguments"])
                waiting.append(call["id"])

    def reasoning(self):
        return []

    def encode(self, call):
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        return {"id": new_id("call"), "type": "function", "function": function}

    def answer(self, request, text, calls, finished):
        encoded = [self.encode(call) | {"index": index} for index, call in enumerate(calls)]
        end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        }
        if not self.streams:
            message = {"role": "assistant", "content": text, "tool_calls": encoded}
            return raw_json({"choices": [end | {"message": message}], "usage": usage})
        deltas = [*self.reasoning(), {"content": text}, {"tool_calls": encoded}]
        events = [sse({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
        last = [sse({"choices": [end | {"delta": {}}]}), sse({"choices": [], "usage": usage})]
        return raw(*events, *last, "data: [DONE]\n\n") if finished else raw(*events)


class OpenRouter(Chat):
    """With Claude behind it: one signed block comes in pieces, and must go back whole."""

    model = "anthropic/claude-sonnet-4.5"
    message_fields = Chat.message_fields | {"reasoning_details"}
    BLOCK = (("type", "reasoning.text"), ("index", 0), ("format", "anthropic-claude-v1"))

    def reasoning(self):
        pieces = [*({"text": text} for text in THOUGHT), {"text": "", "signature": "c2ln"}]
        return [
            {"reasoning": piece["text"], "reasoning_details": [dict(self.BLOCK) | piece]}
            for piece in pieces
        ]

    def check(self, body, headers):
        super().check(body, headers)
        whole = [dict(self.BLOCK, text="".join(THOUGHT), signature="c2ln")]
        for message in this_turn(body):
            require(message.get("reasoning_details") == whole, "Invalid `signature` in block")


class DeepSeek(Chat):
    """Its reasoning is often empty, and every turn must carry the field all the same."""

    model = "deepseek-v4-pro"
    message_fields = Chat.message_fields | {"reasoning_content"}
    takes_empty = True

    def reasoning(self):
        return [{"reasoning_content": ""}]

    def check(self, body, headers):
        super().check(body, headers)
        for message in body["messages"]:
            given = message.get("reasoning_content")
            require(
                message["role"] != "assistant" or given or (given == "" and self.takes_empty),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )


class Google(Chat):
    model = "gemini-3-flash-preview"
    call_fields = Chat.call_fields | {"extra_content"}

    def encode(self, call):
        return super().encode(call) | {"extra_content": {"google": {"thought_signature": "dGg="}}}

    def check(self, body, headers):
        super().check(body, headers)
        for message in this_turn(body):
            signed = "dGg=" in str(message["tool_calls"][0].get("extra_content"))
            require(signed, "Function call is missing a thought_signature")


class Mistral(Chat):
    model = "devstral-latest"
    call_id = r"[a-zA-Z0-9]{9}"

    def encode(self, call):
        return super().encode(call) | {"id": new_id("")[1:10]}

    def check(self, body, headers):
        require("stream_options" not in body, "Extra inputs are not permitted")
        super().check(body, headers)
        roles = " ".join(message["role"] for message in body["messages"])
        require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")


class OpenAI(Vendor):
    api_format = "openai_responses"
    model = "gpt-5.6"

    def accepts(self, request):
        return request.path == f"/{self.name}/v1/responses"

    def parse(self, request):
        body = request.body
        messages = [Message("system", body.get("instructions") or "")]
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                messages.append(Message("tool", text_of(item["output"])))
            else:
                role = item.get("role", "assistant").replace("developer", "system")
                messages.append(Message(role, text_of(item.get("content"))))
        tools = [tool["name"] for tool in body.get("tools", ())]
        return replace(request, model=body["model"], messages=messages, tools=tools)

    def check(self, body, headers):
        require(headers.get("authorization", "").startswith("Bearer "), "No key")
        for name in ("messages", "max_tokens", "max_completion_tokens", "reasoning_effort"):
            require(name not in body, f"Unsupported parameter: '{name}'")
        waiting, reasoned = set(), False
        for item in body["input"]:
            kind = item.get("type")
            if kind == "reasoning":
                reasoned = item.get("encrypted_content") == f"sealed-{item['id']}"
                require(reasoned, "Items are not persisted when `store` is set to false")
            elif kind == "function_call":
                require(reasoned or not item.get("id"), "Provided without its 'reasoning' item")
                waiting.add(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in waiting, "No call found for this output")
                waiting.remove(item["call_id"])
                reasoned = False
        require(not waiting, "No output found for a call")

    def answer(self, request, text, calls, finished):
        thought = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            thought["encrypted_content"] = f"sealed-{thought['id']}"
        items = [thought]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {"type": "message", "id": new_id("msg"), "role": "assistant"}
            items.append(message | {"content": content})
        for name, arguments in calls:
            ids = {"type": "function_call", "id": new_id("fc"), "call_id": new_id("call")}
            items.append(ids | {"name": name, "arguments": json.dumps(arguments)})
        head = {"id": new_id("resp"), "model": request.model, "created_at": 1, "output": []}
        usage = {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        }
        whole = head | {"status": "completed", "output": items, "usage": usage}
        if not self.streams:
            return raw_json(whole)
        events = [{"type": "response.created", "response": head | {"status": "in_progress"}}]
        for index, item in enumerate(items):
            events += ({"output_index": index} | event for event in self._item_events(item))
        if finished:
            events.append({"type": "response.completed", "response": whole})
        return raw(*(sse(event | {"sequence_number": n}) for n, event in enumerate(events)))

    @staticmethod
    def _item_events(item):
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield {"type": "response.output_item.added", "item": item | empty}
        place = {"item_id": item["id"], "content_index": 0}
        for part in item.get("content", ()):
            yield {"type": "response.output_text.delta", "delta": part["text"], **place}
            yield {"type": "response.output_text.done", "text": part["text"], **place}
        if arguments := item.get("arguments"):
            for piece in (arguments[:1], arguments[1:]):
                yield {"type": "response.function_call_arguments.delta", "delta": piece, **place}
        yield {"type": "response.output_item.done", "item": item}


class Anthropic(Vendor):
    api_format = "anthropic_messages"
    model = "claude-sonnet-4-6"
    BLOCK = (("type", "thinking"), ("thinking", "".join(THOUGHT)), ("signature", "YW50"))

    def accepts(self, request):
        return request.path == f"/{self.name}/v1/messages"

    def parse(self, request):
        body = request.body
        messages = [Message("system", text_of(body.get("system")))]
        for message in body["messages"]:
            for block in message["content"]:
                if block["type"] == "tool_result":
                    messages.append(Message("tool", text_of(block["content"])))
                elif block["type"] != "image":
                    messages.append(Message(message["role"], block.get("text", "")))
        tools = [tool["name"] for tool in body.get("tools", ())]
        return replace(request, model=body["model"], messages=messages, tools=tools)

    def check(self, body, headers):
        require(headers.get("x-api-key") and headers.get("anthropic-version"), "No headers")
        require(body.get("max_tokens"), "max_tokens: Field required")
        require("reasoning_effort" not in body, "Extra inputs are not permitted")
        used, waiting = set(), set()
        for message in body["messages"]:
            blocks = message["content"]
            require(blocks, "All messages must have non-empty content")
            results = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
            require(results == waiting, "Each `tool_use` needs its result in the next message")
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            require(not waiting & used, "`tool_use` ids must be unique")
            require(all(re.fullmatch(r"[\w-]+", id) for id in waiting), "Bad `tool_use` id")
            used |= waiting
            for block in blocks:
                require(block.get("text", "x").strip(), "Text blocks must not be blank")
                require(block["type"] != "thinking" or block == dict(self.BLOCK), "Bad signature")
        if results:
            require(body["messages"][-2]["content"][0]["type"] == "thinking", "Expected a block")

    def answer(self, request, text, calls, finished):
        blocks = [dict(self.BLOCK), *([{"type": "text", "text": text}] if text else [])]
        for name, arguments in calls:
            blocks.append({"type": "tool_use", "id": new_id("t"), "name": name, "input": arguments})
        usage = {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS - 10,
            "cache_read_input_tokens": CACHED_TOKENS,
            "cache_creation_input_tokens": 10,
            "output_tokens": OUTPUT_TOKENS,
        }
        head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request.model}
        end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        if not self.streams:
            return raw_json(head | end | {"content": blocks, "usage": usage})
        start = head | {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, block in enumerate(blocks):
            events += ({"index": index} | event for event in self._block_events(block))
        if finished:
            made = {"output_tokens": OUTPUT_TOKENS}
            events.append({"type": "message_delta", "delta": end, "usage": made})
            events.append({"type": "message_stop"})
        return raw(*map(sse, events))

    @staticmethod
    def _block_events(block):
        streamed = [key for key in ("thinking", "signature", "text", "input") if key in block]
        empty = {key: type(block[key])() for key in streamed}
        yield {"type": "content_block_start", "content_block": block | empty}
        for key in streamed:
            delta = {"type": f"{key}_delta", key: block[key]}
            if key == "input":
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block[key])}
            yield {"type": "content_block_delta", "delta": delta}
        yield {"type": "content_block_stop"}


VENDORS = (Chat, OpenRouter, DeepSeek, Google, Mistral, OpenAI, Anthropic)


def this_turn(body):
    """The assistant's chat messages since the latest prompt."""
    messages = body["messages"]
    prompt = max(at for at, message in enumerate(messages) if message["role"] == "user")
    return [message for message in messages[prompt:] if message["role"] == "assistant"]
