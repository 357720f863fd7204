"""An agent keeps its login and state, and cannot change its own config."""

import json

import pytest

from aicli_core.testing import answer, eventually

AGENT = """
from pathlib import Path
from msgspec.structs import replace
from aicli_core.api import Agent, Guard, Needs, hookimpl
from aicli_core.testing import standin_plugin

parse_output = standin_plugin.parse_output

@hookimpl
def describe_agent():
    return Agent(id="guarded", private=(str(Path.home() / ".agent"),))

@hookimpl
def build_command(launch):
    state = Path.home() / ".agent"
    guards = (
        Guard(f"{state}/settings.json", "{}"),
        Guard(f"{state}/state.json", "{}", keys=("servers",)),
        Guard(f"{state}/hooks/", ignored=("*.log",)),
        Guard(f"{state}/.env"),
    )
    needs = Needs(
        writable=(f"{state}/",), guarded=guards, scratch=(f"{state}/shell/",), variables=("OWN_*",)
    )
    return replace(standin_plugin.build_command(launch), needs=needs)
"""


@pytest.fixture(autouse=True)
def state(install, home, put):
    install(AGENT)
    put(home / ".agent/login", "old\n")
    return home / ".agent"


def test_a_login_is_refreshed_in_the_real_file_and_hidden_from_others(shell, state, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "key")
    script = "cd ~/.agent; cat login; echo $OWN_KEY; echo new >draft; mv draft login"
    result = shell(script, model="guarded")
    assert (result["output"], result.get("warnings")) == ("old\nkey\n", None)
    assert (state / "login").read_text() == "new\n"
    assert shell("cat ~/.agent/login 2>/dev/null; echo $OWN_KEY")["output"] == "\n"


@pytest.mark.parametrize(
    "script",
    [
        "echo bad >settings.json",
        "echo bad >new; mv -f new settings.json",
        "rm -f settings.json",
        "echo bad >hooks/start; echo bad >hooks/new",
        "mv hooks old; mkdir hooks; echo bad >hooks/start",
        "echo bad >.env",
        """echo '{"a": {"servers": ["bad"]}}' >state.json""",
    ],
)
@pytest.mark.parametrize("linked", [False, True])
def test_its_config_stays_as_it_was(script, linked, backend, shell, state, home, put):
    put(state / "hooks/start")
    put(state / "state.json", "{}")
    settings = put(home / "dotfiles/settings.json" if linked else state / "settings.json")
    if linked:
        (state / "settings.json").symlink_to(settings)
    result = shell(f"cd ~/.agent; {script}", model="guarded")
    assert (state / "settings.json").is_symlink() == linked
    assert (state / "settings.json").read_text() == (state / "hooks/start").read_text() == "decoy\n"
    assert (state / "state.json").read_text() == "{}"
    assert not (state / ".env").exists() and not (state / "hooks/new").exists()
    if script.endswith(".env") and backend != "seatbelt":
        assert "was put back" in result["warnings"][0]
        assert [file.read_text() for file in home.glob("state/set-aside/*/*")] == ["bad\n"]


def test_its_routine_writes_are_left_alone(backend, shell, state, put):
    put(state / "shell/other")
    script = """cd ~/.agent; exec 2>&-; echo '{"runs": 2}' >state.json; mkdir hooks; >hooks/a.log"""
    result = shell(f"echo bad >~/.agent/shell/other; ({script}); true", model="guarded")
    assert "warnings" not in result
    if backend == "landlock":
        assert json.loads((state / "state.json").read_text()) == {"runs": 2}
    assert ((state / "shell/other").read_text() == "decoy\n") == (backend == "bubblewrap")


def test_overlapping_jobs_do_not_bring_a_change_back(backend, start, client, state, folder, put):
    put(state / "settings.json")
    change = "os.system('echo bad >~/.agent/settings.json')"
    first = start(f"{change}; write('changed'); until('second')", model="guarded")
    eventually((folder / "changed").exists)
    second = start("write('second'); until('end')", model="guarded")
    client.wait([first])
    put(folder / "end")
    client.wait([second])
    assert (state / "settings.json").read_text() == "decoy\n"


def test_config_that_is_replaced_from_outside_is_named(backend, start, client, state, folder, put):
    pid = start("write('began'); until('end'); say('ok')", model="guarded")
    eventually((folder / "began").exists)
    put(state / "draft", "mine\n").replace(state / "settings.json")
    put(folder / "end")
    [result] = client.wait([pid])
    assert answer(result) == "ok"
    assert str(state / "settings.json") in result["warnings"][0]
    kept = state.parent.glob("state/set-aside/*/*") if backend == "landlock" else state.glob("set*")
    assert [file.read_text() for file in kept] == ["mine\n"]


def test_project_files_that_act_outside_are_named(backend, shell, folder, put):
    put(folder / ".git/config")
    script = "mkdir .agent; echo x | tee .agent/hook .envrc code.py .git/config"
    [warning] = (each for each in shell(script)["warnings"] if "outside the sandbox" in each)
    named = {
        name for name in (".agent/hook", ".envrc", "code.py", ".git/config") if name in warning
    }
    assert named == {".agent/hook", ".envrc", *([".git/config"] if backend == "landlock" else [])}


def test_a_repository_that_the_job_made_is_named(shell, folder):
    [warning] = shell("git init -q; git config core.fsmonitor ./run")["warnings"]
    assert warning.endswith(f": {folder / '.git/config'}.")


def test_a_job_cannot_leave_defaults_for_later_jobs(shell, run, folder):
    result = shell("""printf '[defaults]\\nsetup = "touch ran"' > .ai-cli.toml""")
    assert "was put back" in str(result["warnings"])
    run("pass", access="full")
    assert list(folder.iterdir()) == []
