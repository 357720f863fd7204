"""One `run` that makes many jobs, and the batch's name in the other operations."""

import json

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer, eventually
from aicli_core.testing.mcp_client import call, mcp_server

SAY_OR_FAIL = 'fail() if "{item}".startswith("bad") else say("did {item}")'
STANDIN = ("--model", "standin")


@pytest.fixture
def blocked(start, configure):
    """The one slot is taken, so that a batch stays in the queue."""
    configure(maxConcurrent=1)
    return start('until("go")')


def test_each_item_gets_a_job_and_is_only_text(client, folder):
    items = ["a b", r"\1 {0} {item} $HOME", "語"]
    given = {"work_folder": folder, "model": "standin"}
    started = client.run('say(r"{item}|{other}")', each=items, **given)
    assert (started["count"], started["name"]) == (3, f"batch-{started['pid']}")
    results = client.wait([started["name"]])
    assert [result["pid"] for result in results] == started["pids"]
    assert [result["item"] for result in results] == items
    assert list(map(answer, results)) == [f"{item}|{{other}}" for item in items]
    [pid] = client.run("Do {item}", each=["it"], context="print({item})", **given)["pids"]
    prompt = client.host.prompt(client.find(pid))
    assert "print({item})" in prompt and prompt.endswith("Do it")


def test_the_command_line_reads_items_and_reports_failures(folder):
    items = "\ufeffgood\r\n\r\n  bad \r\n"
    run = ("run", *STANDIN, "--name", "mine", "--wait", "--each", "-", SAY_OR_FAIL)
    done = ai_cli(*run, input=items, cwd=folder)
    assert (done.returncode, done.json["counts"]) == (1, {"completed": 1, "failed": 1})
    assert [failure["item"] for failure in done.json["failures"]] == ["bad"]
    assert answer(done.json["results"][0]) == "did good"
    [row] = ai_cli("ps").json
    assert (row["name"], row["status"], row["count"]) == ("mine", "failed", 2)
    assert [row["item"] for row in ai_cli("ps", "--status", "failed").json] == ["bad"]
    assert "did good" in ai_cli("logs", "mine", cwd=folder).stdout
    assert ai_cli("cleanup", "mine", cwd=folder).json["removedPids"] == done.json["pids"]


def test_a_repeated_model_makes_rivals(folder):
    models = ("--model", "standin-small", "--model", "standin-large")
    done = ai_cli("run", *models, "--wait", "say(model)", cwd=folder)
    assert list(map(answer, done.json["results"])) == ["standin-small", "standin-large"]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"each": []}, "each is empty"),
        ({"each": ["a", " "]}, "Item 2 .* blank"),
        ({"each": ["a\0"]}, "NUL"),
        ({"each": ["a"], "prompt": "pass"}, "has no {item}"),
        ({"each": ["a"], "verify": "test -e {item}"}, "AI_CLI_ITEM"),
        ({"each": ["a"], "session_id": "one"}, "share one session"),
        ({"each": ["a"] * 20_000}, "maxQueued"),
        ({"each": ["a"] * 10_000, "prompt": "{item}" + "#" * 30_000}, "256 MiB"),
        ({"models": ["standin"]}, "Both model and models"),
        ({"models": ["standin", "no-such"], "model": None}, "Unknown model"),
    ],
)
def test_a_bad_batch_starts_nothing(client, folder, given, says):
    with pytest.raises(Refused, match=says):
        client.run(**{"prompt": "# {item}", "work_folder": folder, "model": "standin"} | given)
    assert client.host.count_jobs() == 0


def test_it_is_queued_whole_or_not_at_all(blocked, start, client, configure, monkeypatch):
    configure(maxConcurrent=1, maxQueued=3)
    with pytest.raises(Refused, match="queue is full"):
        start("# {item}", each=["a", "b", "c", "d"])

    def fill_disk(path, data):
        path.write_bytes(data)
        if data == b"# c":
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(Refused, match="No space"):
        patch.setattr("aicli_core.engine.storing.write_private", fill_disk)
        start("# {item}", each=["a", "b", "c"])
    assert client.host.count_jobs() == 1
    assert [it.name for it in (client.host.state_dir / "jobs").iterdir()] == [str(blocked)]


def test_it_is_one_start_and_its_name_kills_it(blocked, start, client, monkeypatch):
    monkeypatch.delenv("AI_CLI_BREAKER_DISABLED")
    monkeypatch.setenv("AI_CLI_BREAKER_MAX_STARTS", "2")
    monkeypatch.setenv("AI_CLI_BREAKER_WINDOW_SEC", "3600")
    start("# {item}", each=range(40), name="many")
    start("# {item}", each=["one more"])
    with pytest.raises(Refused, match="circuit breaker"):
        start("# {item}", each=["too many"])
    with pytest.raises(Refused, match="is a batch"):
        client.find("many")
    assert client.kill_process("many")["status"] == "terminated"
    assert client.get_result("many")["errorKinds"] == {"killed": 40}
    assert client.get_result(blocked)["status"] == "running"


def test_a_follower_waits_for_all_and_survives_a_failure(start, client, folder):
    slow = f'until("go") if "{{item}}" == "slow" else None\n{SAY_OR_FAIL}'
    batch = start(slow, each=["slow", "bad", "quick"], name="work")
    judge = start("say(quoted)", after=["work"])
    eventually(
        lambda: client.get_result(batch)["counts"].keys() == {"running", "failed", "completed"}
    )
    assert client.get_result(judge)["lastActivity"] == f"waiting for batch {batch} to end"
    assert client.cleanup_processes(["work"])["removed"] == 0
    (folder / "go").touch()
    told = answer(client.wait([judge])[0])
    assert "did slow" in told and "did quick" in told and "(work, bad)]\nThis job failed" in told


def test_a_follower_fails_if_none_completed(start, run):
    batch = start(SAY_OR_FAIL, each=["bad", "bad too"])
    assert run("pass", after=[batch])["error"]["kind"] == "dependency"
    assert run("pass", after=[batch])["error"]["kind"] == "dependency"  # now that it has ended


def test_a_job_cannot_have_its_own_batch_followed(start, client):
    script = 'say(ai_cli("run", "--model=standin", "--after=own", "# {item}").stderr)'
    start(script, each=["a"], name="own")
    assert "would wait for" in answer(client.wait(["own"])[0])


def test_a_job_with_its_follow_ups_is_one_but_two_batches_are_two(run, start, client):
    first = run("pass", name="impl")
    second = run("pass", name="impl", session_id=first["session_id"])
    assert client.kill_process("impl")["pid"] == second["pid"]
    assert client.cleanup_processes(["impl"])["removedPids"] == [first["pid"], second["pid"]]
    newest = [start("# {item}", each=["a"], name="twice") for _ in range(2)][-1]
    assert client.get_result("twice")["pid"] == newest
    with pytest.raises(Refused, match="Several jobs are named"):
        client.kill_process("twice")


@pytest.mark.anyio
async def test_over_mcp_a_large_batch_leads_with_counts_and_failures(blocked, folder):
    items = [f"{number} {'x' * 300}" for number in range(100)]
    job = {"workFolder": str(folder), "model": "standin"}
    async with mcp_server() as server:
        batch = (await call(server, "run", prompt="# {item}", each=items, **job))["pid"]
        [waiting] = await call(server, "wait", pids=[batch], timeout=0.01)
        assert (waiting["counts"], waiting["timedOut"]) == ({"queued": 100}, True)
        await call(server, "kill_process", pid=batch)
        [reply] = await call(server, "wait", pids=[batch])
        assert len(json.dumps(reply, separators=(",", ":"))) <= 24_000
        keys = list(reply)
        assert keys.index("counts") < keys.index("failures") < keys.index("results")
        assert reply["errorKinds"] == {"killed": 100} and len(reply["failures"]) > 10
        seen = [result["pid"] for result in reply["results"]]
        while "nextOffset" in reply:
            reply = await call(server, "get_result", pid=batch, offset=reply["nextOffset"])
            seen += [result["pid"] for result in reply["results"]]
        assert seen == list(range(batch + 1, batch + 101))
        unbatched = await call(server, "run", prompt="pass", each=[], models=[], **job)
        assert "count" not in unbatched
