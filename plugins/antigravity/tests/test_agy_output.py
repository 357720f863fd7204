import json

import pytest

import aicli_plugin_antigravity as agy
from aicli_core.api import Message, Usage
from aicli_core.testing import check_plugin, replay
from aicli_plugin_antigravity.quota import rows_of_screen
from aicli_plugin_antigravity.screen import Screen

INIT = '{"event":"init","conversation_id":"c-71","init":{"model":"gemini-3.8-flash-low"}}\n'
TOKENS = {"input_tokens": 900, "cache_read_tokens": 100, "output_tokens": 40, "thinking_tokens": 25}


def line(event, **fields):
    return json.dumps({"event": event, event: {"conversation_id": "c-71", **fields}}) + "\n"


def step(index, kind, state="DONE", **fields):
    return line("step_update", step_index=index, step_type=kind, state=state, **fields)


LISTING = step(
    2, "tool", "ACTIVE", tool_name="run_command", tool_info={"parameters": {"CommandLine": "ls"}}
)
LISTED = step(2, "tool", tool_info={"output": "a.py"})
WORK = "".join(
    [
        INIT,
        step(0, "user_input", text_delta="List the files"),
        step(1, "thinking", text_delta="Hmm"),
        *[LISTING, LISTING, LISTED, LISTED],
        step(3, "tool", tool_name="view_file", tool_info={"error": {"message": "No such file"}}),
        step(4, "agent_response", "ACTIVE", text_delta="One "),
        step(9, "agent_response", conversation_id="sub-agent", text_delta="Aside"),
        step(4, "agent_response", text_delta="file."),
    ]
)
SUCCESS = WORK + line("result", status="SUCCESS", response="One file.", num_turns=2, usage=TOKENS)


def test_the_common_rules():
    check_plugin(agy, SUCCESS)


def test_a_stream_gives_the_answer_tools_and_usage():
    run = replay(agy, SUCCESS)
    assert (run.answer, run.session_id, run.error) == ("One file.", "c-71", None)
    assert run.usage == Usage(1000, 100, 40)
    assert [(call.id, call.input, call.status, call.output) for call in run.tools] == [
        ("c-71:2", {"command": "ls"}, "success", "a.py"),
        ("c-71:3", {}, "failed", "No such file"),
    ]


def test_peek_shows_each_phase_once_and_only_the_agents_own_words():
    *calls, message = replay(agy, SUCCESS).peek
    assert [type(call).__name__ for call in calls] == ["ToolStarted", "ToolEnded"] * 2
    assert message == Message("One file.")


def test_usage_is_unknown_after_turns_that_were_not_recorded():
    assert replay(agy, SUCCESS, resumed="c-71").usage == Usage()


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("RESOURCE_EXHAUSTED (429)", "rate_limit"),
        ("Not now (code 503).", "rate_limit"),
        ("Not signed in", "auth"),
        ("HTTP 401.", "auth"),
        ("Your AI credits balance is too low to continue.", "rate_limit"),
        ("INVALID_ARGUMENT (code 400): API key not valid.", "auth"),
        ("The input token count exceeds the maximum number of tokens allowed", "limit"),
        ("panic at main.go:429 in /tmp/401/a", "agent"),
    ],
)
def test_a_failure_keeps_its_reason_and_the_partial_answer(reason, kind):
    result = line("result", status="ERROR", error=reason, response="", conversation_id="")
    run = replay(agy, WORK + result)
    assert (run.error.kind, run.error.message, run.answer) == (kind, reason, "One file.")
    assert replay(agy, "", stderr=reason, exit_code=1).error.kind == kind


def test_agys_own_deadline_is_no_success():
    stderr = "[agy] print timeout after 5s with turn in progress; returning partial output\n"
    assert replay(agy, SUCCESS, stderr=stderr).error.kind == "timeout"


def test_the_status_on_stderr_explains_a_vague_result():
    stderr = 'AGY_ERROR: {"status": "RESOURCE_EXHAUSTED", "error_code": 429}\n'
    result = line("result", status="ERROR", error="Agent execution terminated due to error.")
    assert replay(agy, WORK + result, stderr=stderr, exit_code=3).error.kind == "rate_limit"


@pytest.mark.parametrize(
    ("steps", "fields", "kind", "warning"),
    [
        (WORK, {"response": "One", "finished_reason": "print_timeout"}, "timeout", None),
        (WORK, {"response": "One", "finished_reason": "max_steps"}, None, "max_steps"),
        (INIT, {"response": "\n"}, "agent", None),
        (INIT + LISTED, {"response": ""}, None, "no answer"),
        (INIT + LISTED, {"denied_actions": [{"action": "command"}]}, "agent", "denied"),
        (WORK, {"response": "One", "denied_actions": [{"action": "command"}]}, None, "denied"),
        (WORK, {"response": "", "denied_actions": None, "num_turns": "1"}, None, None),
    ],
    ids=["deadline", "early", "empty", "silent", "blocked", "denied", "odd"],
)
def test_success_is_not_taken_at_its_word(steps, fields, kind, warning):
    run = replay(agy, steps + line("result", status="SUCCESS", **fields))
    assert (run.error and run.error.kind) == kind
    assert [warning in text for text in run.warnings] == ([True] if warning else [])


def test_stopped_tasks_are_seen_where_a_terminal_merges_the_streams():
    remark = "terminating 2 background task(s) and 1 daemon task(s) on exit\n"
    assert "stopped 2 unfinished" in replay(agy, SUCCESS + remark).warnings[0]


def test_a_delegation_is_a_call_that_ends():
    started = step(5, "tool", "ACTIVE", tool_name="invoke_subagent")
    [call] = replay(agy, INIT + started + step(5, "subagent")).tools
    assert (call.tool, call.status) == ("invoke_subagent", "success")


def test_an_unknown_conversation_is_seen_where_a_terminal_merges_the_streams():
    stdout = 'warning: conversation "gone" not found\nHello\n'
    state = {"text_only": True, "resumed": "gone"}
    assert replay(agy, stdout, state=state, text_only=True).error.kind == "session_not_found"


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("agy", None),
        ("agy-default", None),
        ("agy-claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("Gemini 3.1 Pro (High)", "gemini-3.1-pro-high"),
        ("gemini-3.1-pro-low-agy", "gemini-3.1-pro-low"),
    ],
)
def test_names_become_ids(name, model):
    assert agy.match_model(name).model == model


@pytest.mark.parametrize("name", ["gemini", "gemini-2.5-pro", "agy-", "agy---help"])
def test_other_names_are_not_claimed(name):
    assert agy.match_model(name) is None


def test_quota_rows_keep_their_group_and_direction():
    screen = """
        GEMINI MODELS
        Models within this group: Gemini Flash,
        Gemini Pro
        Weekly Limit Remaining
        93.40%
        Five Hour Limit
        20%
        Refreshes in 2h
        CLAUDE AND GPT MODELS
        Weekly Limit Used
        10%
        esc to close
    """
    keys = ("model", "limit", "percentRemaining", "percentUsed", "status")
    assert [tuple(map(row.get, keys)) for row in rows_of_screen(screen)] == [
        ("GEMINI MODELS", "Weekly Limit Remaining", 93.4, 6.6, None),
        ("GEMINI MODELS", "Five Hour Limit", 20, 80, "Refreshes in 2h"),
        ("CLAUDE AND GPT MODELS", "Weekly Limit Used", 90, 10, None),
    ]


def test_a_figure_of_unknown_direction_is_not_guessed():
    [row] = rows_of_screen("Model Quota\nGemini 3.1 Pro (High)\n100%\nQuota available")
    assert row["model"] == "Gemini 3.1 Pro (High)"
    assert (row["percentShown"], row["percentUsed"]) == (100, None)


def test_the_screen_is_replayed_however_it_is_cut():
    drawn = (
        "\x1b[>1u\x1b[?4m\x1b[?2026$p\x1bP+q54\x1b\\\x1b[2 qgone\r\n"
        "\x1b[4:3m世界\x1b[m \x1b[s00%\r\n│█░ last\x1b[u93\x1b[S"
    )
    for pieces in ([drawn], drawn):
        screen = Screen(terminal=None, deadline=0)
        for piece in pieces:
            screen.feed(piece)
        assert screen.text() == "世界 93%\nlast"
