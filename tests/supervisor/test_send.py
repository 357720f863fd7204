"""`send`: every accepted message reaches the agent once, or the result says that it did not."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from aicli_core.api import Refused
from aicli_core.engine import submit
from aicli_core.testing import ai_cli, answer, eventually, is_alive, kill_supervisor
from aicli_core.testing.mcp_client import call, mcp_server

MANUAL = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text("utf-8")
WORKING = 'say("working"); until("go")'
RETRY_ON_STANDIN = """
from aicli_core.api import Retry, Update, hookimpl
AICLI_API = 2

@hookimpl
def review_attempt(job, host):
    if job.target.agent == "magpie":
        return Update(verdict=Retry(host.route("standin", job.request)))
"""
IMPATIENT = """
from aicli_core.api import hookimpl
AICLI_API = 2

@hookimpl
def prepare_job():
    from aicli_core.supervisor import attempt
    attempt.HANDSHAKE_SILENCE_SEC = 0.1
"""


@pytest.fixture
def magpie(install, tmp_path, monkeypatch):
    """The manual's steerable plugin. Gives the arguments of `run` that choose it."""
    if sys.platform == "win32":
        pytest.skip("its CLI is a script")
    [source] = (it for it in re.findall(r"(?ms)^```python\n(.*?)^```", MANUAL) if "magpie" in it)
    install(source, "magpie")
    program = tmp_path / "magpie"
    cli = Path(__file__).with_name("magpie.py").read_text()
    program.write_text(f"#!{sys.executable} -S\n{cli}")
    program.chmod(0o755)
    monkeypatch.setenv("MAGPIE_CLI_NAME", str(program))
    return {"model": "magpie"}


@pytest.fixture
def working(start, client):
    def working(script=WORKING, **arguments):
        pid = start(script, **arguments)
        eventually(lambda: "agentOutput" in client.get_result(pid))
        return pid

    return working


@pytest.fixture
def finish(client, folder):
    def finish(pid):
        (folder / "go").touch()
        return client.wait([pid])[0]

    return finish


def heard(folder):
    return (folder / "heard.txt").read_text().splitlines()


def test_a_message_steers_an_agent_that_can_take_it(magpie, working, client, folder, finish):
    pid = working(**magpie)
    reply = client.send(pid, 'say("steered")')
    assert (reply["pid"], reply["delivery"]) == (pid, "steered")
    eventually((folder / "read-1").exists)
    result = finish(pid)
    assert (result["status"], answer(result)) == ("completed", "steered")
    assert heard(folder) == [WORKING, 'say("steered")']
    assert not {"attempts", "undelivered", "warnings"} & result.keys()
    assert 'message: say("steered")' in ai_cli("logs", pid).stdout


def test_a_hand_off_knows_of_a_steer(magpie, working, client, finish, run):
    pid = working(**magpie)
    client.send(pid, 'say("steered")  # use tabs')
    handed = run("say(quoted)", session_id=finish(pid)["session_id"])
    assert "use tabs" in answer(handed)


def test_a_message_is_the_next_turn_of_any_other_agent(working, client, finish, start):
    pid = working()
    dependent = start("say(quoted)", after=[pid])
    assert client.send(pid, 'say("in " + launch["session_id"])')["delivery"] == "queued"
    result = finish(pid)
    assert answer(result) == f"in {result['session_id']}"
    assert answer(result) in answer(client.wait([dependent])[0])


def test_a_queued_job_gets_it_after_its_prompt(working, start, client, finish, folder):
    first = working()
    pid = start('write("first")', after=[first])
    message = 'say(str(os.path.exists("first")))'
    assert client.send(pid, message, interrupt=True)["delivery"] == "queued"
    assert answer(finish(pid)) == "True"


def test_an_interrupt_stops_the_step_and_its_processes(working, client):
    step = 'say(str(spawn("import time; time.sleep(600)", start_new_session=True).pid)); until("x")'
    pid = working(step)
    tool = int(answer(client.get_result(pid)))
    result = client.send(pid, 'say("in " + launch["session_id"])', interrupt=True, wait=True)
    assert (result["pid"], result["delivery"], result["status"]) == (
        pid,
        "interrupted",
        "completed",
    )
    assert answer(result) == f"in {result['attempts'][0]['session_id']}"
    assert not is_alive(tool)


def test_a_two_way_agent_is_first_asked_to_stop(magpie, working, client, folder):
    pid = working(**magpie)
    client.send(pid, "pass  # unheard")
    eventually((folder / "read-1").exists)
    result = client.send(pid, 'say("next")', interrupt=True, wait=True)
    assert (result["status"], answer(result)) == ("completed", "next")
    assert (folder / "cancelled").exists()
    assert heard(folder) == [WORKING, "pass  # unheard", "", 'say("next")']


def test_an_interrupt_before_any_reply_does_not_lose_the_prompt(start, client, folder):
    script = 'os.path.exists("began") or (write("began"), until("never")); said = "prompt"'
    pid = start(script)
    eventually((folder / "began").exists)
    result = client.send(pid, 'say(said + " and message")', interrupt=True, wait=True)
    assert answer(result) == "prompt and message"


@pytest.mark.skipif(sys.platform == "win32", reason="the check is for sh")
@pytest.mark.parametrize("interrupt", [False, True])
def test_verify_runs_again_after_a_message(start, client, folder, interrupt):
    check = "echo >> checks; until [ -e go ]; do sleep 0.02; done; [ -e fixed ]"
    pid = start('say("done")', verify=check, repairs=0)
    eventually((folder / "checks").exists)
    client.send(pid, 'write("fixed"); write("go"); say("fixed")', interrupt=interrupt)
    if not interrupt:
        (folder / "go").touch()
    [result] = client.wait([pid])
    assert (result["status"], answer(result)) == ("completed", "fixed")
    assert (result["verify"]["runs"], (folder / "checks").read_text()) == (2, "\n\n")


def test_a_fallback_gets_a_message_that_met_a_limit(working, client, finish):
    pid = working(fallback=["understudy"])
    client.send(pid, 'fail("rate_limit") if launch["session_id"] else say("got it")')
    result = finish(pid)
    assert (result["agent"], answer(result)) == ("understudy", "got it")
    assert len(result["attempts"]) == 3 and "undelivered" not in result


def test_a_retry_is_given_the_messages_after_the_prompt(working, client):
    script = 'os.path.exists("began") or (write("began"), say("working"), until("never"))'
    pid = working(script)
    message = 'say("corrected"); os.path.exists("failed") or (write("failed"), fail())'
    client.send(pid, message, interrupt=True, wait=True)
    [retried] = client.retry([pid])["pids"]
    assert answer(client.wait([retried])[0]) == "corrected"


def test_a_fallback_is_given_the_steers_after_the_prompt(magpie, install, client, folder, working):
    install(RETRY_ON_STANDIN, "second")
    pid = working(**magpie)
    client.send(pid, 'say("corrected")')
    eventually((folder / "read-1").exists)
    (folder / "go").touch()
    [result] = client.wait([pid])
    assert (result["agent"], answer(result)) == ("standin", "corrected")


def test_a_command_does_not_share_its_turn(working, client, finish):
    pid = working()
    for message in ("one = 1", "say(str(one + 1))", "/clear", 'say("after")'):
        client.send(pid, message)
    result = finish(pid)  # a command is no Python, so its turn fails
    assert [len(it.prompted_by) for it in client.find(pid).attempts] == [0, 2, 1]
    assert result["undelivered"][-1] == 'say("after")'


def test_an_agent_that_never_takes_its_prompt_is_stopped(magpie, install, run, tmp_path):
    install(IMPATIENT, "impatient")
    (tmp_path / "magpie").write_text("#!/bin/sh\nexec sleep 600")
    assert "before it took its prompt" in run("pass", **magpie)["error"]["message"]


@pytest.mark.parametrize("end", ["fails", "is killed"])
def test_a_message_that_did_not_arrive_is_reported(working, client, finish, folder, end):
    pid = working(f"{WORKING}; fail()")
    client.send(pid, 'write("heard")')
    if end == "is killed":
        client.kill_process(pid)
    result = finish(pid)
    assert (result["status"], result["undelivered"]) == ("failed", ['write("heard")'])
    assert not (folder / "heard").exists()


def test_an_ended_job_is_followed_up(run, client):
    first = run('say("one")', name="task", model="standin-large", access="read-only")
    script = 'say(" ".join(launch[key] for key in ("session_id", "model", "access")))'
    second = client.send("task", script, wait=True)
    assert (second["delivery"], second["name"]) == ("follow_up", "task")
    assert answer(second) == f"{first['session_id']} standin-large read-only"
    third = client.send(first["pid"], "pass")
    assert client.host.job(third["pid"]).previous == second["pid"]


def test_two_follow_ups_at_once_make_one_job(run, client, finish, monkeypatch):
    pid, check, rivals = run("pass")["pid"], submit.checked_by_plugins, []

    def check_while_another_is_sent(*arguments):
        monkeypatch.setattr(submit, "checked_by_plugins", check)
        rivals.append(client.send(pid, WORKING))
        return check(*arguments)

    monkeypatch.setattr(submit, "checked_by_plugins", check_while_another_is_sent)
    reply = client.send(pid, 'say("second")')
    assert (reply["pid"], reply["delivery"]) == (rivals[0]["pid"], "queued")
    assert answer(finish(reply["pid"])) == "second"


@pytest.mark.parametrize("agent", ["magpie", "standin"])
def test_messages_that_race_with_the_end_arrive_once(magpie, start, client, folder, agent):
    pid = start('say("done")', model=agent)

    def send(number):
        return client.send(pid, f'open("got", "a").write("{number} "); say("ok")')["pid"]

    with ThreadPoolExecutor(2) as pool:
        pids = set(pool.map(send, range(12)))
    results = client.wait(list(pids))
    assert all(it["status"] == "completed" and "undelivered" not in it for it in results)
    assert sorted(map(int, (folder / "got").read_text().split())) == list(range(12))


def test_a_successor_goes_on_with_the_conversation(magpie, working, client, folder, finish):
    pid = working(**magpie)
    for number in (1, 2, 3):
        client.send(pid, f'say("{number}")')
        kill_supervisor(client, pid)
    eventually(lambda: client.get_result(pid) and (folder / "read-3").exists())
    result = finish(pid)
    assert (result["status"], result["exitCode"], answer(result)) == ("completed", 0, "3")
    assert heard(folder) == [WORKING, 'say("1")', 'say("2")', 'say("3")']


def test_a_successor_cannot_begin_a_turn_and_says_so(working, client, finish):
    pid = working()
    client.send(pid, "early = 1")
    kill_supervisor(client, pid)
    eventually(lambda: client.find(pid).takeovers)
    with pytest.raises(Refused, match="cannot begin another turn"):
        client.send(pid, "late = 1")
    assert finish(pid)["undelivered"] == ["early = 1"]


def test_a_failure_is_learnt_after_the_supervisors_death(working, client, finish):
    pid = working(f"{WORKING}; succeed(); sys.exit(7)")
    kill_supervisor(client, pid)
    result = finish(pid)
    assert (result["error"]["kind"], result["exitCode"]) == ("agent", 7)


@pytest.mark.parametrize(("ending", "status"), [("pass", "completed"), ("sys.exit()", "failed")])
def test_without_its_relay_only_the_agents_own_word_counts(working, client, finish, ending, status):
    pid = working(f"{WORKING}; {ending}")
    psutil.Process(client.find(pid).attempts[0].relay.pid).kill()
    result = finish(pid)
    assert (result["status"], result["exitCode"]) == (status, None)
    assert "exit code was lost" in str(result.get("warnings")) or result["error"]["kind"] == "lost"


def test_a_dead_relay_delivers_nothing(magpie, working, client, folder):
    pid = working(**magpie)
    psutil.Process(client.find(pid).attempts[0].relay.pid).kill()
    client.send(pid, 'say("late")')
    client.kill_process(pid)
    assert client.get_result(pid)["undelivered"] == ['say("late")']
    assert heard(folder) == [WORKING]


def test_half_a_line_from_a_dead_sender_harms_no_other(working, client, finish):
    pid = working()
    client.host.files(pid).inbox.write_bytes(b'\n{"id": "x", "text": "say(')
    client.send(pid, 'say("whole")')
    assert answer(finish(pid)) == "whole"


def test_a_long_message_with_a_secret_arrives_exactly(magpie, working, client, finish, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", key := "k" + os.urandom(12).hex())
    pid = working(**magpie)
    client.send(pid, f'say(str(os.environ["LAB_TOKEN"] == "{key}"))  # {"語" * 300_000}')
    assert answer(finish(pid)) == "True"
    assert key not in ai_cli("logs", pid).stdout


def test_bad_messages_are_refused(working, client):
    pid = working(model="understudy")
    for message, cause in ((" \n", "empty"), ("x" * 100_001, "at most 100,000")):
        with pytest.raises(Refused, match=cause):
            client.send(pid, message)


def test_a_job_without_full_access_reaches_only_its_own(working, run):
    other = working()
    script = f'say(ai_cli("send", {other}, "pass").stderr)'
    assert re.search("did not start|is not one that", answer(run(script, access="read-only")))


def test_the_command_reads_stdin_and_waits(run):
    pid = run("pass")["pid"]
    done = ai_cli("send", pid, "-", "--wait", input='say("from stdin"); fail()')
    assert (done.returncode, done.json["delivery"]) == (1, "follow_up")
    assert answer(done.json) == "from stdin"


@pytest.mark.anyio
async def test_the_tool(working):
    pid = working()
    async with mcp_server() as server:
        reply = await call(server, "send", pid=pid, message='say("hi")', interrupt=True, wait=60)
    assert (reply["delivery"], answer(reply)) == ("interrupted", "hi")
