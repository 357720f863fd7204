"""The views and actions that plugins offer for a job."""

import pytest

from aicli_core.api import Page, Refused, StyledLine


@pytest.fixture
def offer(install):
    def offer(*controls):
        hook = f"def job_controls():\n    return [{', '.join(controls)}]\n"
        install(f"from aicli_core.api import *\n@hookimpl\n{hook}")

    return offer


def control(client, name):
    return next(each for each in client.job_controls() if each.name == name)


def test_a_view_gets_the_client_and_the_job(offer, client, run):
    offer("JobView('said', 's', lambda c, job: Page('t', [StyledLine(c.host.answer(job), 'red')]))")
    job = client.find(run("say('hi')")["pid"])
    assert control(client, "said").function(client, job) == Page("t", [StyledLine("hi", "red")])


@pytest.mark.parametrize(
    ("controls", "reason"),
    [
        (["JobView('a', 'q', print)"], "'q', which ai-cli itself already has"),
        (["JobView('a', 'z', print)", "JobAction('b', 'z', print, '?')"], "'z', which plugin"),
        (["JobView('a', 'tab', print)"], "one letter"),
        (["JobView('a', 'z', None)"], "JobView.function"),
        (["JobAction('a', 'z', print, 'Drop {it}?')"], "{job} and {folder}"),
    ],
)
def test_a_bad_or_clashing_control_disables_its_plugin(offer, client, controls, reason):
    offer(*controls)
    [row] = [row for row in client.plugins() if row["name"] == "extra"]
    assert row["status"] == "error" and reason in row["error"]
    assert "a" not in [each.name for each in client.job_controls()]


@pytest.mark.parametrize(
    "declared",
    [
        "JobView('a', 'z', lambda client, job: Page('t', [StyledLine('x', 'sparkly')]))",
        "JobView('a', 'z', lambda client, job: 1 / 0)",
        "JobAction('a', 'z', lambda client, job: 'done', 'Sure?')",
    ],
)
def test_a_function_that_fails_or_answers_wrongly_names_its_plugin(offer, client, run, declared):
    offer(declared)
    job = client.find(run("pass")["pid"])
    with pytest.raises(Refused, match="Plugin extra failed"):
        control(client, "a").function(client, job)
