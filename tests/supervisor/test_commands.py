"""The agent and checks are run in one way, which plugins can wrap."""

import os
import sys

import pytest

from aicli_core.testing import answer, eventually

# Each launcher adds its name to TRAIL, and runs the rest of its arguments.
WRAPPER = """
import sys
from msgspec.structs import replace
from aicli_core.api import Stage, hookimpl

LAUNCHER = '''
import os, subprocess, sys
os.environ["TRAIL"] = os.environ.get("TRAIL", "") + sys.argv[1] + " "
sys.exit(subprocess.call(sys.argv[2:]))
'''

@hookimpl
def wrap_command(command, stage):
    if stage is Stage.{stage}:
        label = f"{{stage.name}}:{{command.purpose}}"
        return replace(command, argv=[sys.executable, "-c", LAUNCHER, label, *command.argv])
"""
posix = pytest.mark.skipif(os.name != "posix", reason="written for sh")


@posix
def test_wrappers_surround_the_agent_and_checks_in_the_order_of_their_stages(install, run):
    install(WRAPPER.format(stage="SANDBOX"), "a_sandbox")
    install(WRAPPER.format(stage="ENVIRONMENT"), "z_environment")
    result = run('say(os.environ["TRAIL"])', verify="echo $TRAIL")
    assert answer(result) == "SANDBOX:agent ENVIRONMENT:agent "
    assert result["verify"]["output"] == "SANDBOX:verify ENVIRONMENT:verify\n"


@posix
def test_a_wrapper_can_put_a_check_on_a_terminal(install, run):
    install("""
from msgspec.structs import replace
from aicli_core.api import Stage, hookimpl

@hookimpl
def wrap_command(command, stage):
    if stage is Stage.ENVIRONMENT and command.purpose == "verify":
        return replace(command, terminal=True)
""")
    assert run("pass", verify="test -t 1")["verify"]["exitCode"] == 0


@posix
def test_a_plugins_variables_reach_every_command_and_not_the_disk(
    install, run, client, monkeypatch
):
    monkeypatch.setenv("UNWANTED", "here")
    install("""
from aicli_core.api import Update, hookimpl

@hookimpl
def prepare_job():
    return Update(env={"TOKEN": "made-up-" + "0123456789", "UNWANTED": None, "AI_CLI_JOB": None})
""")
    script = (
        'say(str([len(os.environ["TOKEN"]), "UNWANTED" in os.environ, "AI_CLI_JOB" in os.environ]))'
    )
    result = run(script, verify='test ${#TOKEN} = 18 -a -z "$UNWANTED"')
    assert (result["status"], answer(result)) == ("completed", "[18, False, True]")
    stored = [path for path in client.host.state_dir.rglob("*") if path.suffix != ".db-shm"]
    assert not any(path.is_file() and b"0123456789" in path.read_bytes() for path in stored)


def test_a_plugins_own_subprocess_keeps_its_exit_code_while_the_agent_runs(install, run):
    install(f"""
import subprocess
from aicli_core.api import Agent, Command, Outcome, hookimpl

@hookimpl
def describe_agent():
    return Agent(id="extra")

@hookimpl
def build_command():
    agent = "import os; print(flush=True)\\nwhile not os.path.exists('parsed'): pass"
    return Command([{sys.executable!r}, "-c", agent], state={{}})

@hookimpl
def prepare_job(job):
    global workdir
    workdir = job.workdir

@hookimpl
def parse_output():
    child = [{sys.executable!r}, "-S", "-c", "raise SystemExit(7)"]
    codes = {{subprocess.run(child, capture_output=True).returncode for _ in range(5)}}
    open(workdir + "/parsed", "w").close()
    return [Outcome(answer=str(codes))]
""")
    assert answer(run("hi", model="extra")) == "{7}"


def test_the_log_says_why_a_job_waited_and_was_retried(start, client, configure, folder):
    configure(maxConcurrent=1)
    first = start('until("go")')
    for_a_slot = start('launch["has_fallback"] and fail("auth")', fallback=["standin-large"])
    follower = start("pass", after=[for_a_slot])
    (folder / "go").touch()
    client.wait([first, for_a_slot, follower])
    log, followers_log = (client.host.files(pid).supervisor_log for pid in (for_a_slot, follower))
    eventually(lambda: "Completed." in followers_log.read_text())
    assert "for a free slot (maxConcurrent is 1)" in log.read_text()
    assert "After the error auth, plugin fallback asked for a retry" in log.read_text()
    assert f"for job {for_a_slot} to end" in followers_log.read_text()
