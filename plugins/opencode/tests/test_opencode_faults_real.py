"""Limits, sub-agents and unfinished answers on the real OpenCode, beside the bare CLI."""

import json
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import datetime
from uuid import uuid4

import pytest

from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, fail, raw, say, shell, sse

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODEL, OTHER = "oc-mock/scripted", "oc-mock/other"
DAYS = 16 * 86400
TOO_LONG = fail(400, "This model's maximum context length is 8192 tokens.")


@pytest.fixture
def bare(real_env, folder):
    def run(prompt):
        argv = ["opencode", "run", "--format=json", "--auto", f"--dir={folder}"]
        done = subprocess.run(argv, input=prompt, env=real_env, text=True, capture_output=True)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    return run


def in_turn(*replies):
    remaining = iter(replies)
    return lambda request: next(remaining)


def ending_with(reason):
    choice = {"index": 0, "delta": {"content": "Half an"}, "finish_reason": reason}
    return raw(sse({"choices": [choice]}))


def task(prompt, **more):
    return call(
        "task", {"subagent_type": "general", "description": "Help", "prompt": prompt} | more
    )


def test_long_retry_after_fails_at_once_with_its_time(ask, model):
    model.on("hello", fail(429, "Not now.", {"retry-after": str(DAYS)}))
    error = ask("hello", model=MODEL)["error"]
    assert (error["kind"], error["message"], len(model.requests)) == ("rate_limit", "Not now.", 1)
    retry_at = datetime.fromisoformat(error["retryAt"]).timestamp()
    assert retry_at == pytest.approx(time.time() + DAYS, abs=300)


def test_fallback_takes_over_from_a_429_whatever_its_words(ask, model):
    model.script = lambda request: say("Other.") if request.model == "other" else fail(429, "No.")
    result = ask("hello", model=MODEL, fallback=[OTHER])
    assert (result["status"], answer(result)) == ("completed", "Other."), result
    assert [request.model for request in model.requests] == ["scripted", "scripted", "other"]


def test_short_429_is_waited_out_as_by_the_bare_cli(ask, bare, model):
    replies = [fail(429, "Usage limit reached.", {"retry-after": "1"}), say("Done.")]
    model.script = in_turn(*replies * 2)
    assert bare("hello")[0] == 0
    result = ask("hello", model=MODEL)
    assert (result["status"], answer(result)) == ("completed", "Done."), result


def test_small_model_is_not_asked_and_the_observer_is_not_inherited(ask, model, folder):
    small = {"npm": "@ai-sdk/openai-compatible", "models": {"small": {}}}
    small["options"] = {"baseURL": f"{model.url}/small"}
    config = {"provider": {"small": small}, "small_model": "small/small"}
    (folder / "opencode.json").write_text(json.dumps(config))
    asked = []
    model.route("/small/chat/completions", lambda request: asked.append(request) or fail(429))
    model.on("hello", shell("env"), say("Done."))
    result = ask("hello", model=MODEL, fallback=[OTHER])
    assert (result["status"], result["model"], asked) == ("completed", MODEL, [])
    assert "OPENCODE_PID" in model.requests[-1].results[0]
    assert "PRELOAD" not in model.requests[-1].results[0]


def test_jobs_that_race_to_create_or_migrate_the_database_all_complete(
    ask, bare, client, model, home
):
    def start():
        return [ask(f"hello {uuid4()}", model=MODEL, wait=False) for _ in range(4)]

    def statuses(pids):
        return [result["status"] for result in client.wait(pids, timeout=0)]

    assert statuses(start()) == ["completed"] * 4
    [path] = home.glob(".local/share/opencode/*.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        # As after an upgrade, one migration is due. Whoever got there first is still at it.
        database.execute("DROP TABLE data_migration")
        assert database.execute("DELETE FROM migration WHERE id LIKE '%data_migration%'").rowcount
        database.execute("BEGIN IMMEDIATE")
        assert bare("hello") == (1, [])
        pids = start()
        eventually(lambda: all("attempts" in client.get_result(pid) for pid in pids), timeout=200)
    assert statuses(pids) == ["completed"] * 4
    assert len(model.requests) == 8
    assert "attempts" not in ask("hello", model=MODEL)


def test_subagents_are_counted_once_on_every_turn(ask, bare, model):
    model.on("delegate", task("assist"), say("Done."))
    model.on("assist", shell("true"), say("Assisted."))
    assert [line["type"] for line in bare("delegate")[1]].count("step_finish") == 2
    first = ask("delegate", model=MODEL)
    assert (answer(first), first.get("warnings")) == ("Done.", None)
    assert (first["usage"]["inputTokens"], first["usage"]["costUsd"]) == (400, 0.001056)
    helper = first["agentOutput"]["tools"][0]["output"].split('"')[1]
    model.on("delegate", task("assist", task_id=helper), say("Done."))
    for fork in (False, True):
        result = ask("delegate again", session_id=first["session_id"], fork=fork)
        assert (result["usage"], result.get("warnings")) == (first["usage"], None)


def test_subagents_that_did_not_finish_are_named(ask, model, monkeypatch):
    monkeypatch.setenv("OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS", "true")
    model.on("delegate", task("break"), task("ramble"), task("dawdle", background=True))
    model.on("break", fail(400, "It broke."))
    model.on("ramble", ending_with("length"))
    model.on("dawdle", say("Too late.").after(250))
    result = ask("delegate", model=MODEL)
    assert result["status"] == "completed", result
    failed, cut, stopped = result["warnings"]
    assert ("It broke." in failed, "'length'" in cut, "no reply" in stopped) == (True,) * 3


@pytest.mark.parametrize(("reason", "said"), [("length", "length"), ("content_filter", "filter")])
def test_cut_off_answer_fails(ask, model, reason, said):
    model.on("hello", ending_with(reason))
    result = ask("hello", model=MODEL)
    assert (result["status"], answer(result)) == ("failed", "Half an")
    assert said in result["error"]["message"]


def test_context_that_compaction_cannot_shrink_is_a_limit(ask, model):
    model.script = lambda request: TOO_LONG if request.tools else say("A summary.")
    result = ask("hello", model=MODEL)
    assert (result["error"]["kind"], answer(result)) == ("limit", None), result


def test_overflow_that_it_goes_on_from_still_fails_as_with_the_bare_cli(ask, bare, model):
    model.script = in_turn(*[TOO_LONG, say("A summary."), say("Done.")] * 2)
    assert bare("hello")[0] == 1
    result = ask("hello", model=MODEL)
    assert (result["error"]["kind"], answer(result)) == ("limit", "Done."), result
