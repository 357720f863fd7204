"""Codex's parser on recorded streams, and what it reads from Codex's files."""

import json
import time
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, strategies

import aicli_plugin_codex as codex
from aicli_core.api import Refused, Usage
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


THREAD = json.loads(recording("resume").splitlines()[0])["thread_id"]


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
    retry = '{{"type":"error","message":"Reconnecting... {}/5 (unexpected status 401)"}}\n'
    job = replay(codex, retry.format(1) + retry.format(2) + recording("answer"))
    assert (job.error, job.answer, len(job.warnings)) == (None, "hello world", 1)


def test_a_flag_that_codex_lacks_is_named():
    stderr = "error: unexpected argument '--ignore-rules' found\n\nUsage: codex exec"
    message = replay(codex, "", stderr=stderr, exit_code=2).error.message
    assert "--ignore-rules" in message
    assert "Update Codex" in message


def test_a_threads_total_is_never_passed_off_as_the_jobs():
    assert play("resume", resumed=THREAD).usage == Usage()


def test_an_older_rollout_gives_the_total_before_the_turn(home):
    def count(tokens):
        total = {"input_tokens": tokens, "cached_input_tokens": 40, "output_tokens": 20}
        payload = {"type": "token_count", "info": tokens and {"total_token_usage": total}}
        return json.dumps({"type": "event_msg", "payload": payload}) + "\n"

    (day := home / ".codex/sessions/2027/01/02").mkdir(parents=True)
    (day / f"rollout-2027-01-02T10-00-00-{THREAD}.jsonl").write_text(
        count(50) + count(100) + count(None)
    )
    assert play("resume", resumed=THREAD).usage == Usage(100, 40, 20)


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
        ({"total_tokens": 3}, Usage()),
        ("none", Usage()),
        (
            {"input_tokens": None, "cached_input_tokens": "4", "output_tokens": 2},
            Usage(None, None, 2),
        ),
    ],
)
def test_an_odd_figure_is_only_absent(figures, usage):
    *lines, _ = recording("answer").splitlines()
    end = {"type": "turn.completed", "usage": figures, "message": 7, "error": []}
    job = replay(codex, "\n".join([*lines, json.dumps(end)]))
    assert (job.error, job.answer, job.usage) == (None, "hello world", usage)


def test_a_system_prompt_that_could_not_be_added_is_reported(tmp_path):
    state = build(codex, tmp_path, session_id=THREAD, system_prompt="Be brief.").state
    [warning] = play("resume", resumed=THREAD, state=state).warnings
    assert "system_prompt was not used" in warning


@given(strategies.text(), strategies.text())
def test_any_text_survives_as_an_override(name, text):
    _, assignment = config.overrides({"key": {name: text}})
    assert tomllib.loads(assignment) == {"key": {name: text}}


def test_a_system_prompt_too_long_for_an_argument_is_refused(tmp_path):
    with pytest.raises(Refused, match="too long"):
        build(codex, tmp_path, system_prompt="x" * 200_000)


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
