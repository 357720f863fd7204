"""Failed jobs start again, each once."""

import json
import math
import sys

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer, eventually, kill_everything, supervisors

UNTIL_FIXED = 'say(f"{quoted}{model}") if os.path.exists("fixed") else fail()'


def test_it_goes_on_in_its_session_with_its_dependents(run, start, client, folder):
    first = start(UNTIL_FIXED, name="first", model="standin-small")
    second = start("say(quoted)", after=[first])
    third = run("say(model)", after=[second], name="third", model="standin-small")
    with pytest.raises(Refused, match=f"follows job {second}, which failed"):
        client.retry(["third"])
    (folder / "fixed").touch()
    again = client.wait(client.retry(["first"], model="standin-large")["pids"])
    assert [result["previous"] for result in again] == [first, second, third["pid"]]
    assert again[0]["session_id"] == client.get_result(first)["session_id"]
    assert "did not finish" in answer(again[0]) and answer(again[0]).endswith("standin-large")
    assert f"job {again[0]['pid']}" in answer(again[1])
    assert answer(client.get_result("third")) == "standin-small"
    for ref, says in ((first, "already been retried"), ("first", "is completed")):
        with pytest.raises(Refused, match=says):
            client.retry([ref])


def test_a_job_that_waits_on_two_failures_comes_back_with_the_second(run, start, client, folder):
    one, other = run(UNTIL_FIXED)["pid"], run(UNTIL_FIXED)["pid"]
    both = run("pass", after=[one, other])["pid"]
    (folder / "fixed").touch()
    assert [kept["pid"] for kept in client.retry([one])["skipped"]] == [both]
    last = client.wait(client.retry([other])["pids"])[-1]
    assert (last["previous"], last["status"]) == (both, "completed")


def test_a_batch_retries_its_failures_but_not_what_was_killed(start, client, folder):
    script = f"""
open("{{item}}.log", "a").write("x")
if "{{item}}" == "slow": until("never")
if "{{item}}" == "bad": {UNTIL_FIXED}"""
    batch = start(script, each=["bad", "good", "slow"], name="all")
    client.kill_process(batch + 3)
    client.wait(["all"])
    (folder / "fixed").touch()
    reply = client.retry(["all"])
    assert f"killed are retried only by their pids: {batch + 3}." in reply["message"]
    [retried] = reply["pids"]
    results = client.wait(["all"])
    assert [result["pid"] for result in results] == [retried, batch + 2, batch + 3]
    assert [result["status"] for result in results] == ["completed", "completed", "failed"]
    assert [(folder / f"{item}.log").read_text() for item in ("bad", "good")] == ["xx", "x"]
    assert client.cleanup_processes([retried])["removed"] == 1
    assert client.retry(["all"])["count"] == 0


def test_cleanup_leaves_a_batch_its_failures_until_all_of_it_goes(start, client, folder):
    batch = start(f'if "{{item}}" == "bad": {UNTIL_FIXED}', each=["bad", "good"])
    client.wait([batch + 1])
    client.await_jobs([batch + 2], math.inf)  # its result stays unread
    assert client.cleanup_processes()["removed"] == 0
    assert client.get_result(batch)["counts"] == {"failed": 1, "completed": 1}
    assert client.cleanup_processes()["removed"] == 2


def test_after_a_reboot_lost_brings_back_this_projects_queue(
    start, client, configure, folder, tmp_path, monkeypatch
):
    configure(maxConcurrent=1)
    script = 'write("began"); until("go"); say(os.environ["MOOD"])'
    first = start(script)
    follower = start("pass", after=[first])
    start("# {item}", each=["a", "b"], name="rest")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    other = start("pass", work_folder=elsewhere)
    eventually(lambda: (folder / "began").exists() and client.find(first).session_id)
    session = client.find(first).session_id
    kill_everything(client)
    (folder / "go").touch()
    monkeypatch.setenv("MOOD", "rested")
    again = client.wait(ai_cli("retry", "--lost", cwd=folder, check=True).json["pids"])
    assert [result["status"] for result in again] == ["completed"] * 4
    assert (answer(again[0]), again[0]["session_id"]) == ("rested", session)
    assert again[1]["previous"] == follower
    assert client.get_result("rest")["counts"] == {"completed": 2}
    assert "never started" in client.get_result(other)["error"]["message"]
    reply = client.retry(lost=True, work_folder=folder)
    assert reply["count"] == 0 and f"Lost jobs are in {elsewhere.resolve()}:" in reply["message"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_lost_takes_what_a_shutdown_stopped_but_not_what_the_user_did(start, client, folder):
    shut_down, killed = start('write("began"); until("go")'), start('until("go")')
    eventually((folder / "began").exists)
    for supervisor in supervisors(client, shut_down):
        supervisor.terminate()
    client.kill_process(killed)
    assert client.wait([shut_down])[0]["error"]["kind"] == "killed"
    [pid] = client.retry(lost=True, work_folder=folder)["pids"]
    assert client.find(pid).previous == shut_down


def test_a_session_that_the_agent_never_saved_is_handed_off(run, client):
    script = """
if launch["session_id"]: fail("session_not_found")
say(quoted or "half way")
if not quoted: fail()"""
    [again] = client.wait(client.retry([run(script)["pid"]])["pids"])
    assert again["status"] == "completed" and "half way" in answer(again)


def test_a_confined_job_retries_only_its_own(run):
    stranger = run("fail()")["pid"]
    script = f"""
own = json.loads(ai_cli("run", "--model=standin", "--wait", "fail()").stdout)
say(json.dumps([ai_cli("retry", pid).returncode for pid in (own["pid"], {stranger})]))"""
    assert json.loads(answer(run(script, access="workspace"))) == [0, 1]


def test_what_the_first_run_did_to_protected_files_still_counts(run, client, folder):
    (folder / "test.txt").write_text("strict")
    script = 'quoted.count("did not finish") or (write("test.txt", "lax"), fail())'
    first = run(script, protect=["test.txt"], repairs=0)
    [again] = client.wait(client.retry([first["pid"]])["pids"])
    assert again["verify"]["protectedFiles"] == ["test.txt"]
