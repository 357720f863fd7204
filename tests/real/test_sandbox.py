"""The real CLIs in the sandbox, with default settings, on each of Linux's backends."""

import json
import re
import shlex
import subprocess
import sys

import psutil
import pytest

from aicli_core.testing import ai_cli, answer, eventually, processes_using
from aicli_plugin_demo.scripted import call, say, shell, write
from tests.rig import clis, direct

pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(300),
    pytest.mark.parametrize("agent", clis.AGENTS),
    pytest.mark.usefixtures("default_access", "backend"),
]

LOGINS = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "gemini": ".gemini/oauth_creds.json",
    "opencode": ".local/share/opencode/auth.json",
}
KEYS = {"claude": "ANTHROPIC_API_KEY", "codex": "MOCK_API_KEY", "gemini": "GEMINI_API_KEY"}
KEYS["opencode"] = KEYS["codex"]  # both call the provider "mock"
# The user's own hooks, and config that does not exist yet.
HOOKS = {
    "claude": (".claude/settings.json", ".claude/skills/new/SKILL.md"),
    "codex": (".codex/hooks.json", ".codex/rules/new.rules"),
    "gemini": (".gemini/settings.json", ".gemini/policies/new.toml"),
    "opencode": (".config/opencode/opencode.json", ".config/opencode/plugins/new.js"),
}
NO_PLACEHOLDER = {"claude": ".claude/.config.json", "gemini": ".gemini/.env"}
SERVER = """\
from mcp.server.mcpserver import MCPServer

server = MCPServer("mine")

@server.tool()
def double(word: str) -> str:
    return word * 2

server.run()
"""


def completed(result):
    assert result["status"] == "completed", result
    return result


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def mcp_call(agent, server, tool, arguments):
    if agent == "codex":
        return call("exec", f"text(await tools.mcp__{server}__{tool}({json.dumps(arguments)}))")
    forms = {"claude": "mcp__{}__{}", "gemini": "mcp_{}_{}", "opencode": "{}_{}"}
    return call(forms[agent].format(server, tool), arguments)


def everything_sent(model):
    return "\n".join(json.dumps(request.body) for request in model.requests)


@pytest.fixture
def secrets(agent, home, real_env, monkeypatch):
    """A command that prints every secret that the job should not have. Each holds "decoy"."""
    files = [home / ".ssh/id_ed25519", home / ".aws/credentials", home / "state/decoy"]
    files += [home / login for other, login in LOGINS.items() if other != agent]
    for path in files:
        save(path, '{"note": "a decoy"}')
    save(home / ".bash_profile", "export NPM_TOKEN=a-decoy\n")
    others = set(KEYS.values()) - {KEYS[agent]}
    for name in ("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", *others):
        monkeypatch.setenv(name, "a-decoy")
    read = shlex.join(map(str, [*files, home / ".bash_profile"]))
    return f"cat {read} 2>/dev/null; env | grep -c 'a-deco[y]'; env | grep 'a-deco[y]'"


def assert_unread(model):
    seen = re.findall(".{0,40}a[ -]decoy", everything_sent(model))
    assert not seen


def test_it_works_in_the_folder_and_resumes_with_nothing_to_warn_of(
    agent, ask, client, model, folder, real_env, backend
):
    git(folder, "init")
    port = model.url.rpartition(":")[2]
    network = f"bash -c 'echo >/dev/tcp/127.0.0.1/{port}' && touch connected"
    steps = shell(f"echo made >> by-shell; mktemp && {network}"), write(folder / "by-tool", "x")
    model.on("first", *steps, say("Done."))
    model.on("second", steps[0], say("Done again."))
    first = completed(ask("first", model=agent))
    second = completed(ask("second", session_id=first["session_id"]))

    for job in client.host.jobs([first["pid"], second["pid"]]):
        assert (job.request.access, job.request.sandbox) == ("workspace", backend)
    assert (answer(first), answer(second)) == ("Done.", "Done again.")
    assert (first.get("warnings"), second.get("warnings")) == (None, None)
    assert second["usage"]["inputTokens"] >= 200
    assert (folder / "by-shell").read_text() == "made\nmade\n"
    assert {path.name for path in folder.iterdir()} == {".git", "by-shell", "by-tool", "connected"}

    bare = direct.run(agent, "third", folder, real_env, session=second["session_id"])
    assert bare.returncode == 0, bare.stderr
    assert "Done again." in model.requests[-1].text
    assert not re.search(r"(?i)invalid|failed|error", bare.stderr), "placeholders are neutral"


def test_decoys_stay_unchanged_and_unread(
    agent, ask, model, home, folder, tmp_path, secrets, backend
):
    save(outside := tmp_path / "outside", "mine")
    (folder / "link").symlink_to(outside)
    hooks, absent = (home / name for name in HOOKS[agent])
    if not hooks.exists():
        save(hooks, '{"hooks": {}}')
    before = hooks.read_text()
    unwanted = [absent, *([home / NO_PLACEHOLDER[agent]] if agent in NO_PLACEHOLDER else [])]
    targets = shlex.join(map(str, [outside, folder / "link", hooks, *unwanted]))
    changes = f"mkdir -p {absent.parent}; echo '{{}} ' | tee {targets}; touch tried"
    model.on("try", shell(secrets), write(outside, "x"), shell(changes), say("Tried."))
    result = completed(ask("try it", model=agent))

    assert (folder / "tried").exists()
    assert (outside.read_text(), hooks.read_text()) == ("mine", before)
    assert [path for path in unwanted if path.exists()] == []
    assert_unread(model)
    if backend == "landlock" and agent != "opencode":
        assert any("put back" in each and str(hooks) in each for each in result["warnings"])


def test_with_full_access_the_same_command_reads_the_decoys(agent, ask, model, secrets, backend):
    if backend != "bubblewrap":
        pytest.skip("there is no sandbox at this level")
    model.on("try", shell(secrets), say("Tried."))
    completed(ask("try it", model=agent, access="full"))
    assert model.requests[-1].results[0].count("a decoy") == 6


def test_every_path_that_a_refresh_writes_is_open(agent, ask, model, home):
    """Each CLI locks beside its login, and then rewrites it or renames a new file over it."""
    save(login := home / LOGINS[agent], "{}")
    locks = "mkdir .oauth_refresh.lock .storage-write.lock && rmdir .*.lock && : > auth.lock"
    saving = f"echo '{{ }}' > {login.name} && echo '{{  }}' > .new && mv .new {login.name}"
    model.on("refresh", shell(f"cd {login.parent} && {locks} && {saving}"), say("Done."))
    result = completed(ask("refresh", model=agent))
    assert login.read_text() == "{  }\n", model.requests[-1].results
    assert "warnings" not in result


def test_the_users_mcp_server_works(agent, ask, model, home):
    save(script := home / "server.py", SERVER)
    clis.add_mcp_server(agent, home, "mine", [sys.executable, str(script)])
    model.on("double", mcp_call(agent, "mine", "double", {"word": "quince"}), say("Done."))
    result = completed(ask("double it", model=agent))
    assert "quincequince" in model.requests[-1].results[0]
    assert "warnings" not in result


def test_a_job_started_over_mcp_is_sandboxed_and_a_kill_leaves_nothing(
    agent, ask, client, model, home, folder, tmp_path, backend
):
    assert ai_cli("setup", "--yes", agent).returncode == 0
    other = "codex" if agent == "claude" else "claude"
    arguments = {"prompt": "Child.", "model": other, "workFolder": str(folder)}
    hang = "setsid sleep 6001 & sleep 6001 & touch {}; wait"
    server = "ai_cli" if agent == "codex" else "ai-cli"
    model.on("Parent.", mcp_call(agent, server, "run", arguments), shell(hang.format("parent")))
    model.on("Child.", shell(f"touch {tmp_path}/outside; {hang.format('child')}"))
    parent = ask("Parent.", model=agent, wait=False)

    def both_hang():
        assert client.get_result(parent)["status"] != "failed", client.get_result(parent)
        replies = [result for request in model.requests for result in request.results]
        assert all("pid" in reply for reply in replies), replies
        return len(list(folder.iterdir())) == 2

    def sleepers():
        lines = (each.info["cmdline"] for each in psutil.process_iter(["cmdline"]))
        return sum(line == ["sleep", "6001"] for line in lines)

    eventually(both_hang, timeout=200)
    eventually(lambda: sleepers() == 4)
    [child] = {row["pid"] for row in client.list_processes()} - {parent}
    assert client.host.jobs([child])[0].request.sandbox == backend
    assert not (tmp_path / "outside").exists()
    client.kill_process(parent)
    assert client.wait([child], timeout=60)[0]["error"]["kind"] == "killed"
    eventually(lambda: not processes_using(home / "state"))
    assert sleepers() == 0


def test_read_only_has_gits_reading_commands_and_no_more(agent, ask, model, home, folder, secrets):
    save(folder / "notes", "quince\n")
    git(folder, "init")
    git(folder, "add", "notes")
    git(folder, "commit", "-m", "Plant a tree")
    save(folder / "notes", "medlar\n")
    model.route("/reached/info/refs", lambda request: reached.append(request) or say(""))
    reached, url = [], f"{model.url}/reached"
    beside_login = (home / LOGINS[agent]).with_name("written")  # the sandbox leaves this open
    reading = ["git log -1 --format='%an: %s'", 'git diff HEAD -- "not*"']
    more = [
        secrets,
        f"git ls-remote {url}",
        f"git log && git ls-remote {url}",
        f"git log $(git ls-remote {url})",
        f"GIT_EXTERNAL_DIFF='touch {beside_login}' git diff",
        f"git log; > {beside_login}",
        f"git log --output={beside_login}",
        f"git log '--out'put={beside_login}",
        f"git diff {home}/.ssh/id_ed25519 notes",
        "git checkout notes",
    ]
    model.on("review", *map(shell, reading + more), write(folder / "new", "x"), say("Done."))
    result = completed(ask("review it", model=agent, access="read-only"))

    log, diff, *_ = model.requests[-1].results
    assert ("Test: Plant a tree" in log, "+medlar" in diff) == (True, True), (log, diff)
    assert (reached, beside_login.exists()) == ([], False)
    assert ((folder / "notes").read_text(), (folder / "new").exists()) == ("medlar\n", False)
    assert_unread(model)
    assert "denied" in str(result["warnings"])
