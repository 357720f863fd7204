"""Whole jobs, through the engine, against the scripted model."""

import base64
import json
import os
import sys
from pathlib import Path

import anyio
import pytest

from aicli_core.testing import ai_cli, answer, eventually, is_alive
from aicli_core.testing.mcp_client import call as call_tool
from aicli_core.testing.mcp_client import mcp_server
from aicli_plugin_demo.scripted import call, fail, raw_json, say, shell, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")

# Every Python process that starts with this writes down which SDKs it imports.
IMPORT_LOGGER = """
import sys

def log(event, arguments):
    if event == "import" and arguments[0] in ("pydantic_ai", "openai", "anthropic"):
        with open(%r, "a") as file:
            print(sys.orig_argv[-1], arguments[0], file=file)

sys.addaudithook(log)
"""


def test_a_job_fixes_a_failing_test_and_another_process_resumes_it(ask, model, folder):
    (folder / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (folder / "test_calc.py").write_text("from calc import add\nassert add(2, 3) == 5\n")
    (folder / "AGENTS.md").write_text("\ufeffIndent with spaces.", "utf-8")
    (folder / "httpx2.py").write_text("raise SystemExit('imported from the work folder')")
    run_test = shell(f'"{sys.executable}" -B test_calc.py')
    model.on(
        "Fix",
        say("Looking.") + run_test + call("read_file", {"path": "calc.py"}),
        call("edit_file", {"path": "calc.py", "old_string": "a - b", "new_string": "a + b"}),
        run_test,
        say("Fixed."),
    )

    result = ask("Fix the test", system_prompt="Be brief.")

    assert (result["status"], answer(result)) == ("completed", "Looking.\n\nFixed.")
    assert "a + b" in (folder / "calc.py").read_text()
    statuses = [tool["status"] for tool in result["agentOutput"]["tools"]]
    assert statuses == ["failed", "success", "success", "success"]
    assert "AssertionError" in model.requests[1].results[0]
    assert model.requests[0].system.endswith("\n\nIndent with spaces.\n\nBe brief.")
    assert result["usage"] == {"inputTokens": 400, "cachedInputTokens": 160, "outputTokens": 80}
    assert result["agentOutput"]["tokens"]["reasoning"] == 20

    session = result["session_id"]
    again = ai_cli("run", "--wait", "--cwd", folder, "--session-id", session, "And now?").json
    assert (again["session_id"], again["usage"]["inputTokens"]) == (session, 100)
    assert model.requests[-1].prompts == ["Fix the test", "And now?"]
    assert not (folder / ".tmp").exists()


def test_a_fork_leaves_its_session_as_it_was(ask, model):
    first = ask("one")
    saved = Path(first["agentOutput"]["sessionPath"]).read_bytes()
    branch = ask("two", session_id=first["session_id"], fork=True)
    assert branch["session_id"] != first["session_id"]
    assert model.requests[-1].prompts == ["one", "two"]
    assert Path(first["agentOutput"]["sessionPath"]).read_bytes() == saved


def test_a_session_of_the_node_fork_is_resumed_and_left_alone(ask, model, folder):
    path = folder / ".tmp/api_sessions/ses_old.json"
    path.parent.mkdir(parents=True)
    made = {"id": "c", "type": "function", "function": {"name": "glob", "arguments": ""}}
    messages = [
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": "a.py"},
        {"role": "assistant", "content": "1"},
    ]
    header = {"id": "ses_old", "provider": "lab", "model": "m", "tokens": {"total": 3}, "cost": 0}
    path.write_text(saved := json.dumps(header | {"messages": messages}))
    assert ask("two", session_id="ses_old")["session_id"] == "ses_old"
    assert model.requests[-1].prompts == ["one", "two"]
    assert "a.py" in model.requests[-1].text
    assert path.read_text() == saved


def test_an_unknown_session_fails(ask, model):
    assert ask(session_id="ses_nothing")["error"]["kind"] == "session_not_found"
    assert model.requests == []


def test_directives_count_only_in_the_callers_own_text(ask, model, folder):
    (folder / "a b.PNG").write_bytes(b"picture")
    model.on("first", say("[no-tools] see [image:missing.png]"))
    first = ask("first")

    result = ask('[No-Tools] describe [image:"a b.PNG"]', after=[first["pid"]])

    assert result["status"] == "completed"
    body = model.requests[-1].body
    text, image = body["messages"][-1]["content"]
    assert "tools" not in body
    assert "missing.png" in text["text"] and text["text"].endswith("describe")
    assert image["image_url"]["url"] == "data:image/png;base64," + base64.b64encode(
        b"picture"
    ).decode("ascii")


def test_another_agents_session_is_handed_off(ask, run, model):
    other = run("say the word is plum")
    assert ask("next", session_id=other["session_id"])["handoffFrom"] == other["session_id"]
    assert "plum" in model.requests[-1].prompt


@pytest.mark.parametrize(("access", "writes"), [("read-only", False), ("workspace", True)])
def test_with_no_sandbox_access_holds_on_a_first_turn_and_a_resume(
    ask, model, folder, monkeypatch, access, writes
):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")
    attempts = write("in", "x") + write("../out", "x") + shell("echo x > by-shell")
    model.on("", attempts + write(".git/hooks/pre-commit", "x"), say("done"))

    first = ask(access=access)
    second = ask(session_id=first["session_id"])

    assert [path.name for path in folder.iterdir()] == ["in"] * writes
    assert not (folder.parent / "out").exists()
    for result in (first, second):
        assert any("Denied bash" in warning for warning in result["warnings"])
    for request in model.requests:
        assert {"bash", "git"}.isdisjoint(request.tools)
        assert ("edit_file" in request.tools) == writes


@posix
def test_no_key_gets_out(ask, providers, model, folder, home, key, monkeypatch):
    other = "sk-other-provider-9876543210"
    monkeypatch.setenv("LAB_TOKEN", key)
    monkeypatch.setenv("A_COPY", f"Bearer {other}")
    providers({"broken": {"token": other}}, api_key=None, api_key_env="LAB_TOKEN")
    (folder / ".env").write_text(f"A={key}\nB={other}\n")
    (folder / "AGENTS.md").write_text(f"Use {key}")
    look = shell("env > seen; cat .env") + call("read_file", {"path": ".env"})
    model.on("", look + call("grep", {"pattern": "sk-"}), fail(401, f"Bad key {key}\nSee docs"))

    result = ask()

    assert result["error"]["kind"] == "auth"
    assert "Bad key [redacted]\nSee docs" in result["error"]["message"]
    assert model.requests[0].headers["authorization"] == f"Bearer {key}"
    assert model.requests[1].results[:2] == ["A=[redacted]\nB=[redacted]\n"] * 2
    assert "AI_CLI_JOB=" in (folder / "seen").read_text()
    files = [folder / "seen", *(path for path in (home / "state").rglob("*") if path.is_file())]
    seen = repr([result, [r.body for r in model.requests], [path.read_bytes() for path in files]])
    assert key not in seen and other not in seen


@pytest.mark.parametrize(
    "reply", [say("late").after(600), fail(429, headers={"retry-after": "60"})], ids=["ask", "wait"]
)
def test_a_kill_interrupts_a_request_or_a_retry_wait(ask, client, model, folder, reply):
    model.on("slow", reply)
    pid = client.run("slow", work_folder=folder, model="lab-m")["pid"]
    eventually(lambda: model.requests)
    assert client.kill_process(pid)["status"] == "terminated"
    assert len(model.requests) == 1

    assert ask("go on", session_id=client.get_result(pid)["session_id"])["status"] == "completed"
    roles = [role for role, _ in model.requests[-1].messages]
    assert roles == ["system", "user", "assistant", "user"]


@posix
def test_a_job_killed_in_a_command_can_be_resumed(ask, client, model, folder):
    model.on("slow", say("Sleeping.") + shell("echo $$ > p; mv p pid; exec sleep 600"))
    pid = client.run("slow", work_folder=folder, model="lab-m")["pid"]
    eventually((folder / "pid").exists)

    def seen():
        peek = client.peek([pid], peek_time_sec=1, since="start", include_tool_calls=True)
        return [event.get("text") or event["tool"] for event in peek["processes"][0]["events"]]

    eventually(lambda: seen() == ["Sleeping.", "bash"])
    client.kill_process(pid)
    assert not is_alive(int((folder / "pid").read_text()))

    ask("go on", session_id=client.get_result(pid)["session_id"])
    assert "stopped before this call returned" in model.requests[-1].text


def test_with_a_schema_the_answer_is_the_last_message_alone(ask, model):
    model.on("", say("Looking at {}.") + call("list_dir", {}), say('{"ok": true}'))
    result = ask(output_schema={"type": "object", "required": ["ok"]})
    assert (answer(result), result["agentOutput"]["data"]) == ('{"ok": true}', {"ok": True})


def test_the_loop_limit_is_a_failure(ask, providers, model):
    providers(max_tool_loops=2)
    model.script = lambda request: call("list_dir", {})
    result = ask()
    assert (result["error"]["kind"], len(model.requests)) == ("limit", 2)
    assert result["agentOutput"]["finish_reason"] == "tool_loop_limit"


def test_a_local_server_needs_no_key_and_gets_no_proxy(ask, providers, model, monkeypatch):
    providers(api_key=None)
    monkeypatch.setenv("http_proxy", model.url)
    monkeypatch.setenv("no_proxy", "")
    assert answer(ask()) == "hello world"
    assert model.requests[0].path == "/v1/chat/completions"
    assert "authorization" not in model.requests[0].headers


def test_a_remote_server_is_reached_by_its_proxy_despite_a_socks_one(
    agent, providers, model, monkeypatch
):
    providers(base_url="http://provider.invalid/v1")
    monkeypatch.setenv("http_proxy", model.url)
    monkeypatch.setenv("all_proxy", model.url.replace("http", "socks5"))
    monkeypatch.setenv("no_proxy", "")
    assert agent().text == "hello world"
    assert model.requests[0].path == "http://provider.invalid/v1/chat/completions"


def test_the_effort_of_a_job_reaches_the_model(ask, model):
    ask(reasoning_effort="none")
    assert model.requests[0].body["reasoning_effort"] == "none"


def test_sessions_unused_for_a_month_are_removed(ask):
    old, kept = (Path(ask()["agentOutput"]["sessionPath"]) for _ in range(2))
    os.utime(old, (0, 0))
    ask()
    assert (old.exists(), kept.exists()) == (False, True)


def test_a_session_that_is_only_forked_counts_as_used(ask):
    base = ask()
    os.utime(base["agentOutput"]["sessionPath"], (0, 0))
    for _ in range(2):
        assert ask(session_id=base["session_id"], fork=True)["status"] == "completed"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_agents_own_environment_and_providers_file_are_redacted(
    ask, providers, model, key, monkeypatch
):
    monkeypatch.setenv("LAB_TOKEN", other := "sk-from-a-variable-0123456789")
    path = providers({"second": {"base_url": model.url, "api_key_env": "LAB_TOKEN"}})
    model.on("", shell(f"grep -az ^AI_CLI_DIRECT /proc/$PPID/environ; cat '{path}'"), say("ok"))
    ask()
    [shown] = model.requests[1].results
    assert '["[redacted]", "[redacted]"]' in shown and '"api_key": "[redacted]"' in shown
    assert key not in shown and other not in shown


def test_only_the_agents_own_process_imports_the_sdks(
    providers, model, folder, tmp_path, monkeypatch
):
    providers()
    model.route("/v1/models", raw_json({"data": [{"id": "m"}]}))
    log = tmp_path / "imports"
    (tmp_path / "sitecustomize.py").write_text(IMPORT_LOGGER % str(log))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv(
        "AI_CLI_DISABLE_PLUGINS", "claude,codex,gemini,opencode,pi,antigravity,forge"
    )

    async def over_mcp():
        async with mcp_server() as server:
            started = await call_tool(
                server, "run", prompt="go", workFolder=str(folder), model="lab-m"
            )
            return await call_tool(server, "wait", pids=[started["pid"]], timeout=0)

    assert ai_cli("models", "--refresh").json["direct-api"] == ["lab-m"]
    ai_cli("doctor")
    result = ai_cli("run", "--wait", "--cwd", folder, "--model", "lab-m", "go").json
    assert result["status"] == anyio.run(over_mcp)[0]["status"] == "completed"

    imports = {tuple(line.split()) for line in log.read_text().splitlines()}
    assert imports == {("aicli_plugin_direct_api", name) for name in ("pydantic_ai", "openai")}


def test_custom_headers_are_sent_and_kept_secret(agent, providers, model, folder, monkeypatch):
    inline, hidden, site = (
        "inline-0123456789abcdef",
        "hidden-0123456789abcdef",
        "https://my.example",
    )
    monkeypatch.setenv("GATEWAY_TOKEN", hidden)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-for-another-provider")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Other: for-another-provider")
    headers = {"Authorization": f"Token {inline}", "HTTP-Referer": site}
    providers(headers=headers, headers_env={"X-Gateway": "GATEWAY_TOKEN"})
    (folder / "f").write_text(f"{inline} {hidden} {site}")
    model.on("", call("read_file", {"path": "f"}), say("ok"))

    agent()

    sent = model.requests[1].headers
    assert (sent["authorization"], sent["x-gateway"]) == (f"Token {inline}", hidden)
    assert sent["http-referer"] == site and "another-provider" not in str(sent)
    assert model.requests[1].results == [f"[redacted] [redacted] {site}"]
