"""The OpenCode plugin, on streams recorded from the real CLI."""

import json
from fnmatch import fnmatch
from pathlib import Path

import pytest

import aicli_plugin_opencode as opencode
from aicli_core.api import Outcome, Refused, Usage, UserMessage
from aicli_core.testing import build, check_plugin, replay

STREAMS = Path(__file__).parent / "streams"
INLINE = "OPENCODE_CONFIG_CONTENT"
CALL = {
    "type": "tool_use",
    "part": {"tool": "read", "callID": "1", "state": {"status": "completed"}},
}


def recorded(name):
    files = {path.suffix: path.read_text("utf-8") for path in STREAMS.glob(f"{name}.*")}
    return replay(
        opencode, files[".stdout"], stderr=files[".stderr"], exit_code=int(files[".exit"])
    )


def text(words, **more):
    return {"type": "text", "part": {"text": words, **more}}


def step(reason, *items, **more):
    finish = {"type": "step_finish", "part": {"reason": reason, **more}}
    return "".join(f"{json.dumps(item)}\n" for item in ({"type": "step_start"}, *items, finish))


def test_keeps_the_common_rules():
    check_plugin(opencode, *(path.read_bytes() for path in STREAMS.glob("*.stdout")))


def test_answer_is_the_last_step_and_usage_is_every_step():
    run = recorded("shell")
    assert (run.error, run.answer) == (None, "It failed.")
    assert run.session_id.startswith("ses_")
    assert run.usage == Usage(200, 80, 40, 0.000528)
    assert run.details["cost"] == 0.000264
    assert run.details["tokens"]["cache"] == {"read": 40, "write": 0}
    assert [(call.tool, call.status, call.exit_code) for call in run.tools] == [
        ("bash", "failed", 3)
    ]


def test_failures_have_their_kinds():
    kinds = {
        "http_401": "auth",
        "http_429": "rate_limit",
        "http_500": "agent",
        "unknown_session": "session_not_found",
    }
    assert {name: recorded(name).error.kind for name in kinds} == kinds


def test_figures_that_were_not_counted_are_absent():
    uncounted = step("stop", tokens={"input": 0, "output": 0}, cost=0)
    assert replay(opencode, uncounted).usage == Usage()
    unpriced = step("stop", tokens={"input": 5, "output": 2}, cost=0)
    assert replay(opencode, unpriced).usage == Usage(5, 0, 2, None)


def test_third_unfinished_reply_in_a_row_stops_it():
    run = replay(opencode, step("unknown", text("Half")) * 5)
    [outcome] = [event for event in run.events if isinstance(event, Outcome)]
    assert outcome.abort
    assert "no finish reason" in run.error.message


def test_unfinished_replies_between_tool_calls_are_progress():
    stream = (step("unknown") * 2 + step("unknown", CALL)) * 3 + step("stop", text("Done."))
    assert replay(opencode, stream).error is None


@pytest.mark.parametrize(
    "stream",
    [
        step("length", text("Half")),
        step("tool-calls", CALL),
        step("stop", CALL),
        step("stop", text("A summary.")) + json.dumps(text("Continue.", synthetic=True)),
    ],
)
def test_exit_code_0_before_the_answer_is_a_failure(stream):
    assert replay(opencode, stream).error.kind == "agent"


@pytest.mark.parametrize("name", ["oc-", "oc-model", "oc-/model", "oc-provider/", "oc- a/b"])
def test_incomplete_model_name_is_refused(client, folder, name):
    with pytest.raises(Refused, match="oc-<provider/model>"):
        client.run("hello", model=name, work_folder=folder)


def test_model_keeps_its_case_and_slashes():
    assert opencode.match_model("OC-router/Qwen/Qwen3:8b").model == "router/Qwen/Qwen3:8b"


def test_users_inline_config_is_kept(tmp_path, monkeypatch):
    own = '{"instructions": ["https://a//b,]"], /* mine */ "agent": {"own": {}},}'
    monkeypatch.setenv(INLINE, own)
    command = build(opencode, tmp_path, system_prompt="Be brief.", access="read-only")
    config = json.loads(command.env[INLINE])
    theirs, ours = config["instructions"]
    assert (theirs, Path(ours).read_text()) == ("https://a//b,]", "Be brief.")
    assert "own" in config["agent"]
    monkeypatch.setenv(INLINE, "[]")
    with pytest.raises(Refused, match=INLINE):
        build(opencode, tmp_path, access="read-only")


def test_mcp_servers_are_found_in_files_as_people_save_them(tmp_path):
    (tmp_path / "opencode.json").write_bytes(b'\xef\xbb\xbf{\r\n"mcp": {"above": {}} // c\r\n}')
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/opencode.json").write_text(" ")
    command = build(opencode, tmp_path / "sub", access="read-only")
    assert json.loads(command.env[INLINE])["mcp"]["above"] == {"enabled": False}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".opencode/plugins/a.ts", b""),
        ("opencode.jsonc", b'{"plugin": ["./a.js"],} // caf\xe9'),
        (".opencode/opencode.json", b'{"plugins": ["a"]}'),
    ],
)
def test_read_only_is_refused_beside_a_projects_plugins_but_not_the_users(
    tmp_path, home, name, text
):
    for place in (tmp_path, home):
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(text)
    build(opencode, tmp_path, workdir=str(home / "sub"), access="read-only")
    build(opencode, tmp_path, workdir=str(tmp_path / "sub"))
    with pytest.raises(Refused, match="cannot be read-only here"):
        build(opencode, tmp_path, workdir=str(tmp_path / "sub"), access="read-only")


@pytest.mark.parametrize(
    ("tokens", "cost", "usage"),
    [
        ({"total": 3}, 0.5, Usage(cost_usd=0.5)),
        ({"input": None, "output": 2}, "0.1", Usage(output_tokens=2)),
        ("many", None, Usage()),
    ],
)
def test_odd_figure_is_absent_from_a_good_run(tokens, cost, usage):
    run = replay(opencode, step("stop", text("Done."), tokens=tokens, cost=cost))
    assert (run.error, run.usage) == (None, usage)


@pytest.mark.parametrize(
    ("message", "status", "attempt", "seconds", "has_fallback", "stops"),
    [
        ("No.", 429, 1, 3600, False, True),
        ("No.", 429, 5, 60, False, False),
        ("No.", 429, 1, 2, True, False),
        ("No.", 429, 1, 30, True, True),
        ("Provider is overloaded", 529, 2, 4, True, True),
        ("Internal error", 500, 5, 30, True, False),
        ("You exceeded your current quota.", 429, 2, 4, False, False),
        ("You exceeded your current quota.", 429, 3, 8, False, True),
        ("You exceeded your current quota. Please retry in 20s.", 429, 3, 8, False, False),
        ("You exceeded your current quota. See /docs/rate-limits.", 429, 3, 8, False, False),
        ("Your quota will reset after 14h2m3s.", 429, 1, 2, False, True),
    ],
)
def test_which_retries_are_waited_for(message, status, attempt, seconds, has_fallback, stops):
    retry = {"message": message, "status": status, "attempt": attempt}
    line = json.dumps({"type": "retry", "retry": retry | {"next": 1e12, "wait": seconds * 1000}})
    run = replay(
        opencode, f"{line}\n{step('stop', text('Done.'))}", state={"has_fallback": has_fallback}
    )
    assert (run.error and run.error.kind) == ("rate_limit" if stops else None)


def test_empty_account_is_a_rate_limit_whatever_its_status():
    data = {"message": "Your credit balance is too low.", "statusCode": 400}
    line = json.dumps({"type": "error", "error": {"name": "APIError", "data": data}})
    assert replay(opencode, line, exit_code=1).error.kind == "rate_limit"


def test_a_steered_turn_does_not_end_at_a_reply_that_stops():
    stream = step("stop", text("First.")) + step("length", text("Sec"))
    messages = [UserMessage("0", "Hello", is_prompt=True), UserMessage("1", "More")]
    run = replay(opencode, stream, messages=messages)
    assert [event.error.kind for event in run.events if isinstance(event, Outcome)] == ["agent"]
    assert replay(opencode, step("stop", text("Done.")), messages=messages).error is None


def test_switch_of_model_is_named():
    line = json.dumps({"type": "reply_start", "reply": {"id": "1", "model": "a/small"}})
    run = replay(opencode, f"{line}\n{step('stop')}", state={"model": "a/large"})
    assert list(run.warnings) == ["opencode switched from a/large to a/small."]


def test_subagent_that_would_ask_without_end_is_stopped():
    part = {"sessionID": "helper", "reason": "unknown"}
    lines = f"{json.dumps({'type': 'subagent_step_finish', 'part': part})}\n" * 3
    assert "no finish reason" in replay(opencode, lines).error.message


def test_subagent_whose_work_was_not_seen_is_admitted():
    task = {"type": "tool_use", "part": CALL["part"] | {"tool": "task"}}
    assert "leaves it out" in replay(opencode, step("tool-calls", task) + step("stop")).warnings[0]


@pytest.mark.parametrize("comment", ["// a\u2028b\n", "// a\u2029b\n", "// a\r", '/* " */'])
def test_no_comment_hides_a_projects_plugins(tmp_path, comment):
    (tmp_path / "opencode.jsonc").write_bytes(f'{{{comment}"plugin": ["x"],}}'.encode())
    with pytest.raises(Refused, match="cannot be read-only"):
        build(opencode, tmp_path, access="read-only")


@pytest.mark.parametrize(
    "text",
    [
        '{"a": {env:PORT}, "plugin": ["x"]}',
        '{"plu{env:UNSET}gin": ["x"]}',
        '{"plu{env:MY_TOKEN}gin": ["x"]}',  # OpenCode will not have that variable
        '{"{file:./name}": ["x"]}',
        '{"a": {file:./number}}',
        "{broken",
    ],
)
def test_no_placeholder_hides_a_projects_plugins(tmp_path, monkeypatch, text):
    monkeypatch.setenv("PORT", "80")
    monkeypatch.setenv("MY_TOKEN", "made-up")
    (tmp_path / "opencode.json").write_text(text)
    with pytest.raises(Refused, match="cannot be read-only"):
        build(opencode, tmp_path, access="read-only")


@pytest.mark.parametrize(
    ("model", "passed"),
    [
        (None, {"MY_KEY", "GROQ_TOKEN"}),
        ("openai/a", {"OPENAI_API_KEY", "GROQ_TOKEN"}),
        ("amazon-bedrock/a", {"AWS_SECRET_ACCESS_KEY", "GROQ_TOKEN"}),
    ],
)
def test_a_sandboxed_job_has_only_the_keys_of_the_users_providers(tmp_path, home, model, passed):
    files = {
        home / ".config/opencode/opencode.json": """{
            "model": "mine/a", "small_model": "groq/b", "snapshot": {env:UNSET} true,
            "provider": {"mine": {"options": {"apiKey": "{env:MY_KEY}"}}},
            "mcp": {"a": {"environment": {"A": "{env:GITHUB_TOKEN}"}}}}""",
        home / ".cache/opencode/models.json": '{"groq": {"env": ["GROQ_TOKEN"]}}',
        tmp_path / "opencode.json": '{"small_model": "amazon-bedrock/a"}',
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    needs = build(opencode, tmp_path, model=model, sandboxed=True).needs
    names = "MY_KEY", "GROQ_TOKEN", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN"
    assert {name for name in names for it in needs.variables if fnmatch(name, it)} == passed
