"""Providers' errors in their own words, and replies that never end."""

import itertools
import json
import time

import pytest

from aicli_plugin_demo.scripted import Reply, call, raw, raw_json, say, sse


def error(status, message, headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    if status == 200:
        return raw(sse(body))
    return Reply(status=status, headers=headers or {}, chunks=[json.dumps(body)])


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "<400> InternalError.Algo: Range of input length should be [1, 30720]"),
        error(400, "Input tokens exceed the configured limit of 272000 tokens."),
        error(400, "Too much.", code="context_length_exceeded"),
        error(400, "Please reduce the length of the messages or completion."),
        error(400, "This model's maximum prompt length is 131072 but the request contains more."),
        error(400, "Your request exceeded model token limit: 262144"),
        error(400, "Provider returned error", metadata={"raw": "prompt is too long"}),
        error(400, "input length and `max_tokens` exceed context limit: 9 + 2 > 10"),
        error(400, "prompt token count of 130000 exceeds the limit of 128000"),
        error(422, "`inputs` tokens + `max_new_tokens` must be <= 8193."),
        error(500, "the request exceeds the available context size"),
        error(200, "Your input exceeds the context window of this model."),
        raw(sse({"choices": [{"finish_reason": "model_context_window_exceeded"}]})),
    ],
)
def test_a_full_context_is_recognised(agent, model, folder, reply):
    (folder / "f").write_text("x" * 1000)
    read = call("read_file", {"path": "f"})
    model.on("", read, read, lambda request: say("ok") if len(request.text) < 1500 else reply)
    run = agent()
    assert (run.error, run.text) == (None, "ok") and "context was full" in run.warnings
    assert model.requests[-1].results[-1] == "x" * 1000


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (error(400, "API key not valid. Please pass a valid API key."), "auth", 1),
        (raw_json({"code": "invalid", "error": "Incorrect API key provided"}, 400), "auth", 1),
        (
            error(400, "Make sure your account is in good standing.", code="Arrearage"),
            "rate_limit",
            1,
        ),
        (error(400, "Your credit balance is too low to access the API."), "rate_limit", 1),
        (error(403, "Your team has reached its spending limit."), "rate_limit", 1),
        (error(413, "Request too large on tokens per minute (TPM): Limit 6000"), "rate_limit", 1),
        (error(402, "Pay first."), "rate_limit", 1),
        (error(402, "In flight.", {"retry-after": "0"}), "rate_limit", 3),
        (error(200, "Slow down.", code=429), "rate_limit", 3),
        (error(200, "Who are you?", code=401), "auth", 1),
        (error(408, "Timed out."), "agent", 3),
        (error(400, "Failed to call a function.", code="tool_use_failed"), "agent", 3),
        (raw(": then nothing\n\n"), "agent", 3),
    ],
)
def test_the_kind_of_a_failure_and_whether_it_is_retried(agent, model, reply, kind, requests):
    model.on("", reply)
    assert (agent().error["kind"], len(model.requests)) == (kind, requests)


def test_a_delay_in_the_body_counts_as_retry_after(agent, model, monkeypatch):
    def exhausted(delay):
        details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return raw_json([{"error": {"code": 429, "message": "Quota", "details": details}}], 429)

    monkeypatch.setattr("time.sleep", (slept := []).append)
    replies = [exhausted("37s"), exhausted("7200s")]
    model.script = lambda request: replies.pop(0)
    assert agent().error["retry_at"] > time.time() + 7000
    assert slept == [pytest.approx(37, abs=1)]


def test_what_a_retried_request_cost_is_counted(agent, model):
    replies = [raw(sse({"usage": {"prompt_tokens": 7}, "error": {"code": 502}})), say("ok")]
    model.script = lambda request: replies.pop(0)
    assert agent().details["tokens"]["input"] == 107


def chunk(**delta):
    return sse({"choices": [{"delta": delta}]})


BIG = "x" * 60_000
ANTHROPIC_START = sse({"type": "message_start", "message": {}}) + sse(
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
)
FLOODS = {
    "text": ("chat_completions", "", chunk(content=BIG)),
    "blank text": ("chat_completions", "", chunk(content=" " * 60_000)),
    "reasoning": ("chat_completions", "", chunk(reasoning_content=BIG)),
    "signed reasoning": ("chat_completions", "", chunk(reasoning_details=[{"data": BIG}])),
    "arguments": ("chat_completions", "", chunk(tool_calls=[{"function": {"arguments": BIG}}])),
    "calls": (
        "chat_completions",
        "",
        "".join(chunk(tool_calls=[{"function": {"name": name}}]) for name in ("glob", "grep")),
    ),
    "parts": ("chat_completions", "", chunk(reasoning="a", content="b")),
    "one line": ("chat_completions", "data: ", BIG),
    "comments": ("chat_completions", "", f": {BIG}\n\n"),
    "body": ("chat_completions", "{", BIG),
    "responses": (
        "openai_responses",
        "",
        sse({"type": "response.output_text.delta", "item_id": "m", "delta": BIG}),
    ),
    "messages": (
        "anthropic_messages",
        ANTHROPIC_START,
        sse(
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": BIG},
            }
        ),
    ),
}
PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")


def serve_forever(model, first, piece, status=200):
    for path in PATHS:
        chunks = itertools.chain([first], itertools.repeat(piece))
        model.route(path, Reply(status=status, chunks=chunks))


@pytest.mark.parametrize("flood", FLOODS)
def test_an_endless_reply_is_cut_off(agent, model, providers, flood):
    api_format, first, piece = FLOODS[flood]
    providers(api_format=api_format)
    serve_forever(model, first, piece)
    error = agent().error
    assert error["kind"] == "limit" and "cut off" in error["message"]


def test_an_endless_error_is_cut_off(agent, model):
    serve_forever(model, "", BIG, status=401)
    assert agent().error["kind"] == "auth"


def test_keep_alive_lines_are_silence(agent, model, monkeypatch):
    def pings():
        while True:
            yield ": ping\n\n"
            time.sleep(0.01)

    monkeypatch.setattr("aicli_plugin_direct_api.wire.SILENCE_SEC", 0.2)
    model.on("", Reply(chunks=pings()))
    assert "no part of the reply" in agent().error["message"]
