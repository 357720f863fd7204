"""Codex's parser on recorded streams, and what it reads from Codex's files."""

import json
import time
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, strategies

import aicli_plugin_codex as codex
from aicli_core.api import Delivered, EndInput, Outcome, Refused, Usage, UserMessage
from aicli_core.testing import build, check_plugin, replay
from aicli_plugin_codex import config
from aicli_plugin_codex.failures import explain
from aicli_plugin_codex.schema import is_strict

STREAMS = Path(__file__).parent / "streams"


def recording(name, part="stdout"):
    return (STREAMS / f"{name}.{part}").read_text("utf-8")


def play(name, **options):
    ending = {"stderr": recording(name, "stderr"), "exit_code": int(recording(name, "exit"))}
    return replay(codex, recording(name), **ending | options)


THREAD = "thread"
OPENED = {"id": "thread/start", "result": {"thread": {"id": THREAD}}}


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def told(method, **params):
    return {"method": method, "params": {"threadId": THREAD, **params}}


def turn(*records, name="1", status="completed"):
    return (
        told("turn/started", turn={"id": name}),
        *records,
        told("item/completed", item={"type": "agentMessage", "text": "Done."}),
        told("turn/completed", turn={"id": name, "status": status}),
    )


def tokens(total, last=None):
    last = last or {"inputTokens": 100, "outputTokens": 20}
    usage = {"total": {"totalTokens": total}, "last": last}
    return told("thread/tokenUsage/updated", turnId="1", tokenUsage=usage)


def test_the_common_rules():
    check_plugin(codex, *map(recording, ("shell", "write", "http_429")))


def test_a_turn_with_a_failing_command():
    job = play("shell")
    assert (job.error, job.answer, job.usage) == (None, "It failed.", Usage(200, 80, 40))
    [tool] = job.tools
    assert (tool.status, tool.exit_code, tool.output) == ("failed", 3, "hi\noops\n")


def test_a_patch_is_a_tool_call():
    [tool] = play("write").tools
    assert (tool.status, Path(tool.input["changes"][0]["path"]).name) == ("success", "note.txt")


@pytest.mark.parametrize(
    ("name", "kind", "reason", "partial"),
    [
        ("http_401", "auth", "scripted failure 401", ""),
        ("http_429", "rate_limit", "429 Too Many Requests", ""),
        ("http_500", "agent", "high demand", ""),
        ("cut_short", "agent", "stream disconnected", "hello"),
        ("unknown_session", "session_not_found", "no rollout found", ""),
    ],
)
def test_a_failure_has_its_kind_and_reason(name, kind, reason, partial):
    job = play(name)
    assert (job.error.kind, job.answer, job.usage) == (kind, partial, Usage())
    assert reason in job.error.message


def test_an_error_that_codex_gets_over_is_one_warning():
    errors = (
        {"message": f"Reconnecting... {n}/5", "additionalDetails": "status 401"} for n in "12"
    )
    job = replay(
        codex, lines(OPENED, *(told("error", error=it, willRetry=True) for it in errors), *turn())
    )
    assert (job.error, job.answer, len(job.warnings)) == (None, "Done.", 1)


def test_a_flag_that_codex_lacks_is_named():
    stderr = "error: unexpected argument '--search' found\n\nUsage: codex app-server"
    message = replay(codex, "", stderr=stderr, exit_code=2).error.message
    assert "--search" in message
    assert "update Codex" in message


def test_a_threads_total_is_never_passed_off_as_the_jobs():
    assert play("resume").usage == Usage(100, 40, 20)


def test_a_model_call_that_is_told_twice_counts_once():
    stream = lines(OPENED, *turn(tokens(120), tokens(120), tokens(240)))
    assert replay(codex, stream).usage == Usage(200, None, 40)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Missing environment variable: `KEY`.", "auth"),
        ("Your access token could not be refreshed. Please log out and sign in again.", "auth"),
        ("Quota exceeded. Check your plan and billing details.", "rate_limit"),
        ("You've hit your usage limit. Try again at Foo 40th, 2027 6:13 PM.", "rate_limit"),
        ("unexpected status 400 Bad Request: no field 429", "agent"),
    ],
)
def test_kinds_from_prose(message, kind):
    assert (explain(message).kind, explain(message).retry_at) == (kind, None)


@pytest.mark.parametrize(("delay", "seconds"), [("11.5s", 11.5), ("7m12s", 432)])
def test_a_delay_becomes_a_time(delay, seconds):
    before = time.time()
    retry_at = explain(f"Rate limit reached for gpt. Please try again in {delay}.").retry_at
    assert before + seconds <= retry_at <= time.time() + seconds


@pytest.mark.parametrize(
    ("figures", "usage"),
    [
        ({"totalTokens": 3}, Usage()),
        ("none", Usage()),
        (
            {"inputTokens": None, "cachedInputTokens": "4", "outputTokens": 2},
            Usage(None, None, 2),
        ),
    ],
)
def test_an_odd_figure_is_only_absent(figures, usage):
    job = replay(codex, lines(OPENED, *turn(tokens(120, figures))))
    assert (job.error, job.answer, job.usage) == (None, "Done.", usage)


STEER = UserMessage("m", "Also this.")
READ = told("item/completed", item={"type": "userMessage", "clientId": "m"})
REFUSED = {"id": "m", "error": {"message": "cannot steer a compact turn"}}


def accepted(by):
    return {"id": "m", "result": {"turn": {"id": by}}}


@pytest.mark.parametrize(
    ("records", "delivered"),
    [
        (turn(accepted("1"), READ), True),
        ((*turn(), accepted("2"), *turn(READ, name="2")), True),
        ((*turn(status="failed"), accepted("2"), *turn(READ, name="2")), True),
        (turn(accepted("1")), False),
        ((*turn(), accepted("1")), False),
        ((*turn(), REFUSED), False),
        (turn(REFUSED), False),
    ],
    ids=range(7),
)
def test_a_run_ends_once_its_message_is_answered_or_cannot_be(records, delivered):
    state = {"thread": THREAD}
    codex.send_message(STEER, state)
    *earlier, last = (list(codex.parse_output(json.dumps(it), state)) for it in records)
    assert last[-2:] == [Outcome(), EndInput()]
    assert not any(isinstance(event, Outcome | EndInput) for event in chain(*earlier))
    assert (Delivered("m") in chain(*earlier)) == delivered


@pytest.mark.parametrize("active", [None, {"id": ":danger-full-access"}])
def test_a_restricted_job_gets_no_prompt_under_another_profile(tmp_path, active):
    state = build(codex, tmp_path, access="read-only").state
    opened = {
        "id": "thread/start",
        "result": OPENED["result"] | {"activePermissionProfile": active},
    }
    job = replay(codex, lines(opened), state=state)
    assert ("permission profile" in job.error.message, job.written) == (True, [])


def test_a_key_never_replaces_a_saved_login(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_API_KEY", "made-up")
    forced = {"requirements": {"cliAuthCredentialsStore": "keyring"}}
    stream = lines({"id": "configRequirements/read", "result": forced})
    job = replay(codex, stream, state=build(codex, tmp_path).state)
    assert (job.error.kind, job.written) == ("auth", [])


@given(strategies.text(), strategies.text())
def test_any_text_survives_as_an_override(name, text):
    _, assignment = config.overrides({"key": {name: text}})
    assert tomllib.loads(assignment) == {"key": {name: text}}


def test_servers_that_cannot_be_listed_refuse_a_restricted_job(tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text("[mcp_servers.x")
    with pytest.raises(Refused, match=r"config\.toml"):
        build(codex, tmp_path, access="read-only")


def closed(**properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (closed(a={"type": "array", "items": closed(b={"type": ["string", "null"]})}), True),
        (closed(a={"$ref": "#/$defs/b"}) | {"$defs": {"b": closed()}}, True),
        (closed(a={"type": "array", "items": {"type": "object"}}), False),
        (closed(a={"type": "string"}) | {"required": []}, False),
        (closed(a={"oneOf": [{"type": "string"}]}), False),
        (closed(a=True), False),
        ({"type": "string"}, False),
    ],
)
def test_which_schemas_strict_mode_takes(schema, strict):
    assert is_strict(schema) == strict
