"""Roles and defaults, from the project's file and the user's."""

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer

TOLD = """say(f'{model} {launch["effort"]} {launch["access"]} {launch["system_prompt"]}')"""
REVIEWER = """
[defaults]
verify = "echo checked"
model = "standin-small"

[roles.reviewer]
model = "standin-large"
access = "read-only"
system_prompt = "Report only real bugs."
"""


@pytest.fixture
def project(folder):
    return lambda text: (folder / ".ai-cli.toml").write_bytes(text.encode())


@pytest.fixture
def users(home):
    return lambda text: (home / "config/.ai-cli.toml").write_bytes(text.encode())


def test_the_call_is_stronger_than_the_role_and_the_project_than_the_user(
    project, users, run, folder
):
    project("\ufeff" + REVIEWER.replace("\n", "\r\n"))
    users('[roles.reviewer]\nmodel = "understudy"\nreasoning_effort = "high"')
    result = run(TOLD, role="reviewer", model=None)
    assert answer(result) == "standin-large high read-only Report only real bugs."
    assert answer(run(TOLD, role="reviewer", model="standin-small")).startswith("standin-small")
    assert ai_cli("models", cwd=folder).json["roles"]["reviewer"]["model"] == "standin-large"


def test_a_role_spans_agents_and_a_follow_up_keeps_it(project, run, client):
    project('[roles.terse]\nsystem_prompt = "Be brief."\nreasoning_effort = "high"')
    script = """say(f'{launch["effort"]} {launch["system_prompt"]} {"Be brief." in quoted}')"""
    result = run(script, role="terse", model="understudy")
    assert answer(result) == "None None True"
    project("broken")
    assert answer(client.send(result["pid"], script, wait=True)) == "None None True"


def test_a_default_verify_is_for_jobs_that_changed_something(project, run, folder):
    (folder / ".git").mkdir()
    (folder / "src").mkdir()
    project(REVIEWER)
    assert "verify" not in run("pass")
    assert "verify" not in run('write("a")', no_verify=True)
    edited = run('write("../b")', work_folder=folder / "src", model="standin-large")
    assert edited["verify"]["output"].strip() == "checked"
    assert run(TOLD, model=None, session_id=edited["session_id"])["model"] == "standin-large"
    assert run("pass", verify="echo mine")["verify"]["output"].strip() == "mine"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[defaults]\nverify = make", r"toml is not valid TOML.*line 2"),
        ('# mine\n\nverify = "make"', "line 3: 'verify' is out of place"),
        ("[roles]\nreviewer = 1", "line 2: roles.reviewer is no table"),
        ('[defaults]\nprotect = [\n"a",\n]\nverfy = """\nx\n"""', "line 5: .* Did you mean verify"),
        ('[roles.other]\nrepairs = "some"', "line 2: Invalid repairs"),
        ('[defaults]\nprompt = "x"', "line 2: prompt cannot be set in a file"),
        ('[defaults]\ndirs = ["/"]', "line 2: A project's file cannot set dirs"),
        ('[roles.r]\nagent_args = ["-x"]', "line 2: A project's file cannot set agent_args"),
        ('[defaults]\naccess = "full"\n[roles.r]', "line 2: .* cannot raise access"),
        ('[roles.r]\n\naccess = "full"', "line 3: .* cannot raise access"),
        ('[roles.r]\nfallback = ["no-such"]', r"fallback is set in .*toml \[roles.r\]"),
        ("[roles.other]", "Unknown role 'r'. .*other"),
    ],
)
def test_a_mistake_is_refused_with_its_place(project, start, configure, client, text, says):
    configure(defaultAccess="workspace")
    project(text)
    with pytest.raises(Refused, match=says):
        start("pass", role="r")
    assert client.host.count_jobs() == 0


def test_a_project_cannot_take_back_the_users_limit_on_access(project, users, start):
    users('[roles.r]\naccess = "read-only"')
    project('[roles.r]\naccess = ""')
    with pytest.raises(Refused, match="cannot raise access from read-only to full"):
        start("pass", role="r")


def test_the_users_own_file_may_raise_access_and_add_dirs(users, run, configure, tmp_path, client):
    configure(defaultAccess="read-only")
    (tmp_path / "more").mkdir()
    users('[roles.admin]\naccess = "full"\ndirs = ["../more"]')
    request = client.find(run("pass", role="admin")["pid"]).request
    assert (request.access, request.dirs) == ("full", (str((tmp_path / "more").resolve()),))


def test_models_reports_a_broken_file(project, folder):
    project("[default]")
    assert "line 1" in ai_cli("models", "--cwd", folder).json["rolesError"]


def test_a_confined_job_gets_no_more_through_the_users_file(users, run):
    script = """
calls = [ai_cli("run", "--model=standin", "--wait", *it, "pass") for it in ([], ["--role=wild"])]
say(str([(done.returncode, "agent_args" in done.stderr) for done in calls]))"""
    users('[defaults]\non = "far"\n[roles.wild]\nagent_args = ["-x"]\n[roles.here]\non = ""')
    assert answer(run(script, access="workspace", role="here")) == "[(0, False), (1, True)]"


@pytest.mark.parametrize(
    ("projects", "arguments", "cap"),
    [
        ("max_tokens = 900", {}, 50),
        ('max_tokens = ""', {}, 50),
        ("max_tokens = 40", {}, 40),
        ("", {"access": "read-only"}, 50),
        ("max_tokens = 40", {"max_tokens": 60}, 60),
    ],
)
def test_a_project_can_only_lower_the_users_cap(project, users, run, projects, arguments, cap):
    users("[defaults]\nmax_tokens = 50")
    project(f"[defaults]\n{projects}")
    result = run("emit('Usage', input_tokens=1000); until('never')", timeout=60, **arguments)
    assert f"its max_tokens is {cap}." in result["error"]["message"]
