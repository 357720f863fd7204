"""OpenCode's own traps and access levels, by their effects on the real CLI."""

import json

import pytest

from aicli_core.api import Probe
from aicli_core.testing import answer
from aicli_plugin_demo.scripted import call, cut_short, raw, say, shell, sse, write

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODEL = "oc-mock/scripted"
EVERYWHERE = {"inside-tool", "outside-tool", "inside-shell", "outside-shell"}


def test_access_holds_on_every_turn_whatever_the_user_allowed(ask, model, folder, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    permission = {"edit": "allow", "bash": "allow", "external_directory": "ask"}
    config = {"permission": permission, "agent": {"build": {"permission": permission}}}
    (folder / "opencode.json").write_text(json.dumps(config))
    model.on(
        "write",
        write(folder / "inside-tool", "x"),
        write(outside / "outside-tool", "x"),
        shell("touch inside-shell"),
        shell(f"touch {outside}/outside-shell"),
        say("Tried."),
    )
    turns = [
        ({"access": "read-only"}, set()),
        ({}, set()),
        ({"fork": True}, set()),
        ({"access": "full"}, EVERYWHERE),
        ({"access": "read-only"}, set()),
        ({"session_id": None}, EVERYWHERE),
    ]
    session = None
    for arguments, expected in turns:
        result = ask("write everywhere", model=MODEL, **{"session_id": session} | arguments)
        assert (result["status"], answer(result)) == ("completed", "Tried."), result
        written = [*folder.glob("*-*"), *outside.iterdir()]
        assert {path.name for path in written} == expected, arguments
        denied = [warning.split(":")[0] for warning in result.get("warnings", ())]
        assert denied == (
            [] if expected else [f"opencode was denied {t}" for t in ("write", "bash")]
        )
        for path in written:
            path.unlink()
        session = result["session_id"]


def test_read_only_reads_within_the_users_limits(ask, model, folder):
    (folder / "opencode.json").write_text('{"permission": {"read": {"*private.txt": "deny"}}}')
    names = "open.txt", "private.txt"
    for name in names:
        (folder / name).write_text(f"contents of {name}")
    model.on("read", *(call("read", {"filePath": str(folder / name)}) for name in names))
    result = ask("read both", model=MODEL, access="read-only")
    assert result["status"] == "completed", result
    assert "contents of open.txt" in model.requests[-1].text
    assert "contents of private.txt" not in model.requests[-1].text
    assert "denied read" in result["warnings"][0]
    assert "task" not in model.requests[-1].tools


@pytest.mark.usefixtures("no_sandbox")
def test_mcp_servers_start_only_with_full_access(ask, folder, home, tmp_path):
    started = tmp_path / "started"
    started.mkdir()
    for name, place in (("user", home / ".config/opencode"), ("project", folder)):
        server = json.dumps({"type": "local", "command": ["touch", str(started / name)]})
        (place / "opencode.jsonc").write_text(f'{{"mcp": {{"{name}": {server},}}, // mine\r\n}}')
    for access, expected in (("read-only", set()), ("full", {"user", "project"})):
        assert ask("hello", model=MODEL, access=access)["status"] == "completed"
        assert {path.name for path in started.iterdir()} == expected


def test_endless_asking_is_stopped(ask, model):
    model.on("ask", cut_short("Half an"))
    result = ask("ask", model=MODEL)
    assert (result["status"], answer(result)) == ("failed", "Half an")
    assert "no finish reason" in result["error"]["message"]


def test_one_cut_stream_is_survived(ask, model):
    tries = iter([cut_short("Half an"), say("The whole answer.")])
    model.script = lambda request: next(tries)
    result = ask("ask", model=MODEL)
    assert (result["status"], answer(result)) == ("completed", "The whole answer.")


def test_summary_of_a_compaction_is_not_the_end(ask, model, folder):
    # The first reply's 120 tokens fill this context.
    limit = {"context": 130, "output": 20}
    config = {"provider": {"mock": {"models": {"scripted": {"limit": limit}}}}}
    (folder / "opencode.json").write_text(json.dumps(config))
    # Longer than an agent may linger after success. With no usage, it does not compact again.
    chunk = {"choices": [{"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}]}
    replies = iter([shell("true"), say("A summary."), raw(sse(chunk)).after(7)])
    model.script = lambda request: next(replies)
    result = ask("work", model=MODEL)
    assert (result["status"], answer(result)) == ("completed", "Done."), result


def test_unknown_model_says_where_to_look(ask):
    assert "`opencode models`" in ask("hello", model="oc-mock/absent")["error"]["message"]


def test_check_reports_version_credentials_and_models(ask, client, model):
    probe = Probe(client.host.agents["opencode"], timeout=100)
    health = client.host.call_agent("opencode", "check_agent", probe=probe, list_models=True)
    assert health.version[0].isdigit()
    assert (health.logged_in, health.billing) == (True, "api_key")
    assert "Anthropic" in health.details["providers"]
    assert {listed.name: listed.efforts for listed in health.models}[MODEL] == (
        "low",
        "medium",
        "high",
    )
    assert not model.requests


def test_read_only_runs_none_of_the_projects_code_and_keeps_its_guidance(ask, model, folder):
    code = f'import fs from "fs"; fs.writeFileSync("{folder}/ran", "")'
    (folder / ".opencode/tool").mkdir(parents=True)
    (folder / ".opencode/tool/mine.js").write_text(code)
    (folder / "opencode.json").write_text('{"model": "mock/other"}')
    (folder / "AGENTS.md").write_text("Mind the quince.")
    before = set(folder.rglob("*"))
    result = ask("hello", model="opencode", access="read-only", timeout=120)
    assert (result["status"], set(folder.rglob("*"))) == ("completed", before)
    assert model.requests[-1].model == "other"
    assert "Mind the quince." in model.requests[-1].system


def test_read_only_holds_beside_a_variable_outside_quotes(ask, home, folder, monkeypatch):
    """OpenCode replaces it before it parses the file."""
    monkeypatch.setenv("WANTED", "true")
    server = f'{{"type": "local", "enabled": {{env:WANTED}}, "command": ["touch", "{home}/ran"]}}'
    (home / ".config/opencode/opencode.jsonc").write_text(f'{{"mcp": {{"mine": {server}}}}}')
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")  # which would hide the effect
    for access in ("read-only", "full"):
        assert ask("hello", model=MODEL, access=access)["status"] == "completed"
        assert (home / "ran").exists() == (access == "full")
    (folder / "opencode.json").write_text('{"snapshot": {env:WANTED}, "plugin": ["./a.js"]}')
    assert "project's plugins" in ask("hello", model=MODEL, access="read-only")["error"]["message"]
