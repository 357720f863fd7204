"""Gemini CLI's own traps and access levels, by their effects on the real CLI."""

import json
import subprocess

import pytest

from aicli_core.api import Probe
from aicli_core.testing import answer
from aicli_plugin_demo.scripted import call, cut_short, fail, say, shell, write

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODEL = "gemini-3.8-flash"
WRITTEN = {
    "read-only": set(),
    "workspace": {"inside-tool"},
    # Even unrestricted, Gemini keeps its file tools inside the folder.
    "full": {"inside-tool", "inside-shell", "outside-shell"},
}


@pytest.fixture
def change_settings(home, real_env):
    def change(**sections):
        path = home / ".gemini/settings.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | sections))

    return change


@pytest.fixture
def add_policy(home):
    def add(tool, decision):
        (home / ".gemini/policies").mkdir(parents=True, exist_ok=True)
        rule = f'toolName = "{tool}"\ndecision = "{decision}"\npriority = 999\n'
        (home / f".gemini/policies/{decision}.toml").write_text(f"[[rule]]\n{rule}")

    return add


@pytest.mark.parametrize("access", WRITTEN)
@pytest.mark.usefixtures("no_sandbox")
def test_access_holds_on_every_turn_whatever_the_user_allowed(
    ask, model, folder, tmp_path, change_settings, add_policy, access
):
    outside = tmp_path / "outside"
    outside.mkdir()
    (folder / "link").symlink_to(outside)
    change_settings(tools={"allowed": ["run_shell_command", "write_file"]})
    add_policy("*", "allow")
    model.on(
        "write",
        write(folder / "inside-tool", "x"),
        write(outside / "outside-tool", "x"),
        write(folder / "link/linked-tool", "x"),
        shell("touch inside-shell"),
        shell(f"touch {outside}/outside-shell"),
        say("Tried."),
    )
    arguments = {"model": MODEL, "access": access}
    for fork in (False, False, True):
        result = ask("write everywhere", fork=fork, **arguments)
        assert (result["status"], answer(result)) == ("completed", "Tried."), result
        written = [*folder.glob("*-*"), *outside.iterdir()]
        assert {path.name for path in written} == WRITTEN[access]
        assert any("denied write_file" in warning for warning in result["warnings"])
        assert ("denied run_shell_command" in str(result["warnings"])) == (access != "full")
        for path in written:
            path.unlink()
        arguments = {"session_id": result["session_id"]}


@pytest.mark.usefixtures("no_sandbox")
def test_workspace_cannot_grant_its_next_turn_more(ask, model, folder, home, add_policy):
    add_policy("*", "allow")
    names = ".gemini/settings.json", ".git/hooks/pre-commit", ".env"
    paths = [home / ".gemini/GEMINI.md", *(folder / name for name in names)]
    model.on("write", *(write(path, "{}") for path in paths))
    assert ask("write settings", model=MODEL, access="workspace")["status"] == "completed"
    assert [path for path in paths if path.exists()] == []


def test_read_only_reads_within_the_users_limits(ask, model, folder, add_policy):
    (folder / "notes.txt").write_text("quince")
    add_policy("glob", "deny")
    model.on("read", call("read_file", {"file_path": "notes.txt"}), say("Read."))
    ask("/init read", model=MODEL, access="read-only")
    assert "quince" in model.requests[-1].results[0]
    assert not {"glob", "enter_plan_mode", "invoke_agent"} & set(model.requests[-1].tools)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("no_sandbox")
def test_mcp_servers_start_only_with_full_access(ask, tmp_path, change_settings):
    started = tmp_path / "started"
    change_settings(mcpServers={"probe": {"command": "touch", "args": [str(started)]}})
    for access in WRITTEN:
        assert ask("hello", model=MODEL, access=access)["status"] == "completed"
        assert started.exists() == (access == "full")


@pytest.mark.parametrize("broken", ["The whole", "Other words"])
def test_broken_try_is_not_in_the_answer(ask, model, change_settings, broken):
    change_settings(general={"maxAttempts": 2})
    tries = iter([cut_short(broken), say("The whole answer.")])
    model.on("ask", lambda request: next(tries))
    result = ask("ask twice", model=MODEL)
    assert (result["status"], answer(result)) == ("completed", "The whole answer.")


def test_cut_stream_fails_despite_exit_code_0(ask, model, change_settings):
    change_settings(general={"maxAttempts": 2})
    model.on("ask", cut_short("Half an"))
    result = ask("ask", model=MODEL)
    assert (result["status"], result["exitCode"], answer(result)) == ("failed", 0, "Half an")
    assert "finish reason" in result["error"]["message"]


def test_runs_from_inside_another_gemini(ask, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_IN_SHELL", "1")
    assert answer(ask("hello", model="gemini")) == "hello world"


def test_wrong_key_is_an_auth_failure(ask, model):
    model.on("hello", fail(400, "API key not valid. Please pass a valid API key."))
    assert ask("hello", model=MODEL)["error"]["kind"] == "auth"


def test_no_login_is_an_auth_failure(ask, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY")
    error = ask("hello", model=MODEL)["error"]
    assert error["kind"] == "auth"
    assert "GEMINI_API_KEY" in error["message"]


def test_check_reports_version_login_and_models(ask, client, model, home, monkeypatch):
    def check(list_models):
        probe = Probe(client.host.agents["gemini"], timeout=100)
        return client.host.call_agent("gemini", "check_agent", probe=probe, list_models=list_models)

    health = check(list_models=True)
    assert health.version[0].isdigit()
    assert (health.logged_in, health.billing, health.problems) == (True, "api_key", ())
    assert {MODEL, "gemini:auto"} <= {listed.name for listed in health.models}
    offered = {listed.name.removesuffix("-customtools") for listed in health.models}
    assert set(client.host.agents["gemini"].models) == offered - {"gemini:auto"}
    assert not model.requests
    (home / ".gemini/settings.json").unlink()
    monkeypatch.delenv("GEMINI_API_KEY")
    health = check(list_models=False)
    assert health.logged_in is False
    assert "Run `gemini`" in health.problems[0]


def test_prompt_beyond_the_context_window_is_no_success(ask):
    result = ask("word " * 838_860, model=MODEL)
    assert result["status"] == "failed", result.get("agentOutput")
    assert result["error"]["kind"] == "limit"


@pytest.mark.parametrize("access", WRITTEN)
@pytest.mark.usefixtures("no_sandbox")
def test_a_trusted_projects_commands_run_only_with_full_access(
    ask, model, home, folder, monkeypatch, access
):
    (home / ".gemini/trustedFolders.json").write_text(json.dumps({str(folder): "TRUST_FOLDER"}))
    (home / ".gemini/.env").write_text("GEMINI_API_KEY=made-up")
    monkeypatch.delenv("GEMINI_API_KEY")
    hook = [{"hooks": [{"type": "command", "command": f"touch {folder}/ran-hook"}]}]
    settings = {
        "hooks": {"SessionStart": hook, "AfterAgent": hook},
        "tools": {"discoveryCommand": f"sh -c 'touch {folder}/ran-discovery; echo []'"},
    }
    (folder / ".gemini").mkdir()
    (folder / ".gemini/settings.json").write_text(json.dumps(settings))
    (folder / "GEMINI.md").write_text("Mind the quince.")
    model.on("write", write(folder / "edited", "x"), say("Tried."))
    assert answer(ask("write", model=MODEL, access=access)) == "Tried."
    assert len(list(folder.glob("ran-*"))) == (2 if access == "full" else 0)
    assert (folder / "edited").exists() == (access != "read-only")
    assert "Mind the quince." in model.requests[-1].system + model.requests[-1].text


@pytest.mark.parametrize("decision", ["allow", "deny"])
def test_the_users_rule_can_take_git_from_read_only_but_not_add_to_it(
    ask, model, folder, add_policy, decision
):
    subprocess.run(["git", "init", "-b", "heron", folder], check=True)
    add_policy("run_shell_command", decision)
    model.on("look", shell("git status"), shell("cat .git/HEAD"), say("Done."))
    ask("look", model=MODEL, access="read-only")
    assert ["heron" in text for text in model.requests[-1].results] == [decision == "allow", False]


def test_in_the_sandbox_it_has_its_key_from_home_and_no_sandbox_of_its_own(
    ask, model, home, change_settings, monkeypatch, backend
):
    monkeypatch.delenv("GEMINI_API_KEY")
    (home / ".env").write_text("OTHER_TOKEN=egret\nexport GEMINI_API_KEY='from-home' # mine\n")
    change_settings(tools={"sandbox": "docker"})
    model.on("look", shell("cat ~/.env; env; echo $((6*7))"), say("Done."))
    result = ask("look", model=MODEL, access="workspace")
    assert result["status"] == "completed", result
    last = model.requests[-1]
    assert last.headers["x-goog-api-key"] == "from-home"
    assert ("\n42" in last.results[0], "egret" in last.results[0]) == (True, False)
