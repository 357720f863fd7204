"""Limits, sub-agents and unfinished answers on the real Gemini CLI, beside the bare CLI."""

import json
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, fail, raw, say, shell, sse

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODEL, OTHER = "gemini-3.8-flash", "gemini-2.5-pro"
SPENT = "You have exhausted your capacity on this model. Your quota will reset after 14h2m3s."


@pytest.fixture(autouse=True)
def settings(home, real_env):
    """Gemini's own number of retries."""
    path = home / ".gemini/settings.json"
    values = json.loads(path.read_text())
    del values["general"]["maxAttempts"]
    path.write_text(json.dumps(values))
    return path


@pytest.fixture
def bare(real_env, folder):
    def run(prompt):
        argv = ["gemini", "--output-format=stream-json", "--skip-trust", "-y", f"--model={MODEL}"]
        done = subprocess.run(
            argv, input=prompt, env=real_env, cwd=folder, text=True, capture_output=True
        )
        return json.loads(done.stdout.splitlines()[-1])["status"]

    return run


def reply(text, reason):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}}
    usage = {"promptTokenCount": 10, "totalTokenCount": 12}
    end = {"candidates": [{"finishReason": reason}], "usageMetadata": usage}
    return raw(sse({"candidates": [candidate]}), sse(end))


def subagent(prompt):
    return call("invoke_agent", {"agent_name": "generalist", "prompt": prompt})


def test_cut_off_answer_fails_where_the_bare_cli_reports_success(ask, bare, model):
    reasons = {"MAX_TOKENS": "length", "SAFETY": "content_filter", "RECITATION": "content_filter"}
    for reason, said in reasons.items():
        model.on("hello", reply("Half an", reason))
        result = ask("hello", model=MODEL)
        assert (result["status"], answer(result)) == ("failed", "Half an")
        assert said in result["error"]["message"]
    assert bare("hello") == "success"
    model.on("go on", say("The rest."))
    assert ask("go on", session_id=result["session_id"])["status"] == "completed"
    assert not list(Path(result["logDir"]).glob("*telemetry*"))


def test_users_own_telemetry_still_gets_its_records(ask, settings, tmp_path):
    own = {"enabled": True, "outfile": str(tmp_path / "own.log")}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"telemetry": own}))
    assert ask("hello", model=MODEL)["status"] == "completed"
    assert "gemini_cli.api_response" in (tmp_path / "own.log").read_text()


@pytest.mark.parametrize(
    "refusal",
    [
        fail(429, "No."),
        fail(429, "Quota exceeded.\nPlease retry in 20.5s."),
        fail(503, "The model is overloaded."),
    ],
)
def test_fallback_does_not_wait_for_geminis_retries(ask, model, refusal):
    model.script = lambda request: say("Other.") if request.model == OTHER else refusal
    result = ask("hello", model=MODEL, fallback=[OTHER])
    assert (result["status"], answer(result)) == ("completed", "Other."), result
    assert len(model.requests) <= 3


def test_tokens_spent_before_a_limit_are_counted(ask, model):
    limited = iter([shell("true"), fail(429), fail(429), say("Other.")])
    model.script = lambda request: next(limited)
    assert ask("hello", model=MODEL, fallback=[OTHER])["usage"]["inputTokens"] == 200


def test_short_429_is_waited_out(ask, model):
    replies = iter([fail(429), say("Done.")])
    model.script = lambda request: next(replies)
    assert answer(ask("hello", model=MODEL)) == "Done."


def test_spent_quota_has_its_reset_time(ask, model):
    model.on("hello", fail(429, SPENT))
    error = ask("hello", model=MODEL)["error"]
    retry_at = datetime.fromisoformat(error["retryAt"]).timestamp()
    assert (error["kind"], retry_at) == ("rate_limit", pytest.approx(time.time() + 50523, abs=300))


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (429, "Your prepayment credits are depleted.", "rate_limit"),
        (400, "Your project has exceeded its monthly spending cap.", "rate_limit"),
        (400, "The input token count exceeds the maximum number of tokens allowed.", "limit"),
    ],
)
def test_refusal_has_its_kind_after_one_request(ask, model, status, message, kind):
    model.on("hello", fail(status, message))
    assert (ask("hello", model=MODEL)["error"]["kind"], len(model.requests)) == (kind, 1)


def test_context_that_fills_after_a_tool_call_is_a_limit(ask, bare, model):
    command = {"functionCall": {"name": "run_shell_command", "args": {"command": "seq 500"}}}
    candidate = {"content": {"role": "model", "parts": [command]}, "finishReason": "STOP"}
    full = {"promptTokenCount": 1_048_570, "totalTokenCount": 1_048_575}
    model.on("hello", raw(sse({"candidates": [candidate], "usageMetadata": full})))
    assert bare("hello") == "success"
    result = ask("hello", model=MODEL)
    assert result.get("error", {}).get("kind") == "limit", result


def test_silence_after_a_tool_call_is_only_a_warning(ask, model):
    model.on("hello", shell("true"), say(""))
    result = ask("hello", model=MODEL)
    assert (result["status"], "no answer" in result["warnings"][0]) == ("completed", True), result


def test_switch_of_model_is_named_and_the_session_survives_it(ask, model):
    lite = "gemini-3.5-flash-lite"
    model.script = lambda request: fail(429, SPENT) if request.model == lite else say("Quince.")
    result = ask("hello", model=lite)
    assert (result["status"], model.requests[-1].model) == ("completed", MODEL), result
    assert result["warnings"] == [f"gemini switched from {lite} to {MODEL}."]
    result = ask("again", session_id=result["session_id"], model=MODEL)
    assert (result["status"], result.get("warnings")) == ("completed", None), result
    assert "Quince." in model.requests[-1].text


def test_subagents_are_counted_and_one_that_failed_is_named(ask, model):
    model.on("delegate", subagent("assist"), subagent("break"), say("Done."))
    model.on("assist", call("complete_task", {"result": {"response": "Assisted."}}))
    model.on("break", fail(400))
    result = ask("delegate", model=MODEL)
    assert (result["status"], result["usage"]["inputTokens"]) == ("completed", 400), result
    assert result["warnings"] == [
        "gemini's sub-agent generalist did not finish: it ended with ERROR"
    ]


def test_background_commands_fare_as_with_the_bare_cli(ask, bare, model, folder):
    def later(name):
        return f"until [ -e go ]; do sleep 0.1; done; touch {name}"

    for run, name in ((bare, "bare"), (lambda prompt: ask(prompt, model=MODEL), "job")):
        managed = {"command": later(f"{name}-managed"), "is_background": True}
        detached = shell(f"nohup sh -c '{later(f'{name}-detached')}' >/dev/null 2>&1 &")
        model.on("start", call("run_shell_command", managed), detached, say("Started."))
        result = run("start")
    assert (result["status"], "in the background" in result["warnings"][0]) == ("completed", True)
    (folder / "go").touch()
    eventually(lambda: len(list(folder.glob("*-detached"))) == 2)
    assert list(folder.glob("*-managed")) == []
