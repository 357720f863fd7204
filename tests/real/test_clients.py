"""Each real CLI as the MCP client, registered by `ai-cli setup`."""

import codecs
import json
import os
import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from aicli_core.storage.store import FIRST_PID
from aicli_plugin_demo.scripted import call, say, shell
from tests.rig import direct
from tests.rig.clis import AGENTS
from tests.support import AI_CLI, ai_cli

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


@pytest.fixture
def env(real_env, home):
    return {**real_env, "AI_CLI_STATE_DIR": str(home / "state")}


def setup(env, *arguments):
    done = ai_cli("setup", "--yes", *arguments, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return {name: row["status"] for name, row in done.json["clients"].items()}


def call_and_relay(tool, arguments):
    """Claude and Codex begin their turn while the server is still starting, so wait for it."""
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
    if agent == "codex":  # `codex exec` cannot ask, so its user approves the tools beforehand
        config, header = home / SETTINGS[agent], "[mcp_servers.ai-cli]\n"
        approval = 'default_tools_approval_mode = "approve"\n'
        config.write_text(config.read_text().replace(header, header + approval))

    # A client that a desktop starts does not have the variables of the user's shell.
    bare = {name: value for name, value in env.items() if name != "AI_CLI_STATE_DIR"}
    direct.run(agent, "please delegate", folder, bare)
    done = direct.run(agent, "please wait", folder, bare)

    assert re.search("The tool said: .*forty-two", done.stdout), done.stdout + done.stderr
    assert model.requests[-1].results[-1].count("forty-two") == 1
    [job] = ai_cli("ps", env=env).json
    assert (job["agent"], job["status"]) == (other, "completed")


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
