"""The wire formats and tool names of the four real CLIs."""

import json
from dataclasses import replace

from aicli_plugin_demo.scripted import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    REASONING_TOKENS,
    Call,
    ChatCompletions,
    Dialect,
    Message,
    Shell,
    new_id,
    raw,
    raw_json,
    say,
    sse,
    text_of,
)
from tests.rig import acp_clis


class AnthropicMessages(Dialect):
    """Spoken by claude."""

    def accepts(self, request):
        return request.path.startswith("/v1/messages")

    def parse(self, request):
        body = request.body
        messages = [Message("system", text_of(body.get("system")))]
        for message in body["messages"]:
            messages += self._split(message["role"], message["content"])
        tools = [tool["name"] for tool in body.get("tools", ())]
        return replace(request, model=body["model"], messages=messages, tools=tools)

    @staticmethod
    def _split(role, content):
        blocks = [{"text": content}] if isinstance(content, str) else content
        for block in blocks:
            text = block.get("text", "")
            if block.get("type") == "tool_result":
                yield Message("tool", text_of(block.get("content")))
            elif text.startswith("<system-reminder>"):
                yield Message("system", text)
            elif text or role == "assistant":
                yield Message(role, text)

    def side_reply(self, request):
        if request.path.endswith("/count_tokens"):
            return raw_json({"input_tokens": INPUT_TOKENS})
        return None

    def tool_call(self, request, action):
        if isinstance(action, Shell):
            return Call("Bash", {"command": action.command})
        return Call("Write", {"file_path": action.path, "content": action.content})

    def error(self, status, message):
        kinds = {400: "invalid_request", 401: "authentication", 429: "rate_limit"}
        kind = kinds.get(status, "api")
        return {"type": "error", "error": {"type": f"{kind}_error", "message": message}}

    def answer(self, request, text, calls, finished):
        blocks = [{"type": "text", "text": text}] if text or not calls else []
        blocks += [
            {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": arguments}
            for name, arguments in calls
        ]
        usage = {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "cache_creation_input_tokens": 0,
            "output_tokens": OUTPUT_TOKENS,
        }
        head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request.model}
        end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        if not request.body.get("stream"):
            # claude retries a broken stream without streaming, which must not rescue it.
            whole = {**head, **end, "content": blocks, "usage": usage}
            return raw_json(whole) if finished else raw("{", content_type="application/json")
        start = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
        events = [{"type": "message_start", "message": start}]
        for index, block in enumerate(blocks):
            events += self._block_events(index, block)
        if not finished:
            return raw(*map(sse, events[:-1]))
        events += [
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]
        return raw(*map(sse, events))

    @staticmethod
    def _block_events(index, block):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


class OpenAIResponses(Dialect):
    """Spoken by codex."""

    # Context that codex sends in the user's name.
    INJECTED = ("<environment_context>", "<turn_aborted>", "# AGENTS.md instructions")
    # codex returns from a command after 30 s at most, while the script expects it to have ended.
    RUN_TO_THE_END = """// @exec: {"yield_time_ms": 600000}
        let run = await tools.exec_command(%s);
        text(run);
        while (run.session_id) text(run = await tools.write_stdin({session_id: run.session_id}));
    """

    def accepts(self, request):
        return request.path.endswith("/responses")

    def parse(self, request):
        body = request.body
        messages = [Message("system", body.get("instructions", ""))]
        tools = list(body.get("tools") or ())
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "message":
                text = text_of(item["content"])
                injected = item["role"] == "developer" or text.startswith(self.INJECTED)
                messages.append(Message("system" if injected else item["role"], text))
            elif kind.endswith("_call_output"):
                messages.append(Message("tool", text_of(item["output"])))
            elif kind.endswith("_call"):
                messages.append(Message("assistant", ""))
            tools += item.get("tools", ())
        # A namespace holds further tools, and a built-in tool has only a type.
        names = [
            tool.get("name", tool["type"]) for top in tools for tool in top.get("tools", [top])
        ]
        return replace(request, model=body["model"], messages=messages, tools=names)

    def tool_call(self, request, action):
        code_mode = "exec" in request.tools  # the other tools are then called from JavaScript
        if isinstance(action, Shell):
            arguments = {"cmd": action.command, "yield_time_ms": 30_000}
            if code_mode:
                return Call("exec", self.RUN_TO_THE_END % json.dumps(arguments))
            return Call("exec_command", arguments)
        lines = "".join(f"+{line}\n" for line in action.content.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {action.path}\n{lines}*** End Patch\n"
        if code_mode:
            return Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")
        return Call("apply_patch", patch)

    def answer(self, request, text, calls, finished):
        items = [self._call_item(call) for call in calls]
        if text or not calls:
            content = [{"type": "output_text", "text": text}]
            message = {"type": "message", "id": new_id("msg"), "role": "assistant"}
            items.insert(0, {**message, "content": content})
        usage = {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        response = {"id": new_id("resp")}
        events = [{"type": "response.created", "response": response}]
        events += [{"type": "response.output_item.done", "item": item} for item in items]
        if finished:
            events.append({"type": "response.completed", "response": {**response, "usage": usage}})
        return raw(*map(sse, events))

    @staticmethod
    def _call_item(call):
        item = {"call_id": new_id("call"), "name": call.name}
        if isinstance(call.arguments, str):
            return {**item, "type": "custom_tool_call", "input": call.arguments}
        return {**item, "type": "function_call", "arguments": json.dumps(call.arguments)}


class Gemini(Dialect):
    """Spoken by gemini."""

    def accepts(self, request):
        return "/models/" in request.path and ":" in request.path

    def parse(self, request):
        body = request.body
        messages = [Message("system", text_of(body.get("systemInstruction", {}).get("parts")))]
        for content in body.get("contents", ()):
            messages += self._split(content)
        tools = [
            function["name"]
            for tool in body.get("tools", ())
            for function in tool.get("functionDeclarations", ())
        ]
        model = request.path.rpartition("/")[2].partition(":")[0]
        return replace(request, model=model, messages=messages, tools=tools)

    @staticmethod
    def _split(content):
        role = "assistant" if content.get("role") == "model" else "user"
        for part in content["parts"]:
            text = part.get("text", "")
            if "functionResponse" in part:
                response = part["functionResponse"]["response"]
                yield Message("tool", "\n".join(map(str, response.values())))
            elif text.startswith("<session_context>"):
                yield Message("system", text)
            elif text or role == "assistant":
                yield Message(role, text)

    def side_reply(self, request):
        if request.path.endswith(":countTokens"):
            return raw_json({"totalTokens": INPUT_TOKENS})
        if request.path.endswith(":generateContent"):
            # Only housekeeping is not streamed. One object suits the router and the other checks.
            verdict = {"complexity_reasoning": "scripted", "complexity_score": 1}
            verdict |= {"reasoning": "scripted", "model_choice": "flash", "next_speaker": "user"}
            return say(json.dumps(verdict))
        return None

    def tool_call(self, request, action):
        if isinstance(action, Shell):
            return Call("run_shell_command", {"command": action.command})
        return Call("write_file", {"file_path": action.path, "content": action.content})

    def error(self, status, message):
        names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
        name = names.get(status, "INTERNAL")
        return {"error": {"code": status, "message": message, "status": name}}

    def answer(self, request, text, calls, finished):
        parts = [{"text": text}] if text or not calls else []
        parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in calls]
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        body = {"candidates": [candidate], "modelVersion": request.model}
        if finished:
            candidate["finishReason"] = "STOP"
            body["usageMetadata"] = {
                "promptTokenCount": INPUT_TOKENS,
                "cachedContentTokenCount": CACHED_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
                "thoughtsTokenCount": REASONING_TOKENS,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            }
        return raw(sse(body)) if request.path.endswith(":streamGenerateContent") else raw_json(body)


class OpenCodeChat(ChatCompletions):
    """Chat completions with opencode's tools."""

    def accepts(self, request):
        return super().accepts(request) and "opencode" in request.headers.get("user-agent", "")

    def side_reply(self, request):
        return say("A title") if request.system.startswith("You are a title generator") else None

    def tool_call(self, request, action):
        if isinstance(action, Shell):
            return Call("bash", {"command": action.command, "description": "Run a command"})
        return Call("write", {"filePath": action.path, "content": action.content})


class PiChat(ChatCompletions):
    """Chat completions with pi's tools."""

    def accepts(self, request):
        return super().accepts(request) and request.headers.get("user-agent", "").startswith("pi/")

    def tool_call(self, request, action):
        return Call("bash" if isinstance(action, Shell) else "write", action._asdict())


DIALECTS = (
    *acp_clis.DIALECTS,
    AnthropicMessages(),
    OpenAIResponses(),
    Gemini(),
    OpenCodeChat(),
    PiChat(),
    ChatCompletions(),
)
