import codecs
import json
import os
import stat
import subprocess
import sys
import tomllib

import pytest
import tomlkit
from click.testing import CliRunner

from aicli_core.api import Refused
from aicli_plugin_setup import command, jsonc, plan
from aicli_plugin_setup.clients import CLIENTS
from aicli_plugin_setup.variables import FOLDER_VARIABLES

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and scripts")
find_cli = plan._probe


@pytest.fixture(autouse=True)
def no_clis(home, monkeypatch):
    """The developer's own CLIs and settings stay out of reach."""
    monkeypatch.setattr(plan, "_probe", lambda client, host: None)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(home / name))


def setup(*arguments):
    result = CliRunner().invoke(command.setup, arguments, catch_exceptions=False)
    return result, json.loads(result.stdout)["clients"]


def settings(client, content):
    path = CLIENTS[client].files()[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def servers(client):
    path = CLIENTS[client].files()[0]
    parse = tomllib.loads if client == "codex" else jsonc.parse
    return parse(path.read_text("utf-8-sig"))[CLIENTS[client].table]


def lived_in(client):
    if client == "codex":
        return '# mine\nodd = "é"\n\n[mcp_servers.x]\ncommand = "x" # why\n'
    table = CLIENTS[client].table
    return f'{{\n  // mine\n  "odd": "é",\n  "{table}": {{\n    "x": {{}}, /* why */\n  }}\n}}\n'


@pytest.mark.parametrize("client", CLIENTS)
def test_adding_repeating_and_removing_keep_the_users_file(client):
    original = codecs.BOM_UTF8 + lived_in(client).replace("\n", "\r\n").encode()
    path = settings(client, original)

    [(name, row)] = setup("--yes")[1].items()
    assert (name, row["status"], row["file"]) == (client, "added", str(path))
    added = path.read_bytes()
    assert set(original.splitlines(True)) <= set(added.splitlines(True))
    assert added.count(b"\n") == added.count(b"\r\n")
    entry = servers(client)["ai-cli"]
    program = entry["command"][0] if client == "opencode" else entry["command"]
    assert os.path.isabs(program) and os.access(program, os.X_OK)
    assert entry[CLIENTS[client].env_key]["AI_CLI_STATE_DIR"] == os.environ["AI_CLI_STATE_DIR"]

    assert setup()[1][client]["status"] == "unchanged"
    assert path.read_bytes() == added
    assert setup("--remove", "--yes")[1][client]["status"] == "removed"
    assert path.read_bytes().rstrip() == original.rstrip()
    assert setup("--remove")[1][client]["status"] == "unchanged"


def test_an_older_entry_keeps_what_the_user_added(monkeypatch):
    old = {"command": "npx", "args": ["old"], "trust": True, "timeout": 10**9}
    old["env"] = {"MINE": "s3cret", "XDG_STATE_HOME": "/stale"}
    settings("gemini", json.dumps({"mcpServers": {"ai-cli": old}}))
    for name in FOLDER_VARIABLES[2:]:
        monkeypatch.delenv(name, raising=False)

    result, report = setup("--yes")

    entry = servers("gemini")["ai-cli"]
    assert report["gemini"]["status"] == "updated"
    assert (entry["args"][-1], entry["trust"], entry["timeout"]) == ("mcp", True, 10**9)
    assert entry["env"]["MINE"] == "s3cret" and "XDG_STATE_HOME" not in entry["env"]
    assert "s3cret" not in result.output


@pytest.mark.parametrize("chosen", [None, 500])
def test_codex_is_made_to_wait_unless_the_user_has_chosen_how_long(chosen):
    key = "mcp_optional_startup_grace_ms"
    own = {"model": "mine"} | ({} if chosen is None else {key: chosen})
    old = {"ai-cli": {"command": "/bin/ai-cli", "args": ["mcp"]}}
    path = settings("codex", tomlkit.dumps(own | {"mcp_servers": old}))
    result, report = setup("--yes")
    assert (report["codex"]["status"], key in result.stderr) == ("updated", chosen is None)
    assert tomllib.loads(path.read_text())[key] == (chosen or 10_001)
    setup("--yes", "--remove")
    assert tomllib.loads(path.read_text()) == own


@pytest.mark.parametrize("chosen", [None, False])
def test_an_entry_of_the_first_release_is_made_to_wait_unless_the_user_said_no(chosen):
    client, key = "claude", "alwaysLoad"
    old = {"command": "/bin/ai-cli", "args": ["mcp"]} | ({} if chosen is None else {key: chosen})
    settings(client, json.dumps({"mcpServers": {"ai-cli": old}, "odd": None}))
    assert setup("--yes")[1][client]["status"] == "updated"
    entry = servers(client)["ai-cli"]
    assert (entry["command"], entry[key]) == (sys.executable, chosen is None)


@pytest.mark.parametrize("variable", ["PYTHONHOME", "PYTHONPATH"])
def test_the_registered_program_ignores_a_clients_python(variable, tmp_path):
    for module in ("click", "aicli_core"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('of the client')")
    settings("cursor", "{}")
    setup("--yes")
    entry = servers("cursor")["ai-cli"]
    env = {**os.environ, variable: str(tmp_path)}
    argv = [entry["command"], *entry["args"], "--help"]
    done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("client", ["codex", "gemini"])
def test_keys_are_passed_by_name_only(client, monkeypatch):
    keys = ("ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS")
    for name in keys:
        monkeypatch.setenv(name, "s3cret")
    path = settings(client, "")
    result, _ = setup("--yes")
    assert all(name in path.read_text() for name in keys)
    assert "s3cret" not in path.read_text() + result.output


def test_the_variables_that_providers_name_are_passed_even_while_unset(tmp_path, monkeypatch):
    providers = {"a": {"api_key_env": "HF_TOKEN"}, "b": {"apiKeyEnv": " lab "}}
    providers["h"] = {"Headers-Env": {"X-Token": "GATEWAY", "HTTP-Referer": "SITE"}}
    providers |= {"pasted": {"api_key_env": "sk-s3cret"}, "odd": 7}
    (tmp_path / "p.json").write_text(json.dumps({"providers": providers}), "utf-8-sig")
    monkeypatch.setenv("AI_CLI_PROVIDERS_PATH", str(tmp_path / "p.json"))
    settings("codex", "[model_providers.c]\nenv_key = 'GATE'\n")
    settings("opencode", '{"provider": {"d": {"options": {"apiKey": "{env:PASS}"}}}}')
    settings("gemini", "")
    setup("--yes")
    names = {"HF_TOKEN", "lab", "GATE", "PASS", "GATEWAY", "SITE"}
    assert names <= set(servers("codex")["ai-cli"]["env_vars"])
    assert names <= set(servers("gemini")["ai-cli"]["env"])
    assert "s3cret" not in str(servers("codex"))
    assert {row["status"] for row in setup()[1].values()} == {"unchanged"}


def test_any_agents_variables_are_passed_but_not_those_of_one_run(install, monkeypatch):
    install(
        "from aicli_core.api import Agent, Variables, hookimpl\n"
        "@hookimpl\ndef describe_agent(): return Agent(id='parrot')\n"
        "@hookimpl\ndef describe_variables():\n"
        "    return Variables(patterns=('PARROT_*',), transient=('PARROT_PID',))\n"
    )
    needed = {"PARROT_TOKEN", "CLAUDE_CODE_USE_BEDROCK", "CODEX_ACCESS_TOKEN", "FORGE_KEY"}
    others = {"PARROT_PID", "OPENCODE_PID", "GEMINI_CLI_IN_SHELL", "CLAUDE_CODE_SESSION_ID", "MINE"}
    for name in needed | others:
        monkeypatch.setenv(name, "1")
    settings("codex", "")
    setup("--yes")
    assert set(servers("codex")["ai-cli"]["env_vars"]) & (needed | others) == needed


@pytest.mark.parametrize(
    "content",
    [
        b'{"a": ',
        b"[]",
        b'{"mcpServers": []}',
        b'{"mcpServers": {"ai-cli": {"url": "http://localhost"}}}',
        b"\xff\xfe{\0}\0",
    ],
)
def test_an_unusable_file_is_left_alone_and_the_others_go_on(content):
    broken = settings("cursor", content)
    settings("codex", "")
    result, report = setup("--yes")
    assert result.exit_code == 1
    assert str(broken) in report["cursor"]["error"]
    assert broken.read_bytes() == content
    assert "ai-cli" in servers("codex")


def test_without_a_terminal_it_needs_yes():
    path = settings("cursor", "{}")
    result = CliRunner().invoke(command.setup, input="y\n")
    assert isinstance(result.exception, Refused) and "--yes" in str(result.exception)
    assert str(path) in result.stderr
    assert path.read_text() == "{}"


def test_a_missing_client_is_an_error(home):
    with pytest.raises(Refused, match="No MCP client"):
        setup("--yes")
    assert "not found" in setup("cursor", "--yes")[1]["cursor"]["error"]
    assert not (home / ".cursor").exists()


def test_opencode_is_updated_in_the_file_that_has_the_entry():
    first = settings("opencode", "{}")
    second = first.with_suffix(".jsonc")
    second.write_text('{"mcp": {"ai-cli": {"command": ["npx"]}}}')
    assert setup("--yes")[1]["opencode"] == {"status": "updated", "file": str(second)}
    assert first.read_text() == "{}"


@posix_only
@pytest.mark.parametrize(
    ("behaviour", "status"),
    [
        ("""rm "$f"; echo '{"mine": 1, /* note */ "its": 2}' > "$f" """, "added"),
        ("""echo '{"mine": 1}' > "$f" """, "added"),
        ("""echo '{/* note */}' > "$f" """, "added"),
        ("""rm "$f"; echo '{' > "$f"; echo no >&2; exit 3""", "failed"),
    ],
    ids=["replaces the link", "drops a comment", "drops a key", "fails halfway"],
)
def test_what_a_clients_own_command_damages_is_put_back(behaviour, status, home, monkeypatch):
    original = '{"mine": 1 /* note */}'
    link = settings("gemini", original)
    target = link.rename(home / "dotfile.json")
    target.chmod(0o640)
    link.symlink_to("../dotfile.json")
    program = home / "gemini"
    program.write_text(f'#!/bin/sh\nf="$HOME/.gemini/settings.json"\n{behaviour}\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    monkeypatch.setattr(plan, "_probe", find_cli)

    assert setup("gemini", "--yes")[1]["gemini"]["status"] == status

    assert os.readlink(link) == "../dotfile.json"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    text = target.read_text()
    assert "/* note */" in text and jsonc.parse(text)["mine"] == 1
    assert ("ai-cli" in text, "its" in jsonc.parse(text)) == (status == "added", "its" in behaviour)


@pytest.mark.parametrize(
    "rest",
    [
        '\n# [mcp_servers.old]\n# command = "old"\n\n[mcp_servers.y]\ncommand = "y"\n',
        "# ---\n[b]\n",
        "# the end\n",
    ],
)
def test_comments_after_an_entry_stay_with_what_follows(rest):
    path = settings("codex", f'# ---\n[mcp_servers.ai-cli]\ncommand = "npx"\n{rest}')
    assert setup("--yes")[1]["codex"]["status"] == "updated"
    assert path.read_text().endswith(rest)
    assert setup("--remove", "--yes")[1]["codex"]["status"] == "removed"
    assert path.read_text() == f"# ---\n{rest}"


def test_the_plan_fits_the_terminal_and_codexs_approval_is_explained(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for number in range(9):
        monkeypatch.setenv(f"VENDOR{number}_API_KEY", "made-up")
    settings("codex", "")
    result, report = setup("--yes")
    assert all(len(line) <= 80 for line in result.stderr.splitlines() if "_API_KEY" in line)
    assert "default_tools_approval_mode" in report["codex"]["note"]
    assert "default_tools_approval_mode" not in servers("codex")["ai-cli"]
    assert "note" not in setup("--remove", "--yes")[1]["codex"]
