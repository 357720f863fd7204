"""A name or a session leads to the right project, or is refused."""

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer
from aicli_core.testing.mcp_client import mcp_server


@pytest.fixture
def projects(tmp_path, monkeypatch):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "worktree")  # it would need real repositories
    for name in "ab":
        (tmp_path / name / ".git").mkdir(parents=True)
        (tmp_path / name / "src").mkdir()
    return tmp_path / "a", tmp_path / "b"


@pytest.fixture
def namesakes(run, projects):
    """A job named `impl` in each project. The newer is in the second."""
    return [run(f'say("from {at.name}")', name="impl", work_folder=at)["pid"] for at in projects]


def test_a_name_means_the_callers_own_projects_job(run, projects, namesakes):
    inside = projects[0] / "src"
    follower = run("say(quoted)", after=["impl"], work_folder=inside)
    assert "from a" in answer(follower) and "warnings" not in follower
    assert ai_cli("result", "impl", cwd=inside).json["pid"] == namesakes[0]
    assert ai_cli("cleanup", "impl", cwd=inside).json["removedPids"] == namesakes[:1]


def test_from_elsewhere_a_name_that_several_projects_use_is_refused(start, folder, namesakes):
    with pytest.raises(
        Refused, match=f"Several projects .* {namesakes[1]} in .* {namesakes[0]} in"
    ):
        start("pass", after=["impl"])
    assert "Several projects" in ai_cli("logs", "impl", cwd=folder).stderr


def test_following_another_projects_job_by_name_is_never_silent(run, projects):
    run("pass", name="impl", work_folder=projects[1])
    [warning] = run("pass", after=["impl"], work_folder=projects[0])["warnings"]
    assert str(projects[1]) in warning


def test_a_session_goes_on_in_its_own_folder_unless_one_is_given(run, projects):
    own, other = projects
    session = run("pass", work_folder=own)["session_id"]
    (other / "task.md").write_text("say(os.getcwd())")
    follow_up = ("run", "--wait", "--session-id", session, "--prompt-file", "task.md")
    assert answer(ai_cli(*follow_up, cwd=other).json) == str(own)
    assert answer(ai_cli(*follow_up, "--cwd", ".", cwd=other).json) == str(other)
    other.rename(other.with_name("renamed"))
    assert "The session's folder" in ai_cli("run", "--session-id", session, "pass").stderr


@pytest.mark.anyio
async def test_a_server_takes_neither_a_folder_nor_a_name_from_where_it_happens_to_be(
    client, projects, namesakes, monkeypatch
):
    monkeypatch.chdir(projects[0])
    calls = [
        ("run", {"prompt": "pass", "model": "standin", "workFolder": "."}, "is relative"),
        ("list_processes", {"workFolder": "src"}, "is relative"),
        ("get_result", {"pid": "impl"}, "Several projects"),
    ]
    async with mcp_server() as server:
        for tool, arguments, says in calls:
            reply = await server.call_tool(tool, arguments)
            assert reply.is_error and says in reply.content[0].text
    assert len(client.list_processes()) == 2
