"""Each real CLI as the MCP client, registered by `ai-cli setup`."""

import codecs
import json
import os
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from aicli_core.storage.store import FIRST_PID
from aicli_core.testing import AI_CLI, ai_cli
from aicli_plugin_demo.scripted import call, say, shell
from tests.rig import direct
from tests.rig.clis import AGENTS

pytestmark = pytest.mark.real

SETTINGS = {
    "claude": ".claude.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/opencode.json",
}
# Codex and Gemini withhold the keys that these agents need, unless setup has asked for them.
OTHER_VENDOR = {"claude": "codex", "codex": "gemini", "gemini": "claude", "opencode": "claude"}
ADD_WITH_DEFAULTS = {
    "claude": "claude mcp add --scope user ai-cli --",
    "codex": "codex mcp add ai-cli --",
    "gemini": "gemini mcp add --scope user ai-cli env --",
    "opencode": "opencode mcp add ai-cli --",
}
SLOW_SERVER = """
import json, sys, time
time.sleep(3.5)
for request in map(json.loads, sys.stdin):
    reply = {"error": {"code": -32601, "message": "No such method"}}
    if request["method"] == "initialize":
        reply = {"result": {"protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}}, "serverInfo": {"name": "slow", "version": "1"}}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture
def env(real_env, home):
    return {**real_env, "AI_CLI_STATE_DIR": str(home / "state")}


def setup(env, *arguments):
    done = ai_cli("setup", "--yes", *arguments, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return {name: row["status"] for name, row in done.json["clients"].items()}


def approve_tools(agent, home):
    if agent == "codex":  # `codex exec` cannot ask, so its user approves the tools beforehand
        config, header = home / SETTINGS[agent], "[mcp_servers.ai-cli]\n"
        approval = 'default_tools_approval_mode = "approve"\n'
        config.write_text(config.read_text().replace(header, header + approval))


def call_and_relay(tool, arguments):
    """By default Claude and Codex begin their turn while the server is starting, so wait for it."""
    function = f"tools.mcp__ai_cli__{tool}"
    javascript = f"""// @exec: {{"yield_time_ms": 600000}}
        if ({function}) text(await {function}({json.dumps(arguments)}));
        else text("not yet"), await tools.exec_command({{cmd: "sleep 1"}});
    """

    def step(request):
        if request.results and "pid" in request.results[-1]:
            return say(f"The tool said: {request.results[-1]}")
        if "exec" in request.tools:
            return call("exec", javascript)
        names = [name for name in request.tools if re.search(rf"ai-cli_+{tool}$", name)]
        return call(names[0], arguments) if names else shell("sleep 1")

    return [step] * 60


@pytest.mark.parametrize("agent", AGENTS)
def test_a_client_gets_an_answer_from_another_vendor(agent, model, env, folder, home):
    other = OTHER_VENDOR[agent]
    order = {"prompt": "the inner task", "workFolder": str(folder), "model": other}
    model.on("the inner task", say("forty-two"))
    model.on("please delegate", *call_and_relay("run", order))
    model.on("please wait", *call_and_relay("wait", {"pids": [FIRST_PID]}))
    assert setup(env, agent) == {agent: "added"}
    approve_tools(agent, home)

    # A client that a desktop starts does not have the variables of the user's shell.
    bare = {name: value for name, value in env.items() if name != "AI_CLI_STATE_DIR"}
    direct.run(agent, "please delegate", folder, bare)
    done = direct.run(agent, "please wait", folder, bare)

    assert re.search("The tool said: .*forty-two", done.stdout), done.stdout + done.stderr
    assert model.requests[-1].results[-1].count("forty-two") == 1
    [job] = ai_cli("ps", env=env).json
    assert (job["agent"], job["status"]) == (other, "completed")


@pytest.mark.parametrize("agent", AGENTS)
def test_a_client_waits_for_a_slow_server_before_its_first_step(agent, model, env, folder, home):
    def has_tools_at_once():
        model.requests.clear()
        direct.run(agent, "look", folder, env)
        if agent == "codex":
            return "function" in model.requests[-1].results[0]
        return any("ai-cli" in name for name in model.requests[0].tools)

    if agent == "codex":
        model.on("look", call("exec", "text(typeof tools.mcp__ai_cli__run)"))
    # A server that only sleeps and lists one tool is as slow on a busy machine as on an idle one.
    slow = home / "slow"
    slow.write_text(f"#!{sys.executable}\n{SLOW_SERVER}")
    slow.chmod(0o755)
    setup(env, agent)
    config = home / SETTINGS[agent]
    config.write_text(config.read_text().replace(sys.executable, str(slow)))
    assert has_tools_at_once()

    if agent in ("claude", "codex"):  # the others wait by themselves
        waits = r'(?<="alwaysLoad": )true|mcp_optional_startup_grace_ms = \d+'
        config.write_text(re.sub(waits, "false" if agent == "claude" else "", config.read_text()))
        assert not has_tools_at_once()


def test_codex_still_works_once_ai_cli_is_gone(env, folder, home):
    setup(env, "codex")
    config = home / SETTINGS["codex"]
    config.write_text(config.read_text().replace(sys.executable, str(home / "gone")))
    assert "hello world" in direct.run("codex", "Hi", folder, env).stdout


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_a_job_has_the_logins_that_a_client_withholds(agent, model, env, folder, home):
    logins = {
        "AWS_REGION": "made-up-1",
        "AWS_ACCESS_KEY_ID": "AKIA" + "X" * 16,
        "AWS_BEARER_TOKEN_BEDROCK": "made-up",
        "CLOUD_ML_REGION": "made-up",
        "HF_TOKEN": "made-up",
        "GATEWAY_PASS": "made-up",
    }
    providers = home / "providers.json"
    provider = {"api_key_env": "HF_TOKEN", "headers_env": {"X-Key": "GATEWAY_PASS"}}
    providers.write_text(json.dumps({"providers": {"hf": provider}}))
    env |= logins | {"AI_CLI_PROVIDERS_PATH": str(providers)}
    order = {"prompt": "show the keys", "workFolder": str(folder), "model": "claude", "wait": 90}
    order["access"] = "full"  # or the sandbox would withhold those that Claude does not need
    model.on("show the keys", shell("env > seen"), say("done"))
    model.on("please delegate", *call_and_relay("run", order))
    setup(env, agent)
    approve_tools(agent, home)
    direct.run(agent, "please delegate", folder, env)
    seen = (folder / "seen").read_text().splitlines()
    assert {f"{name}={value}" for name, value in logins.items()} <= set(seen)


def test_jobs_run_under_a_client_that_has_a_python_of_its_own(model, env, folder, home):
    (home / "theirs").mkdir()
    (home / "theirs/msgspec.py").write_text("raise SystemExit('of the client')")
    theirs = dict.fromkeys(("PYTHONHOME", "PYTHONPATH"), str(home / "theirs"))
    order = {"prompt": "use Python", "workFolder": str(folder), "model": "claude", "wait": 90}
    model.on("use Python", shell("python3 -c 'print(6 * 7)' > seen"), say("done"))
    model.on("please delegate", *call_and_relay("run", order))
    setup(env, "claude")
    direct.run("claude", "please delegate", folder, env | theirs)
    assert [job["status"] for job in ai_cli("ps", env=env).json] == ["completed"]
    assert (folder / "seen").read_text() == "42\n"


@pytest.mark.parametrize("agent", AGENTS)
def test_the_clients_own_commands_leave_the_users_file_as_it_was(agent, env, home):
    link, target = home / SETTINGS[agent], home / "dotfile"
    comment = {"claude": "", "codex": "# mine\n"}.get(agent, "// mine\n")
    text = comment + (link.read_text() if link.exists() else '{"mine": 1}') + "\n"
    bom = b"" if agent == "gemini" else codecs.BOM_UTF8  # gemini cannot start with one
    target.write_bytes(bom + text.replace("\n", "\r\n").encode())
    target.chmod(0o640)
    link.unlink(missing_ok=True)
    link.symlink_to(target)

    for flags, status in [((), "added"), ((), "unchanged"), (("--remove",), "removed")]:
        assert setup(env, agent, *flags) == {agent: status}
        content = target.read_bytes()
        assert (b"ai-cli" in content) == (status != "removed")
        assert content.startswith(bom) and b"mine" in content
        assert content.count(b"\n") == content.count(b"\r\n")
        assert os.readlink(link) == str(target)
        assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_key_that_is_no_longer_set_does_not_reach_jobs_as_a_placeholder(model, env, folder):
    order = {"prompt": "show the key", "workFolder": str(folder), "model": "opencode", "wait": 90}
    model.on("show the key", shell('echo "[$GONE_API_KEY]" > seen'), say("done"))
    model.on("please delegate", *call_and_relay("run", order))
    setup({**env, "GONE_API_KEY": "made-up"}, "gemini")
    direct.run("gemini", "please delegate", folder, env)
    assert (folder / "seen").read_text() == "[]\n"


def test_clients_that_have_no_settings_yet_are_set_up(env, home):
    for path in SETTINGS.values():
        (home / path).unlink(missing_ok=True)
    assert setup(env) == dict.fromkeys(AGENTS, "added")
    assert setup(env) == dict.fromkeys(AGENTS, "unchanged")


@pytest.mark.timeout(420)
def test_clients_with_default_settings_are_given_and_sit_out_a_long_wait(model, real_env, folder):
    model.on("never answer", say("late").after(900))
    pid = ai_cli("run", "never answer", "--model=codex", env=real_env, cwd=folder).json["pid"]
    model.on("please wait", *call_and_relay("wait", {"pids": [pid]}))
    for command in ADD_WITH_DEFAULTS.values():
        subprocess.run([*command.split(), *AI_CLI, "mcp"], env=real_env, cwd=folder, check=True)

    def wait_in(agent):
        prompt = f"please wait, {agent}"
        direct.run(agent, prompt, folder, real_env, timeout=360)
        return [request for request in model.requests if prompt in request.prompt][-1].results[-1]

    try:
        with ThreadPoolExecutor(len(AGENTS)) as pool:
            replies = dict(zip(AGENTS, pool.map(wait_in, AGENTS), strict=True))
    finally:
        ai_cli("kill", pid, env=real_env)

    for agent, reply in replies.items():
        assert "timedOut" in reply, f"{agent}: {reply}"
        assert float(re.search(r"durationSec\W+([\d.]+)", reply)[1]) >= 180, f"{agent}: {reply}"
