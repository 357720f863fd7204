"""How the real Codex ends a turn, with the bare CLI as the control, and its sub-agents."""

import json
import os
import time
from dataclasses import replace
from datetime import datetime

import pytest

from aicli_core.testing import answer
from aicli_plugin_demo.scripted import call, fail, new_id, raw, raw_json, say, shell, sse
from tests.rig import direct

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

TOKENS = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
SLOW = "sleep 200; touch built"


def respond(*items, end="completed", **response):
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    last = {"type": f"response.{end}", "response": {"id": "r", "usage": TOKENS} | response}
    return raw(*map(sse, [*events, last]))


def message(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": "m", "role": "assistant", "content": content} | fields


def failed(code, text="Sorry."):
    return respond(end="failed", error={"code": code, "message": text})


def collaborate(tool, **arguments):
    item = {"type": "function_call", "call_id": new_id("call"), "namespace": "collaboration"}
    return respond(item | {"name": tool, "arguments": json.dumps(arguments)})


def spawn(name, fork_turns="none"):
    return collaborate("spawn_agent", task_name=name, message="A task", fork_turns=fork_turns)


def play_by_thread(model, *scripts):
    """The first thread to ask plays the first script, the next one the second, and so on."""
    unused, threads = [iter(script) for script in scripts], {}

    def reply(request):
        thread = request.headers["thread-id"]
        if thread not in threads:
            threads[thread] = unused.pop(0)
        return next(threads[thread])

    model.script = reply


def script(code):
    return call("exec", f'// @exec: {{"yield_time_ms": 100}}\n{code}')


CUT_OFF = respond(
    message("Half a"), end="incomplete", incomplete_details={"reason": "max_output_tokens"}
)
FAILURES = {
    "rate": (failed("rate_limit_exceeded"), "rate_limit"),
    "capacity": (failed("server_is_overloaded"), "rate_limit"),
    "plan": (raw_json({"error": {"type": "usage_not_included"}}, 429), "rate_limit"),
    "key": (fail(400, "Incorrect API key provided"), "auth"),
    "context": (failed("context_length_exceeded"), "limit"),
    "cut": (CUT_OFF, "limit"),
}


@pytest.mark.parametrize(("reply", "kind"), FAILURES.values(), ids=FAILURES)
def test_a_failure_has_its_kind_and_the_bare_clis_words(ask, model, folder, real_env, reply, kind):
    model.on("Hi", reply)
    bare = json.loads(direct.run("codex", "Hi", folder, real_env).stdout.splitlines()[-1])
    assert ask("Hi", model="codex")["error"] == {"kind": kind, "message": bare["error"]["message"]}


def test_a_rate_limit_says_when_to_retry(ask, model):
    model.on("Hi", failed("rate_limit_exceeded", "Please try again in 7m12s."))
    started = time.time()
    retry_at = datetime.fromisoformat(ask("Hi", model="codex")["error"]["retryAt"]).timestamp()
    assert started - 1 <= retry_at - 432 <= time.time()


@pytest.mark.parametrize(
    ("limit", "answered_by"),
    [
        (fail(429, headers={"retry-after": "3600"}), "gpt-5.5"),
        (failed("rate_limit_exceeded", "Try again in 3600s."), "gpt-5.5"),
        (failed("rate_limit_exceeded", "Try again in 20ms."), "gpt-6.3-astra"),
    ],
    ids=["header", "long", "brief"],
)
def test_with_a_fallback_only_a_brief_limit_is_sat_out(ask, model, home, limit, answered_by):
    config = home / ".codex/config.toml"
    config.write_text(config.read_text().replace("max_retries = 0", "max_retries = 2"))
    model.script = lambda request: limit if len(model.requests) == 1 else say(request.model)
    assert answer(ask("Hi", model="codex", fallback=["gpt-5.5"], timeout=120)) == answered_by


@pytest.mark.parametrize(
    ("policy", "seen"),
    [
        ("", "[unset][mine]"),
        ('filters.MINE = "exclude"', "[unset][unset]"),
        ('exclude = ["MINE"]', "[error][unset]"),
    ],
)
def test_the_log_of_retries_is_not_asked_of_commands(ask, model, home, monkeypatch, policy, seen):
    monkeypatch.setenv("MINE", "mine")
    with (home / ".codex/config.toml").open("a") as config:
        config.write(f"[shell_environment_policy]\n{policy}\n")
    model.on("Hi", shell('echo "[${RUST_LOG-unset}][${MINE-unset}]"'))
    ask("Hi", model="codex", fallback=["gpt-5.5"])
    assert seen in model.requests[-1].results[0]


UNFINISHED = {
    "command": (
        [call("exec", f'await tools.exec_command({{cmd: "{SLOW}", yield_time_ms: 1}})'), say("Ok")],
        SLOW,
    ),
    "script": ([script("await new Promise(go => setTimeout(go, 2e5))"), say("Ok")], "a script"),
    "cut": ([respond(message("Ok", status="incomplete"))], "cut off"),
    "silent": ([say("Ok") + shell("true"), respond()], "no answer"),
    "rerouted": ([replace(say("Ok"), headers={"openai-model": "gpt-5.2"})], "-> gpt-5.2"),
}


@pytest.mark.parametrize(("steps", "fact"), UNFINISHED.values(), ids=UNFINISHED)
def test_what_the_bare_cli_passes_as_success_is_told(ask, model, folder, real_env, steps, fact):
    model.on("Work", *steps)
    assert direct.run("codex", "Work.", folder, real_env).returncode == 0
    result = ask("Work.", model="codex")
    assert (result["status"], answer(result), os.listdir(folder)) == ("completed", "Ok", [])
    assert fact in result["warnings"][0]


def test_a_script_that_was_waited_for_gives_no_warning(ask, model):
    nap = script("await new Promise(go => setTimeout(go, 500))")
    model.on("Work", nap, call("wait", {"cell_id": "1", "yield_time_ms": 100_000}), say("Ok"))
    result = ask("Work.", model="codex")
    assert "Script running" in model.requests[-1].results[0]
    assert (answer(result), result.get("warnings")) == ("Ok", None)


def test_a_refusal_that_codex_drops_is_no_success(ask, model, folder, real_env):
    model.on("Hi", respond(message("", content=[{"type": "refusal", "refusal": "No."}])))
    assert direct.run("codex", "Hi", folder, real_env).returncode == 0
    assert "refusal" in ask("Hi", model="codex")["error"]["message"]


def test_sub_agents_are_counted_at_any_depth_and_once(ask, model):
    wait = collaborate("wait_agent")
    again = collaborate("followup_task", target="helper", message="More")
    play_by_thread(
        model,
        [shell("true"), spawn("helper", fork_turns="all"), wait, say("Ok"), again, wait, say("Ok")],
        [spawn("leaf"), wait, say("Done"), say("Done again")],
        [say("Done")],
    )
    first = ask("Delegate.", model="codex")
    assert (first["usage"]["inputTokens"], len(model.requests)) == (800, 8)
    second = ask("Again.", session_id=first["session_id"])
    assert (second["usage"]["inputTokens"], len(model.requests)) == (400, 12)
    assert "warnings" not in first | second


def test_a_sub_agent_that_is_stopped_with_the_turn_is_told(ask, model, folder, real_env):
    parent = [spawn("helper"), shell("until rm begun; do sleep 0.1; done"), say("Ok")]
    helper = [shell(f"touch begun; {SLOW}")]
    play_by_thread(model, parent, helper, parent, helper)
    assert direct.run("codex", "Delegate.", folder, real_env).returncode == 0
    result = ask("Delegate.", model="codex")
    assert (result["status"], os.listdir(folder)) == ("completed", [])
    assert result["warnings"] == [
        "Codex stopped its sub-agent /root/helper before it had finished."
    ]


def test_an_older_models_sub_agent_is_counted_too(ask, model):
    delegate = """
        const helper = await tools.multi_agent_v1__spawn_agent({message: "A task"});
        await tools.multi_agent_v1__wait_agent({targets: [helper.agent_id]});
    """
    play_by_thread(model, [call("exec", delegate), say("Ok")], [say("Done")])
    result = ask("Delegate.", model="gpt-5.6-luna")
    assert (result["usage"]["inputTokens"], result.get("warnings")) == (300, None)


def test_a_sub_agent_that_fails_is_told(ask, model):
    play_by_thread(model, [spawn("helper"), collaborate("wait_agent"), say("Ok")], [fail(429)])
    [warning] = ask("Delegate.", model="codex")["warnings"]
    assert "/root/helper failed" in warning
    assert "429" in warning


def test_a_sub_agent_neither_answers_nor_escapes_the_sandbox(ask, model, client, folder):
    play_by_thread(
        model,
        [spawn("helper"), collaborate("wait_agent"), say("Outer answer.")],
        [shell("touch escaped"), say("Inner answer.")],
    )
    result = ask("Delegate.", model="codex", access="read-only")
    assert (result["status"], answer(result)) == ("completed", "Outer answer.")
    assert any("Read-only file system" in request.text for request in model.requests)
    assert not os.listdir(folder)
    assert "Inner answer" not in str(client.peek([result["pid"]], since="start"))
