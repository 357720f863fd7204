import time

import pytest
from msgspec.structs import replace

from aicli_core.api import Target, Usage
from aicli_plugin_usage import spend

DAY = 86400
ONE_RUN = {"runs": 1, "inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20}


@pytest.fixture
def job(client, run):
    """A finished job that the ledger has forgotten."""
    job = client.find(run("pass")["pid"])
    client.host.save(spend.KEY, None)
    return job


def test_spend_adds_up_by_model_and_survives_cleanup(client, run):
    run("pass", model="standin-small")
    for _ in range(2):
        run("emit('Usage', output_tokens=5, cost_usd=0.1); fail()", model="standin-ultra")
    run("pass", model="understudy")
    assert client.cleanup_processes()["removed"] == 4
    report = client.tool("query_usage")(agents=["standin"])["spend"]
    assert report["last30Days"] == report["last7Days"]
    assert report["last7Days"] == [
        {
            "agent": "standin",
            "model": "standin-large",
            "runs": 2,
            "outputTokens": 10,
            "costUsd": 0.2,
        },
        {"agent": "standin", "model": "standin-small", **ONE_RUN},
    ]


def test_spend_adds_up_by_project(client, run, folder, tmp_path):
    (other := tmp_path / "other").mkdir()
    for place in (folder, folder, other):
        run("pass", work_folder=place)
    rows = client.tool("query_usage")(agents=["standin"])["spendByProject"]["last7Days"]
    runs = {row["project"]: (row["runs"], row["inputTokens"]) for row in rows}
    assert runs == {str(folder.resolve()): (2, 200), str(other.resolve()): (1, 100)}


def test_each_attempt_counts_for_its_own_agent(client, job):
    second = replace(job.attempts[0], target=Target("other", "m"), usage=Usage())
    spend.record(client.host, replace(job, attempts=(*job.attempts, second)), job.ended)
    assert spend.report(client.host, job.ended)["last7Days"] == [
        {"agent": "other", "model": "m", "runs": 1},
        {"agent": "standin", "model": None, **ONE_RUN},
    ]


def test_a_job_that_a_successor_finishes_again_counts_once(client, job, monkeypatch):
    host = client.host
    spend.record(host, job, job.ended)
    # Its supervisor died here, so the job is not yet stored as ended.
    monkeypatch.setattr(host, "job", lambda pid: replace(job, ended=None, status="running"))
    spend.record(host, replace(job, pid=job.pid + 1), job.ended)
    spend.record(host, job, job.ended)
    assert spend.report(host, job.ended)["last7Days"][0]["runs"] == 2


def test_periods_and_bounded_storage(client, job):
    noon = time.mktime((2030, 1, 1, 12, 0, 0, 0, 0, -1))
    for day in range(100):
        now = noon + day * DAY
        attempts = (replace(job.attempts[0], ended=now),)
        spend.record(client.host, replace(job, pid=day, attempts=attempts), now)
    report = spend.report(client.host, now)
    assert {period: rows[0]["runs"] for period, rows in report.items()} == spend.PERIODS
    ledger = client.host.load(spend.KEY)
    assert (len(ledger["totals"]), ledger["counted"]) == (30, [99])
    assert spend.report(client.host, now + DAY)["today"] == []
