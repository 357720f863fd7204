"""Mistakes in `acpAgents`."""

import sys

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ({"command": "mine --acp"}, "Expected `array`"),
        ({"command": ["mine --acp"]}, "name or full path, by itself"),
        ({"command": ["./mine"]}, "name or full path"),
        ({"command": []}, "length >= 1"),
        ({"command": ["mine"], "args": ["--acp"]}, "unknown field `args`"),
        ({"command": ["mine"], "state": ["~"]}, "own folders"),
        (["mine", "--acp"], "Expected `object`"),
        ({"command": ["no-such-program"]}, "no-such-program was not found"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(configure, client, folder, entry, says):
    configure(acpAgents={"mine": entry})
    with pytest.raises(Refused, match=says):
        client.run("hello", work_folder=folder, model="mine")
    assert {"copilot", "qwen", "grok", "vibe"} <= client.host.agents.keys()


def test_a_command_that_speaks_no_acp_fails_with_the_fix(configure, folder):
    configure(acpAgents={"mine": {"command": [sys.executable, "-c", "exit('Usage: mine')"]}})
    error = ai_cli("run", "--model", "mine", "--cwd", folder, "--wait", "hello").json["error"]
    assert error["message"].endswith("has its flag for ACP. Usage: mine")


@pytest.mark.parametrize("setting", [{"standin": {"command": ["x"]}}, {"mine": 7}, ["x"]])
def test_doctor_names_it_and_other_agents_go_on(configure, run, setting):
    configure(acpAgents=setting)
    assert answer(run("say('fine')")) == "fine"
    report = ai_cli("doctor").json
    [problem] = report["config"].get("problems", []) + report["plugins"].get("problems", [])
    assert "acpAgents" in problem or "'standin' of plugin acp is left out" in problem


def test_a_known_agent_with_another_command_keeps_its_login_private(configure, client):
    configure(acpAgents={"qwen": {"command": ["my-qwen", "--acp"]}})
    qwen = client.host.agents["qwen"]
    assert (qwen.binary.name, qwen.steers) == ("my-qwen", True)
    assert ".qwen" in qwen.private[0]
