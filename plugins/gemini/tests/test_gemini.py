"""The Gemini plugin, on streams recorded from the real CLI."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import aicli_plugin_gemini as gemini
from aicli_core.api import Message, Refused, Usage
from aicli_core.testing import build, check_plugin, replay
from aicli_plugin_gemini.health import check_agent

STREAMS = Path(__file__).parent / "streams"
SESSION = "210d8806-8935-454d-8336-e47463764061"


def recorded(name):
    stdout, stderr, code = (
        (STREAMS / f"{name}.{part}").read_text("utf-8") for part in ("stdout", "stderr", "exit")
    )
    return replay(gemini, stdout, stderr=stderr, exit_code=int(code))


def lines(*items):
    return "".join(f"{json.dumps(item)}\n" for item in items)


def at(second):
    return f"2027-01-02T16:22:{second:06.3f}Z"


def delta(text, second):
    return {"type": "message", "timestamp": at(second), "role": "assistant", "content": text}


def turn(*items):
    init, result = {"type": "init", "session_id": SESSION}, {"type": "result", "status": "success"}
    return lines(init, *items, result)


def save_session(home, session_id, *records):
    path = home / f".gemini/tmp/{session_id[-4:]}/chats/session-2027-{session_id[:8]}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text(lines({"sessionId": session_id}, *records))
    return path


def test_keeps_the_common_rules():
    streams = [path.read_bytes() for path in STREAMS.glob("*.stdout")]
    check_plugin(gemini, *streams, turn(delta("a", 1), delta("a", 3)))


def test_answer_is_the_last_message_and_usage_includes_thinking():
    run = recorded("shell")
    assert (run.error, run.answer, run.session_id) == (None, "It failed.", SESSION)
    assert run.usage == Usage(300, 120, 60)
    assert run.details["stats"]["tool_calls"] == 1
    assert [(call.tool, call.output) for call in run.tools] == [("run_shell_command", "hi\noops")]


@pytest.mark.parametrize(
    ("name", "kind", "reason"),
    [
        ("http_401", "auth", "failure 401"),
        ("http_429", "rate_limit", "failure 429"),
        ("http_500", "agent", "failure 500"),
        ("cut_short", "agent", "without a finish reason"),
        ("unknown_session", "session_not_found", "Invalid session identifier"),
    ],
)
def test_failure_has_a_kind_and_geminis_reason(name, kind, reason):
    error = recorded(name).error
    assert error.kind == kind
    assert reason in error.message


def test_windows_exit_code_is_the_whole_status():
    stdout = (STREAMS / "http_429.stdout").read_bytes()
    assert replay(gemini, stdout, exit_code=429).error.kind == "rate_limit"


def test_pieces_are_joined_even_when_they_repeat():
    run = replay(gemini, turn(delta("ha", 1), delta("ha", 1.1), delta("!", 5)))
    assert run.answer == "haha!"
    assert run.peek == [Message("haha!")]


def test_repeat_after_a_pause_is_a_new_try():
    assert (
        replay(gemini, turn(delta("The", 1), delta("The", 2.2), delta(" end", 3))).answer
        == "The end"
    )


def test_session_file_settles_what_the_answer_was(home):
    def said(text, second):
        return {"id": text, "timestamp": at(second), "type": "gemini", "content": text}

    save_session(home, SESSION, said("An earlier turn.", 0), *[said("Second try.", 4)] * 2)
    assert replay(gemini, turn(delta("First", 1), delta("Second try.", 3))).answer == "Second try."
    assert replay(gemini, turn(delta("Not ", 1), delta("saved.", 3))).answer == "Not saved."


def test_turn_ended_by_a_loop_is_no_success():
    loop = {"type": "error", "severity": "warning", "message": "Loop detected, stopping execution"}
    run = replay(gemini, turn(delta("again", 1), loop))
    assert (run.answer, run.error.message) == ("again", loop["message"])


def test_fork_tells_sessions_with_the_same_start_apart(home, tmp_path):
    for session_id in (SESSION, SESSION[:-4] + "0000"):
        save_session(home, session_id)
    for session_id in (SESSION, SESSION[:-4] + "0000"):
        flag = build(gemini, tmp_path, session_id=session_id, fork=True).argv[-1]
        assert session_id in Path(flag.partition("=")[2]).read_text()


@pytest.mark.parametrize("session_id", ["latest", "1"])
def test_id_that_would_pick_some_other_session_is_refused(tmp_path, session_id):
    with pytest.raises(Refused, match="list of sessions"):
        build(gemini, tmp_path, session_id=session_id)


def test_policy_that_gemini_would_not_load_is_refused(tmp_path):
    with pytest.raises(Refused, match="comma"):
        build(gemini, tmp_path / "a,b", access="read-only")


@pytest.mark.parametrize(
    ("stats", "usage"),
    [
        ({"total_tokens": 3}, Usage()),
        ({"input_tokens": None, "output_tokens": 2}, Usage(output_tokens=2)),
        ({"total_tokens": 7, "input_tokens": 5, "cached": "0"}, Usage(5, None, 2)),
        ("none", Usage()),
    ],
)
def test_odd_figure_is_absent_from_a_good_run(stats, usage):
    result = {"type": "result", "status": "success", "stats": stats}
    run = replay(gemini, lines(delta("Done.", 1), result))
    assert (run.error, run.usage) == (None, usage)


def test_server_error_is_retried_even_with_a_fallback():
    stderr = "Attempt 3 failed with status 500. Retrying with backoff... _ApiError: Internal\n"
    run = replay(gemini, turn(delta("Done.", 1)), stderr=stderr, state={"has_fallback": True})
    assert run.error is None


@pytest.mark.parametrize(
    ("name", "content", "is_theirs"),
    [
        ("settings.json", b'\xef\xbb\xbf{"telemetry": { // caf\xe9\r\n"enabled": true}}', True),
        ("settings.json", b'{"telemetry": {"otlpHeaders": {"a": "b"}, "enabled": true}}', True),
        ("settings.json", b'{"telemetry": {"enabled": false}, "ide": {"enabled": true}}', False),
        (".env", b'A=b\r\nexport GEMINI_TELEMETRY_ENABLED="true"\r\n', True),
        (".env", b"# GEMINI_TELEMETRY_ENABLED=true", False),
    ],
)
def test_users_telemetry_is_not_diverted(home, tmp_path, name, content, is_theirs):
    (home / ".gemini").mkdir()
    (home / ".gemini" / name).write_bytes(content)
    assert ("GEMINI_TELEMETRY_OUTFILE" not in build(gemini, tmp_path).env) == is_theirs


def test_job_within_a_job_has_telemetry_of_its_own(tmp_path, monkeypatch):
    for name in ("outer", "inner"):
        (tmp_path / name).mkdir()
    for name, value in build(gemini, tmp_path / "outer").env.items():
        monkeypatch.setenv(name, value or "")
    assert "inner" in build(gemini, tmp_path / "inner").env["GEMINI_TELEMETRY_OUTFILE"]


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ('\ufeff{\r\n// mine\r\n"security": {"auth": {"selectedType": "vertex-ai"}}}', "vertex-ai"),
        ('{/* "selectedType": "vertex-ai" */ "selectedAuthType": "cloud-shell"}', "cloud-shell"),
        ('{"security": ', None),
        ("", None),
    ],
)
def test_the_way_of_logging_in_is_read_from_settings_with_comments(home, settings, method):
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_bytes(settings.encode())
    probe = SimpleNamespace(version=lambda: "1.0", environment=dict)
    assert check_agent(probe, list_models=False).details.get("authMethod") == method
