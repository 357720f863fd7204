import json
import time

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer, eventually, kill_supervisor
from aicli_core.testing.mcp_client import mcp_server

# A token of input costs a cent, so the stand-in's closing usage costs $0.60 + $0.04 + $0.40.
PRICES = {"standin": {"input": 10_000, "cachedInput": 1000, "output": 20_000}}


def spend(tokens, then="until('never')"):
    return f"emit('Usage', input_tokens={tokens}); {then}"


def kind(result):
    return result.get("error", {}).get("kind")


def ended(client, pid):
    return client.wait([pid], timeout=0)[0]


def has_used(client, pid):
    return eventually(lambda: client.get_result(pid).get("usage"))


@pytest.fixture(autouse=True)
def settings(configure):
    def settings(**more):
        configure(prices=PRICES, **more)

    settings()
    return settings


@pytest.mark.parametrize("cap", [{"max_cost": 0.5}, {"max_tokens": 50}])
def test_a_job_stops_at_its_cap_and_goes_on_with_a_new_one(start, run, client, folder, cap):
    pid = start(spend(49, f"until('go'); {spend(50)}"), **cap)
    assert has_used(client, pid) == {"inputTokens": 49, "costUsd": 0.49, "costIsEstimate": True}
    assert client.get_result(pid)["status"] == "running"
    (folder / "go").touch()
    result = ended(client, pid)
    assert (kind(result), result["usage"]["costUsd"]) == ("budget", 0.5)
    assert "ai-cli retry" in result["error"]["message"]
    later = run("say('on')", session_id=result["session_id"], max_cost=5)
    assert (answer(later), later["session_id"]) == ("on", result["session_id"])


def test_a_retry_goes_on_with_the_total_and_takes_a_higher_cap(run, client):
    pid = run(f"if not launch['session_id']: {spend(50)}", max_cost=0.5)["pid"]
    with pytest.raises(Refused, match=r"has cost \$0\.5, and its max_cost is 0\.5"):
        client.retry(pid)
    [again] = json.loads(ai_cli("retry", pid, "--max-cost", 9).stdout)["pids"]
    assert ended(client, again)["status"] == "completed"


def test_a_follow_up_has_the_same_cap_afresh(run, client):
    pid = run(spend(50), max_tokens=50)["pid"]
    result = client.send(pid, spend(60), wait=True)
    assert "has used 60 tokens, and its max_tokens is 50" in result["error"]["message"]


def test_work_that_is_done_stands_but_gets_no_repair(run):
    over = "emit('Outcome'); emit('Usage', input_tokens=60); sys.exit()"
    assert run(over, max_tokens=50)["status"] == "completed"
    result = run(over, max_tokens=50, verify="exit 1")
    assert (kind(result), "attempts" in result) == ("budget", False)


def test_a_cap_covers_the_jobs_that_a_job_starts(run, client):
    script = f"""
emit('Usage', input_tokens=1)
ai_cli('run', '--model', 'standin', '--name', 'child', {spend(60)!r})
until('never')"""
    parent, child = run(script, max_cost=0.61), ended(client, "child")
    assert (kind(parent), kind(child)) == ("budget", "budget")
    assert f"Job {parent['pid']}, with all that it started" in child["error"]["message"]
    assert client.cleanup_processes([parent["pid"]])["removed"] == 1
    with pytest.raises(Refused, match="with all that it started"):
        client.retry("child")


def test_a_batch_shares_one_total_with_its_retries(start, client, folder, settings):
    settings(maxConcurrent=2)
    script = f"write('{{item}}')\nif not os.path.exists('cheap'): {spend(30)}"
    batch = {"each": ["a", "b", "c", "d"], "name": "all", "max_tokens": 60}
    pids = client.run(script, model="standin", work_folder=folder, **batch)["pids"]
    assert [kind(result) for result in client.wait(pids, timeout=0)] == ["budget"] * 4
    assert sorted(path.name for path in folder.iterdir()) == ["a", "b"]
    with pytest.raises(Refused, match="The batch has used 60 tokens"):
        client.retry("all")
    (folder / "cheap").touch()
    again = client.retry("all", max_tokens=60 + 4 * 120 + 1)["pids"]
    assert [result["status"] for result in client.wait(again, timeout=0)] == ["completed"] * 4
    session = ended(client, again[0])["session_id"]
    with pytest.raises(Refused, match="The batch has used 540 tokens"):
        start("pass", name="all", max_tokens=540, session_id=session)


def test_the_day_counts_every_job_once_and_survives_cleanup(start, client, settings, folder):
    steps = "for n in range(1, 41): emit('Usage', input_tokens=n); time.sleep(0.005)\n"
    done = [start(steps) for _ in range(3)]
    killed, taken_over = start(spend(7)), start(spend(11, "until('go')"))
    has_used(client, killed), has_used(client, taken_over)
    client.kill_process(killed)
    kill_supervisor(client, taken_over)
    (folder / "go").touch()
    client.wait([*done, killed, taken_over], timeout=0)
    assert client.cleanup_processes()["removed"] == 5
    settings(dailyCostUsd=4)
    with pytest.raises(Refused, match=r"Today's jobs have cost \$4\.23, and dailyCostUsd is 4\."):
        start("pass")


def test_past_the_days_cap_nothing_runs_till_tomorrow(start, client, settings, folder, monkeypatch):
    settings(dailyCostUsd=0.5, maxConcurrent=2)
    pids = [start("until('never')"), start(f"until('go'); {spend(50)}"), start("write('ran')")]
    (folder / "go").touch()
    assert [kind(result) for result in client.wait(pids, timeout=0)] == ["budget"] * 3
    assert not (folder / "ran").exists()
    monkeypatch.setattr(time, "strftime", lambda *_: "tomorrow")
    assert start("pass")


def test_a_mistake_in_the_config_does_not_lift_the_days_cap(start, client, settings, folder, home):
    settings(dailyCostUsd=1)
    pid = start("until('go'); emit('Usage', cost_usd=1); until('never')")
    (home / "config/config.json").write_text("{")
    (folder / "go").touch()
    assert kind(ended(client, pid)) == "budget"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"max_cost": 0}, "must be a number above 0"),
        ({"max_cost": float("nan")}, "must be a number above 0"),
        ({"max_tokens": 1, "model": "understudy"}, "cannot be enforced on understudy"),
        ({"max_tokens": 1, "fallback": ["understudy"]}, "cannot be enforced on understudy"),
        ({"max_cost": 1, "fallback": ["standin-small"]}, "No price is known for standin-small"),
    ],
)
def test_a_cap_that_cannot_be_enforced_is_refused(start, client, arguments, reason):
    with pytest.raises(Refused, match=reason):
        start("pass", **arguments)
    assert client.host.count_jobs() == 0


def test_a_capped_job_cannot_start_an_agent_that_is_not_metered(run):
    result = run("say(ai_cli('run', '--model', 'understudy', 'pass').stderr)", max_tokens=999)
    assert "cannot be enforced on understudy" in answer(result)


def test_a_model_that_turns_out_to_have_no_price_is_stopped(run, configure):
    configure()
    result = run(spend(1), max_cost=5)
    assert kind(result) == "budget" and "No price is known" in result["error"]["message"]


def test_doctor_names_the_agents_that_the_day_cannot_meter(client, settings, monkeypatch):
    monkeypatch.setenv("PATH", "")
    settings(dailyCostUsd=5)
    blind = client.doctor()["others"]["budget"]["cannotMeter"]
    assert "understudy" in blind and "standin" not in blind


@pytest.mark.anyio
async def test_a_large_batch_over_mcp_needs_a_cap(folder, client):
    arguments = {"prompt": "{item}", "workFolder": str(folder), "model": "standin"}
    async with mcp_server() as server:
        refusal = await server.call_tool("run", arguments | {"each": ["1"] * 101})
    assert "needs max_cost or max_tokens" in refusal.content[0].text
    assert client.host.count_jobs() == 0
