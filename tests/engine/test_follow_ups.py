"""A new job like one that has ended."""

import pytest

from aicli_core.api import Refused
from aicli_core.engine.follow_ups import follow_up
from aicli_core.engine.host import engine_of
from aicli_core.testing import answer


@pytest.fixture
def follow(client):
    def follow(pid, script):
        job = follow_up(engine_of(client.host), client.find(pid), script, None)
        return client.wait([job.pid])[0]

    return follow


def test_it_has_the_session_name_model_and_checks(run, follow, client, folder):
    same = {"name": "impl", "model": "standin-large", "system_prompt": "Be brief."}
    first = run("pass", verify="echo checked", **same)
    second = follow(first["pid"], "say(f'{model} {launch[\"system_prompt\"]} {os.getcwd()}')")
    assert answer(second) == f"standin-large Be brief. {folder}"
    assert (second["session_id"], second["name"]) == (first["session_id"], "impl")
    assert second["verify"]["output"].strip() == "checked"
    third = client.find(follow(second["pid"], "pass")["pid"])
    assert [job.pid for job in client.host.previous_jobs(third)] == [second["pid"], first["pid"]]


def test_after_a_job_that_never_started_it_is_told_that_jobs_task(run, follow):
    first = run("# rename the module", setup="test -e ready || ! touch ready")
    assert first["error"]["kind"] == "setup"
    assert "rename the module" in answer(follow(first["pid"], "say(quoted)"))


def test_it_gets_no_access_that_the_config_now_forbids(run, follow, configure):
    first = run("pass")
    configure(maxAccess="read-only")
    with pytest.raises(Refused, match="maxAccess"):
        follow(first["pid"], "pass")
