import json
import os
import subprocess

import pytest

from aicli_core.testing import ai_cli, answer, eventually, kill_supervisor
from aicli_core.testing.mcp_client import call, mcp_server

TELL = "say(json.dumps(launch))"


@pytest.fixture
def verify(script):
    """It passes once there is a file `fixed`, and leaves a report each time."""
    return script(
        "open('report', 'a').write('ran ')\n"
        "if not os.path.exists('fixed'): print('ValueError: not fixed'); print('bye'); sys.exit(3)"
    )


def test_the_agent_is_told_the_command_and_the_globs(run, put):
    put("tests/a")
    told = answer(run("say(quoted)", verify="echo checked", protect=["tests/"]))
    assert "`echo checked`" in told and "`tests/`" in told


def test_work_that_passes_is_not_sent_back(run, verify):
    result = run("write('fixed')", verify=verify)
    assert "attempts" not in result
    assert (result["verify"]["runs"], result["verify"]["repairedFiles"]) == (1, [])


@pytest.mark.parametrize("worktree", [False, True])
def test_a_failure_goes_back_in_the_session(access, run, verify, put, folder, worktree):
    put("prose.py", f"write('fixed'); os.remove('old'); write('same', 'x'); {TELL}")
    if worktree:
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    first_try = "write('old'); write('same', 'x'); write('first')"
    result = run(first_try, verify=verify, worktree=worktree)
    assert result["status"] == "completed" and result["usage"]["inputTokens"] == 200
    assert result["verify"] == {
        "command": verify,
        "exitCode": 0,
        "output": "",
        "runs": 2,
        "repairedFiles": ["fixed", "old"],
    }
    told = json.loads(answer(result))
    assert told["session_id"] == result["attempts"][0]["session_id"] == result["session_id"]
    assert "ValueError: not fixed" in told["prompt"] and "code 3" in told["prompt"]


@pytest.mark.parametrize(("repairs", "runs"), [(None, 3), (0, 1), (1, 2)])
def test_repairs_run_out(run, verify, put, folder, repairs, runs):
    put("prose.py", "write('try-%d' % launch['earlier_attempts'])")
    result = run("pass", verify=verify, repairs=repairs)
    assert (result["error"]["kind"], result["verify"]["runs"]) == ("verify", runs)
    assert result["error"]["message"].startswith("ValueError: not fixed\n")
    assert (folder / "report").read_text() == "ran " * runs
    assert result["verify"]["repairedFiles"] == [f"try-{number}" for number in range(1, runs)]


def test_ignored_files_are_not_among_the_repaired(run, verify, put):
    put(".gitignore", "dist/\n")
    put("dist/old")
    put("prose.py", "write('fixed'); write('dist/new'); write('.gitignore')")
    assert run("pass", verify=verify)["verify"]["repairedFiles"] == [".gitignore", "fixed"]


def test_a_large_file_that_was_just_written_is_compared_by_content(run, verify, put, folder):
    for name in ("same", "other"):
        put(name, "x" * 300_000)
        os.utime(folder / name, (2**31 - 1,) * 2)  # so that it is recent however slow the job is
    put(
        "prose.py",
        "write('fixed'); write('same', 'x' * 300_000); write('other', 'y' * 300_000)\n"
        "for name in ('same', 'other'): os.utime(name, (2**31 - 1,) * 2)",
    )
    assert run("pass", verify=verify)["verify"]["repairedFiles"] == ["fixed", "other"]


def test_a_long_list_of_repaired_files_is_cut_and_says_so(run, verify, put):
    put("prose.py", "write('fixed')\nfor number in range(150): write(f'file-{number}')")
    result = run("pass", verify=verify)
    assert len(result["verify"]["repairedFiles"]) == 100
    assert "more than the 100 files" in result["warnings"][0]


def test_an_agent_with_no_session_is_handed_the_conversation(run, verify, put, install):
    install(
        "from aicli_core import api\n"
        "from aicli_core.testing import standin_plugin\n"
        "build_command = standin_plugin.build_command\n"
        "@api.hookimpl\n"
        "def describe_agent(): return api.Agent(id='forgetful')\n"
        "@api.hookimpl\n"
        "def parse_output(line, state):\n"
        "    return [] if 'SessionStarted' in line else standin_plugin.parse_output(line, state)\n"
    )
    put("prose.py", f"write('fixed'); {TELL}")
    told = json.loads(answer(run("say('first ' + 'answer')", model="forgetful", verify=verify)))
    assert told["session_id"] is None
    assert all(part in told["prompt"] for part in ("say('first", "first answer", "not fixed"))


def test_a_fallback_takes_over_a_repair(run, verify, put):
    limited = "write('half'); fail('rate_limit')"
    put("prose.py", f"if not os.path.exists('half'): {limited}\nwrite('fixed'); {TELL}")
    result = run("say('done')", verify=verify, fallback=["understudy"], repairs=1)
    assert (result["status"], result["agent"]) == ("completed", "understudy")
    assert (result["verify"]["runs"], result["verify"]["repairedFiles"]) == (2, ["fixed", "half"])
    assert "not fixed" in json.loads(answer(result))["prompt"]


def test_a_repair_that_fails_fails_the_job_with_its_own_error(run, verify, put):
    put("prose.py", "write('fixed'); fail('auth')")
    result = run("say('[1]')", verify=verify, output_schema={"type": "array"})
    assert (result["error"]["kind"], result["verify"]["exitCode"]) == ("auth", 3)
    assert "data" not in result.get("agentOutput", {})


def test_each_answer_has_to_match_the_schema(run, verify, put):
    put(
        "prose.py",
        "assert 'JSON Schema' in quoted\n"
        "if 'not fixed' in quoted: write('fixed'); say('Fixed it.')\n"
        "else: say('[%d]' % launch['earlier_attempts'])",
    )
    result = run("say('Did it.')", verify=verify, output_schema={"type": "array"})
    assert (result["status"], result["agentOutput"]["data"]) == ("completed", [3])
    assert (result["verify"]["runs"], result["verify"]["repairedFiles"]) == (2, ["fixed"])


@pytest.mark.parametrize("during", ["the repair", "the second verify"])
def test_a_dead_supervisor_gives_no_success(start, client, script, put, folder, during):
    hold = "open('held', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)"
    put("prose.py", "write('fixed')\n" + (hold if during == "the repair" else ""))
    pid = start("pass", verify=script(f"if not os.path.exists('fixed'): sys.exit(1)\n{hold}"))
    eventually((folder / "held").exists)
    kill_supervisor(client, pid)
    put("go")
    [result] = client.wait([pid])
    assert result["error"]["kind"] == "lost" and result["verify"]["exitCode"] != 0


def test_no_verify_turns_it_off(folder):
    flags = ["--model", "standin", "--access", "read-only", "--wait", "--verify", "exit 1"]
    result = ai_cli("run", "say(quoted + '.')", *flags, "--no-verify", cwd=folder).json
    assert (result["status"], answer(result)) == ("completed", ".") and "verify" not in result


@pytest.mark.anyio
async def test_the_same_arguments_work_over_mcp(verify, put, folder):
    put("prose.py", "write('fixed')")
    arguments = {"setup": "echo > ready", "verify": verify, "repairs": 1, "protect": ["*.py"]}
    async with mcp_server() as server:
        job = {"prompt": "os.remove('ready')", "model": "standin", "workFolder": str(folder)}
        pid = (await call(server, "run", **job, **arguments))["pid"]
        [result] = await call(server, "wait", pids=[pid])
    assert (result["status"], result["verify"]["runs"]) == ("completed", 2)
