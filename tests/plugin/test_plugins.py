"""Loading plugins, and what happens when their hooks go wrong."""

import shutil
import subprocess
import sys

import pytest

from aicli_core.testing import ai_cli, answer

RUN = ("run", "--model", "standin", "--wait", 'say("fine")')


@pytest.fixture
def install(install):
    return lambda source: install(f"from aicli_core.api import *\n{source}")


def listed():
    return {row["name"]: row for row in ai_cli("plugins").json}


def hook(signature, body):
    return f"@hookimpl\ndef {signature}:\n    {body}\n"


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("print('noise'); import no_such_module", "no_such_module"),
        ("raise SystemExit(3)", "SystemExit"),
        ("AICLI_API = 99", "Upgrade ai-cli"),
        (hook("finsh_job()", "pass"), "finsh_job"),
        (hook("finish_job(nonsense)", "pass"), "nonsense"),
        (hook("describe_agent()", "1 / 0"), "ZeroDivisionError"),
        (hook("run_options()", "1 / 0"), "ZeroDivisionError"),
    ],
)
def test_a_broken_plugin_is_listed_and_takes_no_other_down(install, source, says):
    install(source)
    plugins = listed()
    assert says in plugins["extra"]["error"] and plugins["extra"]["version"] == "1.0"
    assert "parse_output" in plugins["standin"]["hooks"]
    assert answer(ai_cli(*RUN).json) == "fine"


def test_installing_disabling_and_removing_take_effect_at_once(run, install, monkeypatch):
    run("pass")
    assert "extra" not in listed()
    metadata = install(hook("breaker_check()", "return 'Not today.'"))
    assert "Not today." in ai_cli(*RUN).stderr
    with monkeypatch.context() as patch:
        patch.setenv("AI_CLI_DISABLE_PLUGINS", "other, extra")
        assert listed()["extra"]["status"] == "disabled"
        assert ai_cli(*RUN).returncode == 0
    shutil.rmtree(metadata)
    assert "extra" not in listed()


def test_a_tie_between_claims_is_refused(install):
    install(
        hook("describe_agent()", "return Agent(id='extra')")
        + hook("match_model(name)", "return Claim(Rank.PREFIX, name)")
    )
    assert "claimed by extra and standin" in ai_cli("run", "--model", "standin-x", "hi").stderr


@pytest.mark.parametrize(
    ("name", "status"),
    [("prepare_job", "failed"), ("review_attempt", "failed"), ("finish_job", "completed")],
)
def test_a_raising_job_hook_is_named_in_the_result(install, name, status):
    install(hook(f"{name}()", "1 / 0"))
    result = ai_cli(*RUN).json
    assert result["status"] == status
    assert f"Plugin extra failed in {name}" in str(result.get("error") or result["warnings"])


def test_a_hold_stays_while_its_plugin_is_off(install, monkeypatch):
    install(hook("prepare_job()", "return Update(hold=True)") + hook("release_job()", "pass"))
    ai_cli(*RUN)
    with monkeypatch.context() as patch:
        patch.setenv("AI_CLI_DISABLE_PLUGINS", "extra")
        assert "extra plugin holds it" in ai_cli("cleanup").json["kept"][0]["reason"]
    assert ai_cli("cleanup").json["removed"] == 1


def test_half_an_emoji_from_a_parser_loses_nothing(install, folder):
    events = "[ToolStarted('1', 'x', {'command': half}), Notice(half), Outcome(answer=half)]"
    install(
        "import json, sys\nhalf = json.loads(r'\"cut \\ud83d\"')\n"
        + hook("describe_agent()", "return Agent(id='extra')")
        + hook("build_command()", "return Command([sys.executable, '-c', 'print(1)'])")
        + hook("parse_output(line)", f"return {events}")
    )
    result = ai_cli("run", "--model", "extra", "--wait", "hi", cwd=folder).json
    assert (result["status"], answer(result), result["warnings"]) == (
        "completed",
        "cut ?",
        ["cut ?"],
    )


def test_loading_plugins_in_a_thread_leaves_the_programs_stdout_alone(install):
    install("import __main__\n__main__.loading.set(); __main__.printed.wait()")
    program = """
import threading
from aicli_core.api import Client
loading, printed = threading.Event(), threading.Event()
threading.Thread(target=Client().plugins).start()
loading.wait(); print("mine"); printed.set()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "mine\n"


def test_a_plugin_that_prints_does_not_reach_the_mcp_wire(install):
    install("print('noise', flush=True)")
    done = ai_cli("mcp", input="")
    assert (done.stdout, done.stderr) == ("", "noise\n")
