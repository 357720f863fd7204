"""Every release opens the stores of all earlier ones. See scripts/make_store_fixture.py."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from aicli_core.engine import queue
from aicli_core.engine.host import engine_of
from aicli_core.testing import answer
from tests.stored_format import stored_fields

STORES = sorted((Path(__file__).parents[1] / "stores").glob("[0-9]*"))

pytestmark = pytest.mark.parametrize("store", STORES, ids=lambda store: store.name)


@pytest.fixture
def result(store, client):
    shutil.copytree(store, client.host.state_dir)
    return lambda name: client.wait([name], verbose=True)[0]


def test_no_stored_field_is_renamed_removed_or_given_another_default(store):
    """Such a change needs a migration in migrations.py, and its fields excepted here."""
    fields = (store / "fields.json").read_text()
    for old, new in {'"Mark.': '"JobMarker.', '"Reading.': '"Checkpoint.'}.items():
        fields = fields.replace(old, new)  # a type's name is not stored
    then, now = json.loads(fields), stored_fields()
    assert {field: now.get(field) for field in then} == then
    structs = {field.partition(".")[0] for field in then}
    added = [field for field in now.keys() - then if field.partition(".")[0] in structs]
    assert [field for field in added if now[field] == "required"] == []


def test_finished_jobs_read_as_they_did(result, client):
    first = result("answer")
    assert (first["status"], answer(first), first["exitCode"]) == ("completed", "Done: 語", 0)
    assert first["usage"] == {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20}
    assert first["agentOutput"]["tools"][0]["output"] == "a.txt"
    assert first["verify"]["output"] == "fine\n"
    assert result("failure")["error"] == {"kind": "auth", "message": "log in"}
    attempts = result("fallback")["attempts"]
    assert [attempt["model"] for attempt in attempts] == ["standin-small", "standin-large"]
    [peeked] = client.peek(["answer"], since="start", include_tool_calls=True)["processes"]
    assert [event["kind"] for event in peeked["events"]] == ["tool_call", "tool_call", "message"]


def test_unfinished_jobs_are_recovered(result):
    running = result("running")
    assert (running["error"]["kind"], answer(running)) == ("lost", "So far")
    assert "never started" in result("queued")["error"]["message"]


def test_its_queue_is_indexed_and_goes_on(store, client):
    """Its own supervisors may be alive, and know nothing of the index."""
    shutil.copytree(store, client.host.state_dir)
    engine = engine_of(client.host)
    running, queued = client.host.unfinished_jobs()
    queue.admit(engine)
    assert client.host.job(queued.pid).status == "queued"
    engine.store.save(replace(running, status="completed", ended=1.0))
    queue.admit(engine)
    assert client.host.job(queued.pid).status == "running"


def test_its_sessions_go_on_and_its_pids_are_not_reused(result, run):
    handed = run("say(quoted)", model="understudy", session_id=result("answer")["session_id"])
    assert "Done: 語" in answer(handed) and "Again" in answer(handed)
    assert handed["pid"] == result("queued")["pid"] + 1
