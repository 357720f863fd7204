"""Background work, several turns and cut-off replies on the real CLI, beside the bare one."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, fail, say, shell
from tests.rig import direct
from tests.rig.dialects import AnthropicMessages

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

BUILD = "true; sleep 8; touch built"  # longer than an agent may linger
SUB_AGENT = call("Agent", {"description": "Help", "prompt": "Inner task"})


def in_background(command, **more):
    return call(
        "Bash", {"command": command, "description": "Work", "run_in_background": True} | more
    )


def script(*steps):
    """One step for each reply of a conversation, whichever turn it is in."""

    def step(request):
        done = sum(message["role"] == "assistant" for message in request.body["messages"])
        reply = steps[min(done, len(steps) - 1)]
        return reply(request) if callable(reply) else reply

    return step


def ending(reason, text="Half a sen", **details):
    def reply(request):
        wire = AnthropicMessages().answer(request, text, [], True)
        end = f'"{reason}", "stop_details": {json.dumps(details or None)}'
        return replace(wire, chunks=[chunk.replace('"end_turn"', end) for chunk in wire.chunks])

    return reply


@pytest.fixture
def both(ask, real_env, tmp_path):
    """A job's result, and the texts of the bare CLI's results."""

    def both():
        (tmp_path / "bare").mkdir()
        with ThreadPoolExecutor() as pool:
            bare = pool.submit(direct.run, "claude", "Go.", tmp_path / "bare", real_env, None, 200)
            result = ask("Go.", model="claude")
        records = map(json.loads, bare.result().stdout.splitlines())
        return result, [record["result"] for record in records if record["type"] == "result"]

    return both


@pytest.mark.parametrize(
    "start",
    [
        in_background(BUILD),
        call("Bash", {"command": BUILD, "timeout": 1000}),
        call("Monitor", {"command": BUILD, "description": "Work", "timeout_ms": 60_000}),
    ],
    ids=["asked for", "timed out", "monitor"],
)
def test_a_background_command_is_waited_for(both, model, folder, start):
    model.script = script(start, say("Waiting."), say("Built."))
    result, bare = both()
    assert (result["status"], result["exitCode"], result.get("warnings")) == ("completed", 0, None)
    assert answer(result).split("\n\n") == bare == ["Waiting.", "Built."]
    assert (folder / "built").exists()
    assert (result["usage"]["inputTokens"], result["usage"]["outputTokens"]) == (300, 60)


def test_a_slow_reply_to_work_that_ended_during_the_turn_is_waited_for(both, model):
    model.script = script(in_background("sleep 1"), say("One.").after(3), say("Two.").after(7))
    result, bare = both()
    assert answer(result).split("\n\n") == bare == ["One.", "Two."]


def test_a_scheduled_wakeup_is_waited_for(ask, model, client):
    """It fires after a minute or two, so only the waiting is checked."""
    wakeup = {"delaySeconds": 60, "reason": "Wait", "prompt": "Again.", "noop": False}
    model.script = script(call("ScheduleWakeup", wakeup), say("Later."))
    pid = ask("Go.", model="claude", wait=False)
    eventually(lambda: len(model.requests) == 2)
    assert client.wait([pid], timeout=8)[0]["status"] == "running"
    client.kill_process(pid)


def test_a_schedule_that_is_left_is_told(both, model):
    def schedule(prompt, **more):
        return call("CronCreate", {"cron": "0 0 1 1 *", "prompt": prompt} | more)

    def cancel(request):
        return call("CronDelete", {"id": re.search(r"job (\w+)", request.results[0])[1]})

    steps = schedule("Cancelled."), schedule("Refused.", cron="no"), cancel
    left = schedule("Once.", recurring=False), schedule("Saved.", durable=True)
    model.script = script(*steps, *left, say("Later."))
    result, bare = both()
    assert (result["status"], [answer(result)]) == ("completed", bare)
    once, saved = result["warnings"]
    assert re.search('"Once.".*will not run', once)
    assert re.search('"Saved.".*scheduled_tasks.json', saved)


def test_a_job_killed_in_a_later_turn_keeps_every_turns_reply(ask, model, client, folder):
    first = in_background("until [ -e go ]; do sleep 0.1; done"), say("Report.")
    later = say("Checking.") + shell("true"), say("Also.") + shell("touch began; sleep 600")
    model.script = script(*first, *later)
    pid = ask("Go.", model="claude", wait=False)
    eventually(lambda: "Report." in str(client.get_result(pid)), timeout=200)
    (folder / "go").touch()
    eventually((folder / "began").exists, timeout=200)
    client.kill_process(pid)
    assert answer(client.get_result(pid)) == "Report.\n\nAlso."


@pytest.mark.parametrize("replies", [("Report.", ""), ("", "Report.")], ids=["later", "first"])
def test_one_silent_turn_of_two_is_no_warning(ask, model, replies):
    def reply(request):
        if len(model.requests) == 1:
            return in_background("sleep 3")
        return say(replies["task-notification>" in str(request.body["messages"][2:])])

    model.script = reply
    result = ask("Go.", model="claude")
    assert "task-notification>" in str(model.requests[-1].body["messages"][2:])
    assert result["status"] == "completed"
    assert (answer(result), result.get("warnings")) == ("Report.", None)


def test_a_server_that_claude_stops_is_told_and_the_report_is_kept(both, model):
    model.script = script(in_background("sleep 600", timeout=7000), say("Report."), say("Gone."))
    result, bare = both()
    assert answer(result).split("\n\n") == bare == ["Report.", "Gone."]
    assert result["warnings"] == [
        'Claude\'s background task "Work" was stopped before it finished.'
    ]


def test_a_server_that_the_model_stops_is_no_warning(ask, model):
    def stop(request):
        return call("TaskStop", {"task_id": re.search(r"ID: (\w+)", request.results[-1])[1]})

    model.script = script(in_background("sleep 600"), stop, say("Done."))
    result = ask("Go.", model="claude")
    assert (answer(result), result.get("warnings")) == ("Done.", None)


def test_sub_agents_have_no_ceiling_but_the_users(ask, model, monkeypatch):
    model.script = script(shell("echo $CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS"), say("Done."))
    ask("Go.", model="claude")
    assert model.requests[-1].results == ["0"]

    monkeypatch.setenv("CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS", "1000")
    model.script = script(SUB_AGENT, say("Started."))
    model.on("Inner task", say("Late.").after(600))
    assert '"Help" was stopped' in ask("Go.", model="claude")["warnings"][0]


def test_a_sub_agent_that_fails_is_told(ask, model):
    model.script = script(SUB_AGENT, say("Started."))
    model.on("Inner task", fail(400, "Not today"))
    assert re.search('"Help" failed: .*Not today', str(ask("Go.", model="claude")["warnings"]))


def test_a_reply_in_pieces_is_whole(both, model):
    model.script = script(ending("max_tokens"), say("tence."))
    result, bare = both()
    assert (answer(result), bare) == ("Half a sentence.", ["tence."])


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded"])
def test_a_reply_that_never_fits_is_a_limit(ask, model, reason):
    model.script = ending(reason)
    assert ask("Go.", model="claude")["error"]["kind"] == "limit"


def test_a_reply_with_an_unusual_end_is_told(both, model):
    model.script = ending("pause_turn")
    result, bare = both()
    assert [answer(result)] == bare
    assert result["warnings"] == ["Claude's answer may be cut off: it ended with pause_turn."]


def test_a_turn_that_a_hook_ends_is_told(ask, model, home):
    hook = {"type": "command", "command": """echo '{"continue": false}'"""}
    (home / ".claude").mkdir(exist_ok=True)
    settings = {"hooks": {"PostToolUse": [{"hooks": [hook]}]}}
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    model.script = script(say("I begin.") + shell("true"))
    assert "ended early" in ask("Go.", model="claude")["warnings"][0]


def test_a_switch_of_model_after_a_refusal_is_told(ask, model):
    refuse = ending("refusal", type="refusal", category="cyber")
    model.script = lambda request: refuse(request) if "fable" in request.model else say("Other.")
    result = ask("Go.", model="fable")
    assert answer(result) == "Other."
    assert f"to {model.requests[-1].model} after a refusal" in result["warnings"][0]
    assert result["usage"]["inputTokens"] == 100 * len(model.requests)
