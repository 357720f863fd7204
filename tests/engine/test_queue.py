"""The queue, pipelines, access limits and nesting."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer, eventually


def nested(script, *flags, environment="None"):
    """A script that starts another job, and says what `ai-cli run` printed."""
    return (
        f"done = ai_cli('run', '--model', 'standin', *{flags!r}, {script!r}, env={environment})\n"
        "say(done.stdout + done.stderr)\n"
    )


def test_the_cap_holds_when_many_start_at_once(start, client, configure):
    configure(maxConcurrent=2)
    script = """
os.mkdir(session); time.sleep(0.2); say(str(len(os.listdir(".")))); os.rmdir(session)
"""
    with ThreadPoolExecutor(8) as pool:
        pids = list(pool.map(lambda _: start(script), range(8)))
    assert {answer(result) for result in client.wait(pids)} <= {"1", "2"}


def test_the_queue_is_first_in_first_out_and_bounded(start, client, configure, folder):
    configure(maxConcurrent=1, maxQueued=3)
    first = start('until("go")')
    a, killed, b = (start(f'open("order", "a").write("{mark}")') for mark in "axb")
    with pytest.raises(Refused, match="maxQueued is 3"):
        start("pass")
    assert client.kill_process(killed)["status"] == "terminated"
    (folder / "go").touch()
    client.wait([first, a, b])
    assert (folder / "order").read_text() == "ab"


def test_after_quotes_answers_and_holds_no_slot(start, run, client, configure, folder):
    configure(maxConcurrent=2)
    first = start('until("go"); say("the plan")', name="planner")
    second = start("say(quoted)", after=["planner"])
    assert run("pass")["status"] == "completed"
    (folder / "go").touch()
    assert "the plan" in answer(client.wait([first, second])[1])


def test_a_failed_dependency_fails_the_chain_unstarted(start, client, folder):
    first = start('until("go"); fail()')
    second = start('write("ran")', after=[first])
    third = start('write("ran")', after=[second])
    (folder / "go").touch()
    assert [result["error"]["kind"] for result in client.wait([second, third])] == [
        "dependency"
    ] * 2
    assert not (folder / "ran").exists()


def test_max_access_is_the_default_and_the_ceiling(run, configure):
    configure(maxAccess="workspace")
    assert answer(run('say(launch["access"])')) == "workspace"
    with pytest.raises(Refused, match="maxAccess"):
        run("pass", access="full")


@pytest.mark.parametrize(
    "environment", ["None", "{k: v for k, v in os.environ.items() if k != 'AI_CLI_JOB'}"]
)
def test_a_job_may_start_jobs_but_those_may_not(run, configure, environment):
    configure(maxConcurrent=1)
    grandchild = nested("pass", environment=environment)
    child = json.loads(answer(run(nested(grandchild, "--wait", environment=environment))))
    assert "maxDepth is 2" in answer(child)


def test_killing_a_job_kills_the_jobs_that_it_started(start, client):
    parent = start(nested("time.sleep(600)") + "time.sleep(600)")
    child = json.loads(eventually(lambda: client.get_result(parent).get("agentOutput"))["message"])
    client.kill_process(parent)
    assert client.get_result(child["pid"])["error"]["kind"] == "killed"


def test_a_job_outlives_the_job_that_started_it(run, client, folder):
    child = json.loads(answer(run(nested('until("go")'))))
    (folder / "go").touch()
    assert client.wait([child["pid"]])[0]["status"] == "completed"


def test_waiting_on_an_ancestor_is_refused(run):
    assert "would wait for job 5000001" in answer(run(nested("pass", "--after", "5000001")))


def test_a_restricted_job_cannot_get_more_through_us(start, run, client, tmp_path, monkeypatch):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")  # which has its own tests of this
    other = start("time.sleep(600)")
    result = run(
        f"""
job = ["run", "--model", "standin", "--wait", "say(launch['access'])"]
calls = [job, [*job, "--access", "full"], [*job, "--cwd", {str(tmp_path)!r}]]
calls += [["cleanup"], ["kill", {other}]]
say(json.dumps([done.stderr or done.stdout for done in (ai_cli(*call) for call in calls)]))
""",
        access="read-only",
    )
    inherited, raised, elsewhere, cleanup, kill = json.loads(answer(result))
    assert answer(json.loads(inherited)) == "read-only"
    assert "more than the calling job allows" in raised
    assert "can only run jobs in" in elsewhere
    assert "does not let it clean up" in cleanup and "does not let it kill" in kill
    assert client.get_result(other)["status"] == "running"
