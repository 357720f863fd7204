"""The dialect by itself, on exchanges that are shortened from what the real agents send."""

import json

import pytest

import aicli_plugin_acp as plugin
from aicli_core.api import Delivered, EndInput, Launch, Outcome, Usage, UserMessage, Write
from aicli_core.testing import check_plugin, replay
from aicli_plugin_acp import dialect
from aicli_plugin_acp.known import KNOWN
from aicli_plugin_acp.state import first_state

CAN = {"loadSession": True, "sessionCapabilities": {"fork": {}, "close": {}}}
HELLO = {"id": 0, "result": {"protocolVersion": 1, "agentCapabilities": CAN}}
OPENED = {"id": 1, "result": {"sessionId": "s"}}
PROMPT, STEER = UserMessage("p", "Hello", is_prompt=True), UserMessage("m", "Also this")


def update(kind, method="session/update", **fields):
    fields["sessionUpdate"] = kind
    return {"method": method, "params": {"sessionId": "s", "update": fields}}


def text(words, **fields):
    return update("agent_message_chunk", content={"type": "text", "text": words}, **fields)


def grok(kind, **fields):
    return update(kind, "_x.ai/session_notification", **fields)


def copilot(kind, **data):
    return {"method": "github.com/copilot/sessionEvent", "params": {"type": kind, "data": data}}


def qwen_calls(at):
    call = {"kind": "request", "phase": "started", "startedAt": at}
    return text("", _meta={"executionLifecycle": call})


def end(reason="end_turn", id=2):
    return {"id": id, "result": {"stopReason": reason}}


def state_of(agent, **launch):
    return first_state(
        agent, KNOWN[agent], Launch(program=(), prompt="", workdir="/w", job_dir=None, **launch)
    )


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def turn(agent, *messages, **launch):
    return replay(plugin, lines(HELLO, OPENED, *messages), state=state_of(agent, **launch))


class Talk:
    """A turn that is under way. Calling it gives the events for these messages."""

    def __init__(self, agent):
        self.state = state_of(agent)
        self(HELLO, OPENED, PROMPT)

    def __call__(self, *messages):
        events = []
        for message in messages:
            is_ours = isinstance(message, UserMessage)
            hook = dialect.send_message if is_ours else dialect.parse_output
            events += hook(message if is_ours else json.dumps(message), self.state)
        return events


def test_the_common_rules():
    ask = {"id": 0, "method": "session/request_permission", "params": {"options": [{"kind": "x"}]}}
    call = update("tool_call", toolCallId="c", rawInput={"command": "ls"}, _meta={"toolName": "sh"})
    done = update("tool_call_update", toolCallId="c", status="completed", rawOutput={"exitCode": 0})
    figures = (
        text("", _meta={"usage": {"inputTokens": 1}}),
        grok("response_completed", usage={"input_tokens": 1}),
        copilot("assistant.usage", inputTokens=1, finishReason="stop"),
        update("usage_update", cost={"amount": 0.1, "currency": "USD"}),
    )
    stream = lines(HELLO, OPENED, qwen_calls(1), call, ask, done, *figures, text("Hi"), end())
    assert replay(plugin, stream).answer == "Hi"
    check_plugin(plugin, stream)


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("max_tokens", "limit"),
        ("max_turn_requests", "limit"),
        ("refusal", "agent"),
        (None, "agent"),
    ],
)
def test_only_the_end_of_a_turn_is_success(reason, kind):
    run = turn("vibe", text("Half"), end(reason))
    assert (run.error.kind, run.answer) == (kind, "Half")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"code": -32000, "message": "Authentication required"}, "auth"),
        ({"code": -32603, "message": "Internal error", "data": {"details": "401 No."}}, "auth"),
        ({"code": -32003, "message": "Rate limited", "data": "Later."}, "rate_limit"),
        (
            {"message": "Internal error", "data": {"message": "API error (status 529)"}},
            "rate_limit",
        ),
        ({"message": "Internal error", "data": {"error_kind": "max_tokens_truncation"}}, "limit"),
        ({"code": -32603, "message": "No line 401 in that file."}, "agent"),
    ],
)
def test_an_error_has_its_kind(error, kind):
    assert turn("grok", {"id": 2, "error": error}).error.kind == kind


def test_copilots_remarks_and_errors_are_not_the_models_words():
    retry = (text("Ha"), copilot("model.call_failure"), copilot("session.info", message="Again."))
    run = turn("copilot", *retry, text("Info: Again."), text("Error: is my answer"), end())
    assert (run.answer, run.error) == ("Error: is my answer", None)
    error = copilot("session.error", message="No.", statusCode=429)
    run = turn("copilot", text("So."), error, text("Error: No."), end())
    assert (run.answer, run.error.kind) == ("So.", "rate_limit")


def test_a_copilot_that_would_hide_its_errors_is_not_prompted():
    hello = {"id": 0, "result": {"protocolVersion": 1, "agentInfo": {"version": "1.0.9"}}}
    run = replay(plugin, lines(hello, OPENED), state=state_of("copilot"))
    assert ("Upgrade it" in run.error.message, run.written) == (True, [])


def test_a_sessions_totals_count_from_where_it_was_loaded():
    def totals(tokens, dollars):
        cost = {"amount": dollars, "currency": "USD"}
        return update("usage_update", cost=cost, _meta={"promptTokens": tokens})

    loading = (HELLO, text("Old"), totals(200, 0.5), {"id": 1, "result": {}})
    stream = lines(*loading, totals(300, 0.75), text("New"), end())
    run = replay(plugin, stream, state=state_of("vibe", session_id="s"))
    assert (run.answer, run.usage) == ("New", Usage(300 - 200, cost_usd=0.25))


def test_the_turns_usage_counts_only_if_no_call_had_any():
    last = {"id": 2, "result": {"stopReason": "end_turn", "usage": {"inputTokens": 7}}}
    assert turn("copilot", text("Hi"), last).usage == Usage(7)
    call = copilot("assistant.usage", inputTokens=2)
    assert turn("copilot", text("Hi"), call, call, last).usage == Usage(4)


def test_a_model_that_is_not_offered_fails_before_the_prompt():
    models = {"currentModelId": "a", "availableModels": [{"modelId": "a"}, {"modelId": "b"}]}
    stream = lines(HELLO, {"id": 1, "result": {"sessionId": "s", "models": models}})
    run = replay(plugin, stream, state=state_of("grok", model="c"))
    assert "cannot use the model 'c'. It has a, b" in run.error.message
    assert "session/prompt" not in str(run.written)
    run = replay(plugin, stream, state=state_of("grok", model="b"))
    assert json.loads(run.written[-1])["params"] == {"sessionId": "s", "modelId": "b"}


def test_a_request_that_we_do_not_know_is_refused_rather_than_left_open():
    run = turn("grok", {"id": "q", "method": "_x.ai/ask_user_question", "params": {}})
    assert json.loads(run.written[-1])["error"]["code"] == -32601


def test_a_message_that_qwen_got_too_late_for_a_model_call_is_not_delivered_by_it():
    talk = Talk("qwen")
    [answer] = talk(STEER, {"id": 0, "method": "craft/drainMidTurnQueue"})
    assert json.loads(answer.line)["result"] == {"messages": ["Also this"]}
    assert talk(qwen_calls(at=1)) == []
    assert talk(qwen_calls(at=10**15)) == [Delivered("m")]


def test_grok_gets_no_message_before_it_runs_the_prompt():
    talk = Talk("grok")
    talk({"method": "_x.ai/queue/changed", "params": {"entries": [{"id": "p"}]}})
    assert dialect.send_message(STEER, talk.state) is None
    [write] = talk({"method": "_x.ai/queue/changed", "params": {"runningPromptId": "p"}}, STEER)
    assert json.loads(write.line)["params"]["text"] == STEER.text


def test_grok_is_kept_for_a_message_that_missed_its_turn():
    talk, called = Talk("grok"), grok("response_completed")
    done = grok("turn_completed", stop_reason="end_turn")
    events = talk(text("One"), called, STEER, done, end(), {"id": 3, "result": {}})
    assert not {Delivered, Outcome, EndInput} & {*map(type, events)}
    assert sum(isinstance(event, Write) for event in events) == 1
    events = talk(text("Two"), called, done)
    assert {Delivered("m"), Outcome(), EndInput()} <= {*events}
