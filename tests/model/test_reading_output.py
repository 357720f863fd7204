"""The helpers with which plugins read what their agents print."""

import time

import pytest
from msgspec import Struct

from aicli_core.api import json_line_reader, kind_of_error, retry_time


class Tokens(Struct):
    input: int
    output: int = 0


class End(Struct, tag="end"):
    ok: bool
    usage: Tokens | None = None
    cost: float | None = None
    steps: list[Tokens] = []
    by_model: dict[str, Tokens] = {}


class Start(Struct, tag="start"):
    pass


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ('"cost": "0.1", "usage": {"input": 2, "output": null}', End(True, Tokens(2))),
        ('"cost": 0.1, "usage": {"total": 3}', End(True, cost=0.1)),
        ('"usage": {"input": null}, "text": "\\ud83d"', End(True)),
        ('"steps": [{"input": "?"}, {"input": 1}, 7]', End(True, steps=[Tokens(1)])),
        ('"by_model": {"a.b": {"input": []}}', End(True)),
    ],
)
def test_an_odd_side_field_is_taken_as_absent(fields, expected):
    read = json_line_reader(Start | End)
    assert read(f'{{"type": "end", "ok": true, {fields}}}') == expected


@pytest.mark.parametrize(
    "line", ['{"type": "end", "ok": "no"}', '{"type": "end"}', '{"type": "?"}', "[]", '{"ok": 1']
)
def test_a_line_that_lacks_what_is_required_is_not_read(line):
    assert json_line_reader(Start | End)(line) is None


@pytest.mark.parametrize(
    ("text", "status", "kind"),
    [
        ("API key not valid. Please pass a valid API key.", 400, "auth"),
        ("Your credit balance is too low", 400, "rate_limit"),
        ("You exceeded your current quota", 403, "rate_limit"),
        (
            "Request too large on tokens per minute; reduce the length of the messages",
            413,
            "rate_limit",
        ),
        ("Range of input length should be [1, 30720]", 400, "limit"),
        ("Your context length is limited", 429, "rate_limit"),
        ("Forbidden", 403, "auth"),
        ("Internal error", None, "agent"),
        ("", 503, "rate_limit"),
        ("No API key is free for this context length", 529, "rate_limit"),
        ("Bad gateway", 502, "agent"),
        ("max_tokens is too large: this model supports at most 16384", 400, "agent"),
        ("The number of tools exceeds the limit of 128", 400, "agent"),
        ("Device or resource busy", None, "agent"),
        ("fork: Resource temporarily unavailable", None, "agent"),
    ],
)
def test_the_kind_of_a_providers_error(text, status, kind):
    assert kind_of_error(text, status) == kind


@pytest.mark.parametrize(
    "text",
    [
        "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000",
        "prompt token count of 130000 exceeds the limit of 128000",
        "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.",
        "The input token count (1200000) exceeds the maximum (1048576)",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Prompt has 9000 tokens, but the configured context size is 8192 tokens",
        "Too many input tokens. Max input tokens: 8192",
        "tokens in request more than max tokens allowed",
        "Your request exceeded model token limit: 262144",
        "This model's maximum prompt length is 131072",
        "Prompt exceeds max length",
        "prompt too long",
        "token limit exceeded",
        "too many tokens",
        "request_too_large",
        "Request Entity Too Large",
    ],
)
def test_a_full_context_is_a_limit(text):
    assert kind_of_error(text, 400) == kind_of_error(text) == "limit"


@pytest.mark.parametrize(
    "text",
    [
        "This model is currently experiencing high demand.",
        "Service Unavailable",
        "ServiceUnavailableException",
        "The service is temporarily unavailable",
        "Our servers are currently busy",
        "No capacity available for model x",
        "No available provider",
        "Too many tokens, please wait before trying again.",
        "ThrottlingException: Too many tokens",
        "Daily token limit exceeded",
    ],
)
def test_an_overload_or_a_quota_without_a_status_is_a_rate_limit(text):
    assert kind_of_error(text) == "rate_limit"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("Your quota will reset after 14h2m3s.", 50523),
        ("Please try again in 7m12.5s", 432.5),
        ("Try again in 250ms.", 0.25),
        ("Resets in 4 days, 2 hours and 1 minute", 352860),
        ('"retryDelay": "34s"', 34),
    ],
)
def test_a_delay_is_read_as_a_time(text, seconds, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert retry_time(text) == 1000 + seconds


def test_other_numbers_are_no_delay():
    assert retry_time("Try again in 3 months, or retry after 2 more attempts") is None
