"""The Gemini plugin, on streams recorded from the real CLI."""

import json
from pathlib import Path

import pytest

import aicli_plugin_gemini as gemini
from aicli_core.api import Message, Refused, Usage
from aicli_core.testing import build, check_plugin, replay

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
