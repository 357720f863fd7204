"""Pi's own traps, its access levels and its place in the sandbox, on the real CLI."""

import json
import subprocess

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, cut_short, fail, raw, say, shell, sse, write

pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(300),
    pytest.mark.usefixtures("default_access"),
]

WAIT = shell("touch began; until [ -e go ]; do sleep 0.1; done")
TOKENS = {"type": "oauth", "access": "a", "refresh": "r", "expires": 4e12}


@pytest.fixture
def pi_home(home, real_env):
    return home / ".pi/agent"


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def extension(body):
    return f"export default function (pi) {{ {body} }}"


def completed(result):
    assert result["status"] == "completed", result
    return result


def test_cost_and_a_commands_exit_code(ask, model):
    model.on("try", shell("echo no; exit 3"), say("Done."))
    result = completed(ask("try", model="pi"))
    [tool] = result["agentOutput"]["tools"]
    assert (tool["status"], tool["exit_code"]) == ("failed", 3)
    assert result["usage"]["costUsd"] == 0.000528


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (cut_short("Half an"), "agent"),
        (
            raw(sse({"choices": [{"delta": {"content": "Half"}, "finish_reason": "length"}]})),
            "limit",
        ),
        (fail(400, "This model's maximum context length is 8192 tokens."), "limit"),
    ],
    ids=["broken", "cut", "full"],
)
def test_an_unfinished_answer_fails_though_pi_exits_with_0(ask, model, reply, kind):
    model.script = lambda request: reply
    result = ask("hello", model="pi")
    assert (result["status"], result["error"]["kind"]) == ("failed", kind), result


def test_no_login_is_auth_and_a_near_name_is_told(ask, model):
    assert ask("hello", model="pi-groq/any")["error"]["kind"] == "auth"
    assert "--list-models" in ask("hello", model="pi-absent/any")["error"]["message"]
    result = completed(ask("hello", model="pi-mock/oth"))
    assert result["warnings"] == ["pi switched from mock/oth to mock/other."]


def test_messages_arrive_once_among_an_extensions_own(ask, client, model, folder, pi_home):
    nudge = 'pi.on("tool_call", () => pi.sendUserMessage("nudge", {deliverAs: "steer"}))'
    save(pi_home / "extensions/nudge.js", extension(nudge))
    save(pi_home / "prompts/check.md", "Check $1 twice")
    model.on("work", WAIT)
    pid = ask("work", model="pi", wait=False)
    eventually((folder / "began").exists, timeout=200)
    for text in ("/check this", "again", "again"):
        assert client.send(pid, text)["delivery"] == "steered"
    log = client.host.files(pid).stdout
    eventually(lambda: log.read_text().count('"command":"steer"') == 3)
    (folder / "go").touch()
    result = completed(client.wait([pid], timeout=0)[0])
    assert model.requests[-1].prompts == ["work", "nudge", "Check this twice", "again", "again"]
    assert "warnings" not in result


def test_an_extension_cannot_hang_a_job(ask, model, pi_home):
    gate = 'pi.on("tool_call", async (_, c) => ({block: !(await c.ui.confirm("Sure?", ""))}));'
    command = 'pi.registerCommand("noop", {handler: async () => {}})'
    save(pi_home / "extensions/mine.js", extension(gate + command))
    model.on("work", shell("true"), say("Done."))
    result = completed(ask("work", model="pi"))
    assert result["agentOutput"]["tools"][0]["status"] == "failed"
    assert result["warnings"] == ["An extension's question was dismissed: Sure?"]
    assert "model was not asked" in ask("/noop", model="pi")["error"]["message"]


def test_read_only_reads_and_runs_nothing(ask, model, folder, pi_home):
    mark = extension(f'require("fs").writeFileSync("{pi_home}/ran", "")')
    save(pi_home / "trust.json", json.dumps({str(folder): True}))
    save(pi_home / "extensions/mine.js", mark)
    save(folder / ".pi/extensions/theirs.js", mark)
    save(folder / "notes", "quince")
    steps = call("read", {"path": "notes"}), shell(f"touch {pi_home}/ran"), write("new", "x")
    model.on("look", *steps, say("Done."))
    result = completed(ask("look", model="pi", access="read-only"))
    assert model.requests[-1].results[0] == "quince"
    assert not (pi_home / "ran").exists() and not (folder / "new").exists()
    denied = [warning.split(":")[0] for warning in result["warnings"]]
    assert denied == ["pi was denied bash", "pi was denied write"]
    completed(ask("hello", model="pi"))
    assert (pi_home / "ran").exists()


@pytest.mark.usefixtures("no_sandbox")
def test_read_only_needs_a_sandbox(ask):
    with pytest.raises(Refused, match="only in a sandbox"):
        ask("look", model="pi", access="read-only")


@pytest.mark.usefixtures("backend")
def test_its_config_stays_as_it_was_and_other_keys_unseen(ask, model, pi_home, folder, real_env):
    save(pi_home / "auth.json", "{}")
    save(pi_home / "CLAUDE.md", "Mind the quince.")
    kept = {path: path.read_text() for path in pi_home.iterdir()}
    new = [pi_home / "extensions/new.js", pi_home / "SYSTEM.md", pi_home / "bin/git"]
    change = f"""echo '{{"x": {{}}}}' | tee {" ".join(map(str, [*kept, *new]))}"""
    model.on("try", shell("env | grep _API_KEY | cut -d= -f1"), shell(change), say("Tried."))
    result = completed(ask("try", model="pi"))
    assert model.requests[-1].results[0].split() == ["MOCK_API_KEY"]
    assert "Mind the quince." in model.requests[-1].system
    assert {path: path.read_text() for path in kept} == kept
    assert [path for path in new if path.exists()] == []

    argv = ["pi", "--print", "--session", result["session_id"], "again"]
    bare = subprocess.run(argv, cwd=folder, env=real_env, input="", text=True, capture_output=True)
    assert (bare.returncode, bare.stderr) == (0, ""), "placeholders are neutral"
    assert model.requests[-1].prompts == ["try", "again"]


@pytest.mark.usefixtures("backend")
def test_a_token_can_be_refreshed_and_a_new_command_is_told(ask, model, pi_home):
    save(login := pi_home / "auth.json", json.dumps({"anthropic": TOKENS}))
    refreshed = {"anthropic": TOKENS | {"access": "b"}}
    for logins in (refreshed, refreshed | {"groq": {"type": "api_key", "key": "!true"}}):
        locked = f"mkdir {login}.lock && echo '{json.dumps(logins)}' > {login}; rmdir {login}.lock"
        model.on("save", shell(locked), say("Done."))
        result = completed(ask("save", model="pi"))
        assert json.loads(login.read_text()) == logins
        assert ("for groq" in str(result.get("warnings"))) == ("groq" in logins), result


def test_a_copy_has_the_projects_trust_and_its_addition_to_the_prompt(ask, model, folder, pi_home):
    save(pi_home / "APPEND_SYSTEM.md", "The user's rule.")
    save(folder / ".pi/APPEND_SYSTEM.md", "The project's rule.")
    git = ["git", "-c", "user.name=T", "-c", "user.email=t@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "One"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    for trusted, system_prompt in ((False, "Ours."), (True, "Ours."), (True, None)):
        save(pi_home / "trust.json", json.dumps({str(folder): trusted}))
        completed(ask("hi", model="pi", worktree=True, access="full", system_prompt=system_prompt))
        system = model.requests[-1].system
        assert ("project's rule" in system, "user's rule" in system) == (trusted, not trusted)


def test_dirs_and_agent_args(ask, model, tmp_path):
    (more := tmp_path / "more").mkdir()
    model.on("work", write(more / "made", "x"), say("Done."))
    arguments = {"dirs": [str(more)], "agent_args": ["--exclude-tools", "bash"]}
    assert answer(completed(ask("work", model="pi", **arguments))) == "Done."
    assert (more / "made").read_text() == "x"
    assert "bash" not in model.requests[-1].tools


def test_check_reports_version_login_and_models(inquire, model, pi_home, monkeypatch):
    health = inquire("pi", "check_agent", list_models=True)
    assert health.version[0].isdigit() and health.logged_in and not model.requests
    efforts = {listed.name: listed.efforts for listed in health.models}
    assert efforts["pi-mock/scripted"] == ("off", "minimal", "low", "medium", "high")
    for name in ("MOCK_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name)
    assert inquire("pi", "check_agent", list_models=False).logged_in is False
