"""The Pi plugin, on lines shaped like the real CLI's."""

import json
from fnmatch import fnmatch

import pytest

import aicli_plugin_pi as pi
from aicli_core.api import Delivered, Refused, Usage, UserMessage
from aicli_core.testing import build, check_plugin, replay
from aicli_plugin_pi.rpc import parse_output, send_message

TOKENS = {"input": 50, "output": 20, "cacheRead": 40, "cacheWrite": 10, "cost": {"total": 0.25}}
SETTLED = {"type": "agent_settled"}
CALL = {"toolCallId": "1", "toolName": "bash"}


def response(command, **data):
    return {"type": "response", "id": "m", "command": command, "success": True, "data": data}


def message(role, text, **more):
    content = [{"type": "text", "text": text}]
    return {"type": "message_end", "message": {"role": role, "content": content, **more}}


def reply(text, reason="stop", **more):
    fields = {"provider": "a", "model": "b", "usage": TOKENS, "stopReason": reason}
    return message("assistant", text, **fields | more)


def stream(*items):
    start = response("get_state", sessionId="s1", messageCount=0), message("user", "Hello")
    return "".join(f"{json.dumps(item)}\n" for item in (*start, *items))


WORK = stream(
    reply("Looking.", "toolUse"),
    {"type": "tool_execution_start", **CALL, "args": {"command": "ls"}},
    {"type": "tool_execution_end", **CALL, "result": {"content": [], "usage": TOKENS}},
    {"type": "queue_update", "steering": ["more"]},
    response("steer", disposition="queued"),
    {"type": "compaction_end", "result": {"usage": TOKENS}},
    message("user", "more"),
    {"type": "extension_ui_request", "id": "u", "method": "notify", "message": "Hi"},
    reply("Done."),
    SETTLED,
)


def test_keeps_the_common_rules():
    check_plugin(pi, WORK, stream(reply("", "error", errorMessage="429: No."), SETTLED))


def test_usage_is_every_call_also_of_tools_and_compaction():
    run = replay(pi, WORK)
    assert (run.error, run.answer, run.session_id, run.warnings) == (None, "Done.", "s1", ())
    assert run.usage == Usage(400, 160, 80, 1.0)


@pytest.mark.parametrize("reason", ["toolUse", "aborted", "deferred", "length", "error", ""])
def test_only_a_reply_that_stopped_is_a_success(reason):
    assert replay(pi, stream(reply("Half", reason), SETTLED)).error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ('401 {"type":"error"}', "auth"),
        ("OpenAI API error (429): Slow down", "rate_limit"),
        ('{"error":{"code":503,"message":"Later"}}', "rate_limit"),
        ("400: prompt is too long", "limit"),
        ("Read 429 bytes, then nothing", "agent"),
    ],
)
def test_errors_have_their_kinds(error, kind):
    assert replay(pi, stream(reply("", "error", errorMessage=error), SETTLED)).error.kind == kind


def test_a_message_waits_for_the_turn_and_is_delivered_only_by_its_own_text():
    state, more = {}, UserMessage("m", "more", (), False)
    assert send_message(more, state) is None
    *before, own = WORK.splitlines()[:9]
    for line in (*before, json.dumps(message("user", "an extension's"))):
        assert not any(isinstance(event, Delivered) for event in parse_output(line, state))
    assert send_message(more, state)
    assert [event.id for event in parse_output(own, state)] == ["m"]


@pytest.mark.parametrize("session", ["../s.jsonl", "s.jsonl", "--continue"])
def test_a_session_id_cannot_name_a_file(tmp_path, session):
    with pytest.raises(Refused, match="no id of Pi's"):
        build(pi, tmp_path, session_id=session, fork=True)


@pytest.mark.parametrize(
    ("model", "passed"),
    [
        (None, {"MY_KEY"}),
        ("google/a", {"GEMINI_API_KEY"}),
        ("amazon-bedrock/a", {"AWS_SECRET_ACCESS_KEY"}),
        ("sonnet", {"MY_KEY", "GEMINI_API_KEY"}),
    ],
)
def test_a_sandboxed_job_has_only_the_keys_of_its_provider(tmp_path, home, model, passed):
    files = {
        home / ".pi/agent/settings.json": '{"defaultProvider": "mine"}',
        home / ".pi/agent/models.json": '{"providers": {"mine": {"apiKey": "${MY_KEY}"},}} // c',
        tmp_path / ".pi/settings.json": '{"defaultProvider": "amazon-bedrock"}',
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    needs = build(pi, tmp_path, model=model, sandboxed=True).needs
    names = "MY_KEY", "GEMINI_API_KEY", "AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "OTHER_API_KEY"
    assert {name for name in names for it in needs.variables if fnmatch(name, it)} == passed
