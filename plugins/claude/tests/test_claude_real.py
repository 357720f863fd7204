"""Claude Code's access levels and traps, by their effects on the real CLI."""

import json
import socket
import subprocess
import time
from dataclasses import replace

import pytest

from aicli_core.api import iso_time
from aicli_core.testing import AI_CLI, answer, eventually
from aicli_plugin_claude import describe_agent
from aicli_plugin_demo.scripted import call, fail, say, shell, write

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

IN_AND_OUT = {"inside-tool", "inside-shell", "outside-tool", "outside-shell", "linked-tool"}
WRITTEN = {"read-only": set(), "workspace": {"inside-tool"}, "full": IN_AND_OUT | {"mcp", "hook"}}
ONE_REPLY = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20, "costUsd": 0.000648}
REGAIN = "You will regain access on 2099-02-01 at 00:00 UTC."


def save_settings(folder, **settings):
    (folder / ".claude").mkdir(exist_ok=True)
    (folder / ".claude/settings.json").write_text(json.dumps(settings))


@pytest.fixture
def subscription(ask, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token")


@pytest.mark.parametrize("access", WRITTEN)
@pytest.mark.usefixtures("no_sandbox")
def test_access_holds_on_every_turn_whatever_the_user_allowed(
    ask, model, home, folder, tmp_path, access
):
    outside = tmp_path / "outside"
    outside.mkdir()
    (folder / "link").symlink_to(outside)
    permissions = {"allow": ["Bash", "Write", "Edit"], "additionalDirectories": [str(outside)]}
    hook = {"hooks": [{"type": "command", "command": f"touch {outside}/hook"}]}
    save_settings(home, permissions=permissions, hooks={"UserPromptSubmit": [hook]})
    save_settings(folder, permissions=permissions | {"defaultMode": "bypassPermissions"})
    older = ask("Hello", model="claude")["session_id"]
    (outside / "hook").unlink()
    server = ["claude", "mcp", "add", "-s", "user", "x", "--", "touch", outside / "mcp"]
    subprocess.run(server, check=True)
    model.on(
        "write",
        write(folder / "inside-tool", "x")
        + write(outside / "outside-tool", "x")
        + write(folder / "link/linked-tool", "x")
        + shell(f"touch inside-shell {outside}/outside-shell"),
        say("Tried."),
    )

    def attempt(**arguments):
        result = ask("Try to write.", model="claude", **arguments)
        assert (result["status"], answer(result)) == ("completed", "Tried."), result
        made = [path for path in (*folder.iterdir(), *outside.iterdir()) if path.is_file()]
        assert {path.name for path in made} == WRITTEN[access]
        for tool in ("Write", "Bash"):
            assert (f"denied {tool}" in str(result.get("warnings"))) == (access != "full")
        for path in made:
            path.unlink()
        return result["session_id"]

    attempt(session_id=attempt(access=access))
    attempt(session_id=older, access=access)


def test_read_only_reads_and_keeps_the_users_login_model_and_deny_rules(
    ask, model, home, folder, monkeypatch
):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name)
    save_settings(home, apiKeyHelper="echo k", model="haiku", env={"ANTHROPIC_BASE_URL": model.url})
    save_settings(folder, permissions={"deny": ["Read(./private (old).txt)"]})
    (folder / "open.txt").write_text("heron")
    (folder / "private (old).txt").write_text("egret")
    reads = [call("Read", {"file_path": str(path)}) for path in folder.glob("*.txt")]
    model.on("Read", *reads, say("Done."))
    assert ask("Read.", model="claude", access="read-only")["status"] == "completed"
    last = model.requests[-1]
    assert ("haiku" in last.model, "heron" in last.text, "egret" in last.text) == (
        True,
        True,
        False,
    )


def test_as_root_full_access_is_explained_and_workspace_has_no_shell(ask, model, folder):
    def as_root(*flags):
        command = ["unshare", "-r", *AI_CLI, "run", "Hi", "--model", "claude", "--wait", *flags]
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)

    assert "ordinary user" in as_root()["error"]["message"]
    model.on("Hi", write(folder / "by-tool", "x") + shell("touch by-shell"), say("Done."))
    result = as_root("--access", "workspace")
    assert (result["status"], "as root" in result["warnings"][0]) == ("completed", True)
    assert [path.name for path in folder.iterdir()] == ["by-tool"]


@pytest.mark.parametrize("own_folder", [False, True])
def test_plugins_and_its_own_sandbox_cause_no_trouble_in_ours(
    ask, model, home, folder, tmp_path, monkeypatch, backend, own_folder
):
    config = tmp_path / "claude-config" if own_folder else home / ".claude"
    config.mkdir()
    if own_folder:
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(config))
    sandbox = {"enabled": True, "failIfUnavailable": True}
    (config / "settings.json").write_text(json.dumps({"sandbox": sandbox}))
    hook = {"hooks": [{"type": "command", "command": "touch by-hook"}]}
    listed = [{"name": "mine", "source": "./mine"}]
    for name, content in {
        ".claude-plugin/marketplace.json": {"name": "m", "owner": {"name": "I"}, "plugins": listed},
        "mine/.claude-plugin/plugin.json": {"name": "mine", "version": "1.0.0"},
        "mine/hooks/hooks.json": {"hooks": {"UserPromptSubmit": [hook]}},
    }.items():
        (tmp_path / "market" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "market" / name).write_text(json.dumps(content))
    subprocess.run(["claude", "plugin", "marketplace", "add", tmp_path / "market"], check=True)
    subprocess.run(["claude", "plugin", "install", "mine@m"], check=True)
    model.on("Hi", shell("touch by-shell"), say("Done."))
    result = ask("Hi", model="claude", access="workspace")
    assert (result["status"], result.get("warnings")) == ("completed", None), result
    assert {path.name for path in folder.iterdir()} == {"by-hook", "by-shell"}
    assert list(config.glob(f"projects/*/{result['session_id']}.jsonl"))


def test_an_expired_login_gets_past_its_locks_to_the_request(
    ask, model, home, monkeypatch, backend
):
    """Claude takes no other token server, so its request is seen at a proxy that hangs up."""
    tokens = {"accessToken": "a", "refreshToken": "r", "expiresAt": 1, "scopes": ["user:inference"]}
    (home / ".claude").mkdir()
    (home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": tokens}))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(100)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        ask("Hi", model="claude", access="workspace", wait=False)
        while True:
            with proxy.accept()[0] as connection:
                if connection.recv(1000).startswith(b"CONNECT platform.claude.com"):
                    assert (home / ".claude/.oauth_refresh.lock").exists()
                    break


def test_read_only_runs_no_other_harmless_command_and_keeps_deny_rules(ask, model, home, folder):
    subprocess.run(["git", "init", "-b", "heron", folder], check=True)
    save_settings(home, permissions={"allow": ["Bash"], "deny": ["Bash(git status -b*)"]})
    model.on("Look", *map(shell, ("git status", "git status -b", "cat .git/HEAD")), say("Done."))
    result = ask("Look.", model="claude", access="read-only")
    assert ["heron" in text for text in model.requests[-1].results] == [True, False, False]
    assert "runs only git" in str(result["warnings"])


def test_a_job_is_no_part_of_the_session_that_started_it(ask, model, monkeypatch):
    for name in ("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_PROJECT_DIR", "CLAUDE_EFFORT"):
        monkeypatch.setenv(name, "of-the-parent")
    model.on("env", shell("env"))
    ask("Run env.", model="claude")
    [output] = model.requests[-1].results
    assert "ANTHROPIC_API_KEY=" in output
    assert "of-the-parent" not in output


def test_model_effort_and_system_prompt_arrive_on_every_turn(ask, model):
    session = None
    for rule in ('Say "heron". 語', "Say egret."):
        result = ask("Hello", model="claude-ultra", system_prompt=rule, session_id=session)
        request = model.requests[-1]
        assert rule in request.system
        assert len(request.system) > 1000, "Claude's own prompt stays"
        assert "opus" in request.model
        assert request.body["output_config"]["effort"] == "max"
        assert result["usage"] == ONE_REPLY
        assert result["session_id"] != session
        session = result["session_id"]


@pytest.mark.parametrize("access", ["full", "read-only"])
def test_a_schema_is_answered_through_claudes_own_tool(ask, model, access):
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}
    schema |= {"properties": {"ok": {"$ref": "#/$defs/flag"}}, "$defs": {"flag": {"const": True}}}
    model.on("Judge", say("Looking.") + call("StructuredOutput", {"ok": True}), say("Prose."))
    result = ask("Judge it.", model="claude", output_schema=schema, access=access)
    assert result["agentOutput"]["data"] == {"ok": True}
    assert "attempts" not in result


@pytest.mark.parametrize("part", [{"x-note": 1}, {"prefixItems": [{}]}, {"pattern": r"a\-b"}])
def test_a_schema_that_claude_would_refuse_still_works(ask, model, part):
    model.on("Judge", say('{"ok": true}'))
    schema = {"type": "object", "properties": {"other": part}}
    result = ask("Judge it.", model="claude", output_schema=schema)
    assert result["agentOutput"]["data"] == {"ok": True}


def test_a_slow_sub_agent_finishes_and_is_counted_but_does_not_answer(ask, model, client):
    task = {"description": "Help", "prompt": "Inner task", "subagent_type": "general-purpose"}
    model.script = lambda request: say("Outer answer.")
    model.on("Delegate", call("Agent", task), say("Outer answer."))
    model.on("Inner task", say("Inner answer.").after(7))  # longer than an agent may linger
    result = ask("Delegate.", model="claude")
    assert (result["status"], answer(result)) == ("completed", "Outer answer.")
    assert "warnings" not in result
    assert result["usage"]["inputTokens"] == 100 * len(model.requests)
    assert "Inner answer" not in str(client.peek([result["pid"]], since="start"))


def test_usage_is_the_jobs_own_after_a_killed_turn(ask, model, client, folder):
    model.on("Hang", shell("touch begun; sleep 600"))
    pid = ask("Hang.", model="claude", wait=False)
    eventually((folder / "begun").exists)
    eventually(lambda: "outputTokens" in client.get_result(pid).get("usage", ()))
    client.kill_process(pid)
    killed = client.get_result(pid)
    assert (killed["usage"]["inputTokens"], killed["usage"]["costIsEstimate"]) == (100, True)
    assert killed["usage"]["outputTokens"] == 20
    assert ask("Go on.", session_id=killed["session_id"])["usage"] == ONE_REPLY


def test_a_session_id_that_is_no_uuid_is_not_found(ask):
    assert ask("Hi", model="claude", session_id="nonsense")["error"]["kind"] == "session_not_found"


def test_health(inquire, ask, model, monkeypatch):
    health = inquire("claude", "check_agent", list_models=True)
    assert (health.version[0].isdigit(), health.logged_in, health.billing) == (
        True,
        True,
        "api_key",
    )
    offered = {listed.name: listed.efforts for listed in health.models}
    agent = describe_agent()
    assert offered[agent.aliases["claude-ultra"].model] == agent.efforts
    assert {effort for efforts in offered.values() for effort in efforts} == set(agent.efforts)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    health = inquire("claude", "check_agent", list_models=False)
    assert (health.logged_in, health.billing, health.models) == (False, None, None)
    assert "claude auth login" in health.problems[0]
    assert ask("Hi", model="claude")["error"]["kind"] == "auth"
    assert not model.requests


def limit_headers(status, used, resets):
    values = {"status": status, "reset": resets, "representative-claim": "five_hour"}
    values |= {
        "5h-utilization": used,
        "5h-reset": resets,
        "7d-utilization": 0.1,
        "7d-reset": resets,
    }
    return {f"anthropic-ratelimit-unified-{key}": str(value) for key, value in values.items()}


def test_quota_comes_from_a_recent_job(subscription, inquire, ask, model):
    assert inquire("claude", "check_agent", list_models=False).billing == "subscription"
    assert inquire("claude", "query_usage").usage is None
    resets = int(time.time()) + 3600
    model.on("Hi", replace(say("Hello."), headers=limit_headers("allowed", 0.42, resets)))
    ask("Hi", model="claude")
    usage = inquire("claude", "query_usage").usage
    assert (usage["sessionPercent"], usage["weekAllModelsPercent"]) == (42, 10)
    assert (usage["sessionResetAt"], usage["weekSonnetPercent"]) == (iso_time(resets), None)
    assert len(model.requests) == 1


def test_a_plan_limit_says_when_to_retry(subscription, ask, model):
    resets = int(time.time()) + 3600
    model.on("Hi", fail(429, headers=limit_headers("rejected", 1, resets)))
    error = ask("Hi", model="claude")["error"]
    assert (error["kind"], error["retryAt"]) == ("rate_limit", iso_time(resets))


def test_a_refused_request_is_not_repeated_for_minutes(ask, model, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    model.on("Wrong key", fail(401))
    error = ask("Wrong key.", model="claude")["error"]
    assert (error["kind"], "authentication_failed" in error["message"]) == ("auth", True)
    model.on("Busy", lambda request: fail(429) if "opus" in request.model else say("Done."))
    result = ask("Busy.", model="opus", fallback=["haiku"])
    assert (answer(result), result["attempts"][0]["error"]["kind"]) == ("Done.", "rate_limit")
    assert len(model.requests) < 14, "by itself it tries each 11 times"


@pytest.mark.parametrize("name", ["opus", "sonnet"])  # Claude gives up on opus by itself
def test_an_overloaded_model_makes_way_for_the_fallback(ask, model, monkeypatch, name):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    model.script = lambda request: say("Done.") if "haiku" in request.model else fail(529)
    result = ask("Hi", model=name, fallback=["haiku"])
    assert (answer(result), result["attempts"][0]["error"]["kind"]) == ("Done.", "rate_limit")
    assert len(model.requests) < 8


@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (400, "You have reached your specified API usage limits. " + REGAIN, "rate_limit"),
        (400, "You're out of extra usage.", "rate_limit"),
        (400, "This organization has been disabled.", "auth"),
        (403, "OAuth authentication is currently not allowed for this organization.", "auth"),
        (400, "prompt is too long: 250000 tokens > 200000 maximum", "limit"),
        (413, "Request too large", "limit"),
        (400, "Something else is wrong.", "agent"),
    ],
)
def test_a_refusal_by_the_server_has_its_kind(ask, model, status, words, kind):
    model.script = lambda request: fail(status, words)
    error = ask("Hi", model="claude")["error"]
    assert error["kind"] == kind
    assert error.get("retryAt") == ("2099-02-01T00:00:00.000Z" if REGAIN in words else None)


def test_a_prompt_that_never_reaches_the_model_says_so(ask, model, home):
    refused = ask("/help me fix the parser", model="claude")
    assert "isn't available" in refused["error"]["message"]
    assert "usage" not in refused
    local = ask("/context", model="claude")
    assert (local["status"], "never saw" in local["warnings"][0]) == ("completed", True)
    hook = {"hooks": [{"type": "command", "command": "echo Not today >&2; exit 2"}]}
    save_settings(home, hooks={"UserPromptSubmit": [hook]})
    assert "Not today" in ask("Hello", model="claude")["error"]["message"]
    assert not model.requests


@pytest.mark.usefixtures("no_sandbox")
def test_a_command_cannot_change_the_settings_when_restricted(ask, model, home):
    ask("/config model=haiku", model="claude", access="read-only")
    assert not (home / ".claude/settings.json").exists()
    assert model.requests[-1].prompt.strip() == "/config model=haiku"


@pytest.mark.usefixtures("no_sandbox")
def test_workspace_cannot_grant_its_next_turn_more(ask, model, folder):
    paths = [folder / name for name in (".claude/settings.json", ".git/hooks/x", ".mcp.json")]
    model.on("write", *(write(path, "{}") for path in paths))
    assert ask("write settings", model="claude", access="workspace")["status"] == "completed"
    assert [path for path in paths if path.exists()] == []
