"""A plugin's ways to end a job without its agent, or after it."""

import pytest

from aicli_core.testing import ai_cli, answer

PLUGIN = """
from aicli_core.api import *

@hookimpl
def run_options():
    return [Option("loud", bool, Arg(negatable=True)), Option("plan", str, Arg(internal=True))]

@hookimpl
def prepare_job(job):
    options = job.request.options
    return Update(skip_agent="skip" in options.get("plan", ""), result={"given": options})

@hookimpl
def review_attempt(job):
    if "retry" in job.request.options.get("plan", "") and len(job.attempts) == 1:
        return Update(verdict=Retry(prompt="say(session)"))

@hookimpl
def complete_job(job):
    failure = Failure("undelivered", "No.") if job.request.options.get("plan") == "fail" else None
    return Update(result={"delivered": True}, verdict=failure)

@hookimpl
def finish_job(job):
    return Update(result={"seen": job.status})
"""


@pytest.fixture(autouse=True)
def plugin(install):
    install(PLUGIN)


def test_the_last_step_is_only_for_a_job_that_passed_and_may_fail_it(run):
    assert run("pass")["delivered"] and "delivered" not in run("fail()")
    result = run("pass", plan="fail")
    assert (result["error"]["kind"], result["seen"]) == ("undelivered", "failed")


def test_a_skipped_agent_runs_only_for_a_retry_and_then_in_the_jobs_session(run, folder):
    assert run("write('ran')", plan="skip")["status"] == "completed"
    session = run("pass")["session_id"]
    assert answer(run("write('ran')", plan="skip, retry", session_id=session)) == session
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "given"), [((), {}), (("--loud",), {"loud": True}), (("--no-loud",), {"loud": False})]
)
def test_a_flag_may_have_an_opposite(folder, flags, given):
    done = ai_cli("run", "pass", "--model", "standin", "--cwd", folder, "--wait", *flags)
    assert done.json["given"] == given


def test_an_internal_option_is_in_no_interface(client):
    assert "plan" not in [option.name for option in client.run_options]
    assert "No such option" in ai_cli("run", "pass", "--plan", "skip").stderr
