import subprocess
import sys

from aicli_core.testing import answer, eventually, holders, supervisors

HOUR = 3600


def limit(seconds):
    error = f"dict(kind='rate_limit', message='later', retry_at=time.time() + {seconds})"
    return f"emit('Outcome', error={error}); sys.exit(1)"


def once(seconds, then="say('done')"):
    """Does some work, meets a limit the first time, and goes on the second."""
    first = f"write('half'); tool('half'); {limit(seconds)}"
    return f"if not launch['earlier_attempts']: {first}\n{then}"


def waiting(client, pid):
    eventually(lambda: "resumesAt" in client.get_result(pid) and not supervisors(client, pid))
    return client.get_result(pid)


def ended(client, pid):
    return client.wait([pid], timeout=0)[0]


def test_it_carries_on_in_its_session_and_its_copy(run, folder, monkeypatch):
    for step in ("init", "-c user.name=t -c user.email=t@example.org commit --allow-empty -m one"):
        subprocess.run(["git", *step.split()], cwd=folder, check=True, capture_output=True)
    monkeypatch.setenv("MINE", f"{folder}/data")
    script = once(0, "write('rest'); say(json.dumps([os.environ['MINE'], quoted]))")
    setup = f"echo once >> {folder.parent}/setups"
    result = run(script, fallback=["wait"], worktree=True, setup=setup, verify="test -e half")
    assert result["status"] == "completed", result
    first, second = result["attempts"]
    assert first["session_id"] == second["session_id"] and "handoffFrom" not in result
    assert f"{result['workdir']}/data" in answer(result) and "do only the rest" in answer(result)
    assert len(result["changes"]["files"]) == 2
    assert (folder.parent / "setups").read_text().split() == ["once"]


def test_a_job_of_a_batch_waits_too_and_keeps_its_item(start, client):
    verify = f'"{sys.executable}" -c "import os; print(os.environ[\'AI_CLI_ITEM\'])"'
    batch = start(once(0, "write('{item}')"), each=["a"], fallback=["wait"], verify=verify)
    result = ended(client, batch)
    assert (result["status"], result["verify"]["output"].strip()) == ("completed", "a")


def test_waiting_jobs_have_no_slot_and_share_one_process(start, run, client, configure):
    configure(maxConcurrent=1)
    pids = [start(limit(HOUR), fallback=["wait"]) for _ in range(2)]
    results = [waiting(client, pid) for pid in pids]
    assert [result["status"] for result in results] == ["queued", "queued"]
    assert results[0]["resumesAt"] in results[0]["lastActivity"]
    assert client.list_processes()[0]["resumesAt"] == results[1]["resumesAt"]
    eventually(lambda: len(holders(client)) == 1)
    assert run("pass")["status"] == "completed"
    follower = start("pass", session_id=results[0]["session_id"])
    assert f"job {pids[0]} to end" in client.get_result(follower)["lastActivity"]
    assert client.kill_process(pids[0])["status"] == "terminated"
    assert ended(client, follower)["status"] == "completed"


def test_a_message_comes_after_the_wait_which_the_deadline_leaves_out(start, client, folder):
    pid = start(once(1, "until('go'); write('rest')"), fallback=["wait"])
    eventually(lambda: client.find(pid).attempts)
    assert client.send(pid, "say(str(os.path.exists('rest')))")["delivery"] == "queued"
    (folder / "go").touch()
    assert answer(ended(client, pid)) == "True"
    job = client.find(pid)
    assert job.slept >= job.attempts[0].error.retry_at - job.attempts[0].ended + 1


def test_it_waits_for_the_model_that_resets_first(run):
    script = f"if model: {limit(HOUR)}\n{once(0, 'say(quoted)')}"
    result = run(script, fallback=["standin-small", "wait"], after=[run("say('x' * 9)")["pid"]])
    first, _, last = result["attempts"]
    assert (result["status"], last["model"]) == ("completed", "standin")
    assert last["session_id"] == first["session_id"]


def test_a_job_that_had_not_begun_gets_its_whole_prompt_again(run):
    script = f"if not launch['earlier_attempts']: {limit(0)}\nsay(quoted)"
    result = run(script, fallback=["wait"], after=[run("say('x' * 9)")["pid"]])
    assert "x" * 9 in answer(result) and "do only the rest" not in answer(result)


def test_with_no_known_reset_it_goes_on_down_the_list(run):
    script = "if not model: fail('rate_limit')"
    assert run(script, fallback=["wait"])["error"]["kind"] == "rate_limit"
    assert run(script, fallback=["wait", "standin-small"])["status"] == "completed"


def test_after_a_reboot_it_is_lost_and_can_be_retried(start, client, folder):
    pid = start(f"if not launch['session_id']: tool('half'); {limit(HOUR)}", fallback=["wait"])
    session = waiting(client, pid)["session_id"]
    for holder in eventually(lambda: holders(client)):
        holder.kill()
    assert ended(client, pid)["error"]["kind"] == "lost"
    [again] = client.retry(lost=True, work_folder=folder)["pids"]
    result = ended(client, again)
    assert (result["status"], result["session_id"]) == ("completed", session)


def test_it_does_not_go_on_without_a_plugins_variables(install, request):
    install(
        "from aicli_core.api import Update, hookimpl\n"
        "@hookimpl\ndef prepare_job(): return Update(env={'NEEDED': '1'})"
    )
    result = request.getfixturevalue("run")(once(0), fallback=["wait"])
    assert result["error"]["kind"] == "rate_limit"
    assert "has no resume_job" in result["warnings"][0]
