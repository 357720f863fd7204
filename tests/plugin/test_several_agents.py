"""A plugin that adds several agents."""

import pytest

from aicli_core.testing import ai_cli, answer

SOURCE = """\
import sys
from aicli_core.api import *

@hookimpl
def describe_agent():
    return [Agent(id=name) for name in {names}]

@hookimpl
def match_model(name, agent):
    return Claim(Rank.PREFIX, name) if name.startswith(agent + "-") else None

@hookimpl
def build_command(launch, agent):
    return Command([sys.executable, "-c", f"print('{{agent}} {{launch.model}}')"], text_only=True)

@hookimpl
def parse_output(line, state):
    return text_line(line, state)

@hookimpl
def finish_job():
    return Update(warnings=("It was one of mine.",))

@hookimpl
def check_agent(agent):
    return Health(version=agent)
"""


def run(model, prompt="hello"):
    done = ai_cli("run", "--wait", "--model", model, prompt)
    assert done.returncode == 0, done
    return done


def test_each_hook_learns_which_agent_is_meant(install):
    install(SOURCE.format(names=["ash", "elm"]))
    first, second = run("ash").json, run("elm-tall").json
    assert (answer(first), answer(second)) == ("ash None", "elm elm-tall")
    assert first["warnings"] == second["warnings"] == ["It was one of mine."]
    assert "warnings" not in run("standin", "say('fine')").json
    backends = ai_cli("doctor").json["backends"]
    assert (backends["ash"], backends["elm"]) == ({"version": "ash"}, {"version": "elm"})


# Plugins load in the order of their names, so these rivals come before and after this one.
@pytest.mark.parametrize("name", ["Claude", "standin", "two words", "config"])
def test_an_id_that_cannot_be_used_costs_only_that_agent(install, name):
    install(SOURCE.format(names=[name, "elm"]))
    assert answer(run("elm").json) == "elm None"
    assert answer(run("standin", "say('fine')").json) == "fine"
    [problem] = ai_cli("doctor").json["plugins"]["problems"]
    assert f"{name!r} of plugin extra is left out" in problem
