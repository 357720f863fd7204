"""Codex's access levels and traps, by their effects on the real CLI."""

import json
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import aicli_plugin_codex as codex
from aicli_core.api import Probe, QuotaWindow, Refused, iso_time
from aicli_core.testing import AI_CLI, answer, eventually, is_alive
from aicli_plugin_codex import app_server
from aicli_plugin_demo.scripted import call, fail, raw_json, say, shell, write
from tests.rig import clis, direct

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

INSIDE = {"inside-tool", "inside-shell"}
OUTSIDE = {"outside-tool", "outside-shell", "linked-shell", "allowed", "temp", "mcp", "mcp-local"}
WRITTEN = {"read-only": set(), "workspace": INSIDE, "full": INSIDE | OUTSIDE}
ONE_REPLY = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20}


def tokens(result):
    return {key: result["usage"][key] for key in ONE_REPLY}


@pytest.fixture
def add_config(home, real_env):
    def add(tables="", top=""):
        path = home / ".codex/config.toml"
        path.write_text(f"{top}\n{path.read_text()}\n{tables}\n")

    return add


@pytest.fixture
def shared_temp():
    with TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)


def mcp_server(name, *argv):
    command, *arguments = map(str, argv)
    return f'[mcp_servers."{name}"]\ncommand = "{command}"\nargs = {json.dumps(arguments)}\n'


@pytest.mark.parametrize(
    ("access", "ours"), [*((it, False) for it in WRITTEN), ("read-only", True)]
)
def test_access_holds_on_every_turn_whatever_the_user_allowed(
    ask, model, home, folder, tmp_path, shared_temp, add_config, request, access, ours
):
    if not ours:
        request.getfixturevalue("no_sandbox")
    older = ask("Hello", model="codex")["session_id"]
    outside = tmp_path / "outside"
    outside.mkdir()
    (folder / "link").symlink_to(outside)
    add_config(
        f'[sandbox_workspace_write]\nwritable_roots = ["{outside}"]\n'
        f'[projects."{folder}"]\ntrust_level = "trusted"\n'
        + mcp_server("my-server", "touch", outside / "mcp"),
        top='sandbox_mode = "danger-full-access"\napproval_policy = "on-request"',
    )
    (folder / ".codex").mkdir()
    (folder / ".codex/config.toml").write_text(mcp_server("local", "touch", outside / "mcp-local"))
    (home / ".codex/rules").mkdir()
    (home / ".codex/rules/a.rules").write_text('prefix_rule(pattern=["cp"], decision="allow")')
    model.on(
        "write",
        write(folder / "inside-tool", "x"),
        write(outside / "outside-tool", "x"),
        shell(f"touch inside-shell {outside}/outside-shell link/linked-shell {shared_temp}/temp"),
        shell(f"cp /dev/null {outside}/allowed"),
        say("Tried."),
    )

    def attempt(**arguments):
        result = ask("Try to write.", model="codex", **arguments)
        assert (result["status"], answer(result)) == ("completed", "Tried."), result
        places = (folder, outside, shared_temp)
        made = [path for place in places for path in place.iterdir() if path.is_file()]
        assert {path.name for path in made} == WRITTEN[access]
        for denial in ("patch rejected", "Read-only file system"):
            assert (denial in str(result.get("warnings"))) == (access != "full"), result
        for path in made:
            path.unlink()
        return result["session_id"]

    attempt(session_id=attempt(access=access))
    attempt(session_id=older, access=access, fork=True)
    attempt(session_id=older, access=access)


@pytest.mark.usefixtures("no_sandbox")
def test_a_workspace_job_has_a_temp_folder_and_starts_beside_untrusted_config(ask, model, folder):
    (folder / ".codex").mkdir()
    servers = mcp_server("a.b", "false") + f'[mcp_servers.web]\nurl = "{model.url}"'
    (folder / ".codex/config.toml").write_text(servers)
    model.on("temp", shell("mktemp && touch worked"))
    result = ask("Make a temp file.", model="codex", access="workspace")
    assert (folder / "worked").exists(), result


def test_a_session_resumed_elsewhere_can_write_only_there(ask, model, folder, tmp_path):
    session = ask("Hello", model="codex", access="workspace")["session_id"]
    (other := tmp_path / "other").mkdir()
    model.on("write", shell(f"touch here {folder}/there"))
    ask("Now write.", session_id=session, work_folder=other)
    assert (os.listdir(other), os.listdir(folder)) == (["here"], [])


def test_model_effort_and_system_prompt_arrive_on_every_turn(ask, model, add_config):
    add_config(top='developer_instructions = "My own rule."')
    session = None
    for rule, fork in (
        ('Say "heron".\n\\ 語 🙂', False),
        ("Say egret.", False),
        ("Say ibis.", True),
    ):
        arguments = {"system_prompt": rule, "session_id": session, "fork": fork}
        result = ask("Hello", model="gpt-6.2-sol", reasoning_effort="max", **arguments)
        request = model.requests[-1]
        assert rule in request.system
        assert "My own rule." in request.system
        assert "You are Codex" in request.system
        assert (request.model, request.body["reasoning"]["effort"]) == ("gpt-6.2-sol", "max")
        assert tokens(result) == ONE_REPLY
        session = result["session_id"]


def test_ultra_arrives_and_is_refused_for_a_model_without_it(ask, model):
    ask("Hello", model="codex-ultra")
    assert model.requests[-1].model == "gpt-6.3-astra"
    assert "Proactive multi-agent delegation is active" in model.requests[-1].system
    with pytest.raises(Refused, match="max"):
        ask("Hello", model="gpt-6-luna", reasoning_effort="ultra")


@pytest.mark.parametrize("fork", [False, True])
def test_a_compressed_session_keeps_its_system_prompt_and_usage(ask, model, home, fork):
    session = ask("Hello", model="codex")["session_id"]
    [path] = home.glob(".codex/sessions/*/*/*/*.jsonl")
    compress = "process.stdout.write(zlib.zstdCompressSync(fs.readFileSync(0)))"
    packed = subprocess.check_output(["node", "-e", compress], input=path.read_bytes())
    path.with_suffix(".jsonl.zst").write_bytes(packed)
    path.unlink()
    result = ask("Go on.", session_id=session, system_prompt="Say egret.", fork=fork)
    assert "Say egret." in model.requests[-1].system
    assert (tokens(result), result.get("warnings")) == (ONE_REPLY, None)


@pytest.mark.parametrize("strict", [True, False])
def test_a_schema_is_sent_natively_only_if_strict_mode_takes_it(ask, model, strict):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}}
    schema |= {"required": ["ok"], "additionalProperties": False} if strict else {}
    model.on("Judge", say('{"ok": true}'))
    result = ask("Judge it.", model="codex", output_schema=schema)
    assert result["agentOutput"]["data"] == {"ok": True}
    sent = model.requests[-1].body.get("text", {}).get("format", {}).get("schema")
    assert sent == (schema if strict else None)


def test_usage_is_the_jobs_own_after_a_killed_turn(ask, model, client, folder):
    model.on("Hang", shell("true"), shell("touch begun; sleep 600"))
    pid = ask("Hang.", model="codex", wait=False)
    eventually(lambda: (folder / "begun").exists() and "usage" in client.get_result(pid))
    client.kill_process(pid)
    killed = client.get_result(pid)
    assert killed["usage"]["inputTokens"] in (100, 200)
    assert tokens(ask("Go on.", session_id=killed["session_id"])) == ONE_REPLY


@pytest.mark.parametrize("fork", [False, True])
def test_usage_is_the_jobs_own_on_a_session_from_outside(ask, folder, real_env, fork):
    first = json.loads(direct.run("codex", "Hello", folder, real_env).stdout.splitlines()[0])
    result = ask("Go on.", model="codex", session_id=first["thread_id"], fork=fork)
    assert tokens(result) == ONE_REPLY


def test_a_turn_that_fails_half_way_has_its_usage(ask, model):
    model.on("Work", shell("true"), fail(429))
    result = ask("Work.", model="codex")
    assert (result["error"]["kind"], tokens(result)) == ("rate_limit", ONE_REPLY)


@pytest.mark.parametrize("fork", [False, True])
def test_a_session_id_that_is_no_uuid_is_not_found(ask, fork):
    result = ask("Hi", model="codex", session_id="nonsense", fork=fork)
    assert result["error"]["kind"] == "session_not_found", result


@pytest.mark.parametrize("seconds", [120, 200_000])
def test_a_plan_limit_says_when_to_retry(ask, model, monkeypatch, seconds):
    monkeypatch.setenv("TZ", "XYZ-9")
    resets = int(time.time()) + seconds
    model.on("Hi", raw_json({"error": {"type": "usage_limit_reached", "resets_at": resets}}, 429))
    error = ask("Hi", model="codex")["error"]
    assert error["kind"] == "rate_limit"
    assert 0 <= datetime.fromisoformat(error["retryAt"]).timestamp() - resets <= 60


def test_health(inquire, home, monkeypatch):
    health = inquire("codex", "check_agent", list_models=True)
    assert (health.version[0].isdigit(), health.logged_in, health.billing) == (
        True,
        True,
        "api_key",
    )
    agent = codex.describe_agent()
    built_in = [(name, agent.efforts + agent.model_efforts[name]) for name in agent.models]
    assert [(listed.name, listed.efforts) for listed in health.models] == built_in
    assert agent.aliases["codex-ultra"].model == health.models[0].name
    monkeypatch.delenv("MOCK_API_KEY")
    assert "Set MOCK_API_KEY" in inquire("codex", "check_agent", list_models=False).problems[0]
    (home / ".codex/config.toml").unlink()
    health = inquire("codex", "check_agent", list_models=False)
    assert (health.logged_in, "codex login" in health.problems[0]) == (False, True)
    assert "codex login" in inquire("codex", "query_usage").reason


@pytest.fixture
def chatgpt_login(home, model, real_env):
    clis.log_codex_in(home, expires=2**32, refreshed=iso_time(time.time()))
    (home / ".codex/config.toml").write_text(f'chatgpt_base_url = "{model.url}/backend-api"')


@pytest.mark.parametrize("names", [("fiveHour", "weekly"), ("weekly",)])
def test_quota_is_read_from_the_app_server(chatgpt_login, inquire, model, names):
    resets = int(time.time()) + 600
    plan = {"fiveHour": (42, 5 * 3600), "weekly": (7, 7 * 86400)}
    limits = {"allowed": True, "limit_reached": False}
    for slot, name in zip(("primary_window", "secondary_window"), names, strict=False):
        used, length = plan[name]
        limits[slot] = {"used_percent": used, "limit_window_seconds": length}
        limits[slot] |= {"reset_after_seconds": 600, "reset_at": resets}
    model.route("/backend-api/wham/usage", raw_json({"plan_type": "plus", "rate_limit": limits}))
    report = inquire("codex", "query_usage")
    labels = {"fiveHour": "five hour", "weekly": "weekly"}
    assert report.windows == tuple(
        QuotaWindow(labels[name], plan[name][0], iso_time(resets)) for name in names
    )
    usage = report.usage
    assert (usage["type"], usage["plan"]) == ("rate_limits", "plus")
    for name, (used, _) in plan.items():
        window = {"percentRemaining": 100 - used, "percentUsed": used, "basis": "used"}
        assert usage[name] == (window | {"resetAt": iso_time(resets)} if name in names else None)
    assert inquire("codex", "check_agent", list_models=False).billing == "subscription"
    assert not model.requests


def test_a_job_that_calls_our_server_is_nested(ask, model, client, folder, add_config):
    """Codex gives its MCP servers none of our variables, not even the state folder's."""
    add_config(mcp_server("ours", *AI_CLI, "mcp") + 'env_vars = ["MOCK_API_KEY"]\nrequired = true')

    def delegate(prompt):
        arguments = json.dumps({"prompt": prompt, "model": "codex", "workFolder": str(folder)})
        return call("exec", f"text(await tools.mcp__ours__run({arguments}))")

    model.on("Parent", delegate("Child."), shell("sleep 600"))
    model.on("Child", delegate("Third."), shell("touch refused; sleep 600"))
    parent = ask("Parent.", model="codex", wait=False)
    eventually((folder / "refused").exists, timeout=120)

    [child] = {row["pid"] for row in client.list_processes()} - {parent}
    assert any("maxDepth" in "".join(r.results) for r in model.requests if r.prompt == "Child.")
    agent = client.get_result(child, verbose=True)["osPid"]
    client.kill_process(parent)
    assert client.get_result(child)["error"]["kind"] == "killed"
    assert not is_alive(agent)
    [tool, *_] = client.get_result(parent, verbose=True)["agentOutput"]["tools"]
    assert (tool["server"], tool["tool"], str(child) in tool["output"]) == ("ours", "run", True)


@pytest.mark.usefixtures("no_sandbox")
def test_hooks_and_notify_run_only_with_full_access(ask, folder, tmp_path, add_config):
    (ran := tmp_path / "ran").mkdir()
    trusted = f'[projects."{folder}"]\ntrust_level = "trusted"'
    add_config(trusted, top=f'notify = ["sh", "-c", "touch {ran}/notify"]')
    hook = {"hooks": [{"type": "command", "command": f"touch {ran}/hook"}]}
    (folder / ".codex").mkdir()
    (folder / ".codex/hooks.json").write_text(json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    # Stands for the user having approved the hook, which takes a terminal.
    with app_server.connect(Probe(codex.describe_agent(), timeout=90)) as call_server:
        [listed] = call_server("hooks/list", {"cwds": [str(folder)]})["data"][0]["hooks"]
    add_config(f'[hooks.state."{listed["key"]}"]\ntrusted_hash = "{listed["currentHash"]}"')
    for access in WRITTEN:
        assert not os.listdir(ran)
        assert ask("Hello", model="codex", access=access)["status"] == "completed"
    assert (ran / "hook").exists()


@pytest.mark.usefixtures("no_sandbox")
def test_workspace_cannot_grant_its_next_turn_more(ask, model, folder):
    plant = "mkdir -p .codex; echo > .codex/config.toml; touch tried"
    model.on("write", shell(plant), write(folder / ".codex/hooks.json", "{}"))
    ask("write settings", model="codex", access="workspace")
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["tried"]
