"""Jobs that would write in one checkout at the same time."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aicli_core.testing import ai_cli, answer

EDIT = "write('a.txt', open('a.txt').read().replace({!r}, {!r}))\n".format


@pytest.fixture
def occupy(repo, start, client):
    """Start a job in place, which runs `first`, and `then` once `release` is called."""
    (repo / ".git/info/exclude").write_text("*.flag\n")

    def occupy(first="pass", then="pass", **arguments):
        pid = start(f"{first}\nwrite('up.flag'); until('go.flag')\n{then}", **arguments)
        deadline = time.monotonic() + 60
        while not (repo / "up.flag").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)

        def release():
            (repo / "go.flag").touch()
            return client.wait([pid], timeout=0)[0]

        return release

    return occupy


@pytest.fixture
def ran_in_place(client, repo):
    return lambda pid: Path(client.host.job(pid).workdir) == repo


def test_of_jobs_that_start_at_once_one_is_in_place_and_none_loses_anything(
    repo, start, client, configure, ran_in_place
):
    configure(maxConcurrent=4)
    script = "old = open('a.txt').read(); say('read'); until('go')\n"
    script += "os.remove('go'); write('a.txt', old.replace('line {0}\\n', 'job {0}\\n'))"
    with ThreadPoolExecutor() as pool:
        pids = list(pool.map(lambda n: start(script.format(n), access="workspace"), (1, 6, 11, 16)))
    while not all(client.get_result(pid).get("agentOutput") for pid in pids):
        time.sleep(0.05)
    assert sum(map(ran_in_place, pids)) == 1
    for pid in sorted(pids, key=ran_in_place):  # the one in place saves its stale text last
        Path(client.host.job(pid).workdir, "go").touch()
        [result] = client.wait([pid], timeout=0)
        assert result["status"] == "completed"
        assert result["changes"] == {
            "files": ["a.txt"],
            "insertions": 1,
            "deletions": 1,
            "state": "applied",
        }
    assert "which was put back, in: a.txt" in result["warnings"][0]
    assert (repo / "a.txt").read_text().splitlines()[::5] == [f"job {n}" for n in (1, 6, 11, 16)]


def test_a_conflict_fails_the_later_job_and_keeps_its_changes(repo, occupy, start, client, changes):
    release = occupy(then=EDIT("line 5\n", "first\n"))
    script = EDIT("line 5\n", "second\n") + "write('new'); say('done'); until('go')"
    pid = start(script, access="workspace")
    while not client.get_result(pid).get("agentOutput"):
        time.sleep(0.05)
    release()
    Path(client.host.job(pid).workdir, "go").touch()
    [result] = client.wait([pid], timeout=0)
    assert result["error"]["kind"] == "conflict" and "in a.txt" in result["error"]["message"]
    assert not (repo / "new").exists() and "+second" in changes(pid)["diff"]
    assert client.cleanup_processes([pid])["removed"] == 0


def test_ignored_files_stay_in_the_copy_and_fail_nothing(repo, occupy, run, client, changes):
    occupy()
    result = run("write('new'); write('debug.flag', 'work')", access="workspace")
    assert result["status"] == "completed" and (repo / "new").exists()
    assert "its debug.flag stayed there" in result["warnings"][0]
    assert client.cleanup_processes([result["pid"]])["removed"] == 0
    assert Path(result["workdir"], "debug.flag").read_text() == "work"
    changes(result["pid"], "discard")
    assert client.cleanup_processes([result["pid"]])["removed"] == 1 and (repo / "new").exists()


def test_a_failed_job_is_not_applied(repo, occupy, run):
    occupy()
    failed = run("write('new'); fail()", access="workspace")
    assert "not in the folder" in failed["warnings"][-1] and not (repo / "new").exists()


def test_who_shares_the_folder(repo, occupy, run, client, ran_in_place):
    release = occupy()
    flags = ("--model", "standin", "--cwd", repo, "--wait", "--access", "workspace")
    sharing = [
        run("pass"),
        run("pass", access="read-only"),
        ai_cli("run", "pass", *flags, "--no-worktree").json,
    ]
    assert all(ran_in_place(it["pid"]) and "warnings" not in it for it in sharing)
    assert not ran_in_place(ai_cli("run", "pass", *flags).json["pid"])
    release()
    child = run(f"say(ai_cli('run', 'pass', *{tuple(map(str, flags))}).stdout)", access="workspace")
    assert "completed" in answer(child)
    assert all(ran_in_place(pid) for pid in (child["pid"], child["pid"] + 1))


def test_a_folder_that_git_ignores_is_never_copied(repo, occupy, run):
    occupy()
    (repo / "scratch.flag").mkdir()
    run("write('x')", access="workspace", work_folder=repo / "scratch.flag")
    assert os.listdir(repo / "scratch.flag") == ["x"]


def test_what_follows_such_a_job_lands_too(repo, occupy, run, client, changes, ran_in_place):
    release = occupy()
    first = run("write('first')", access="workspace")
    assert release()["changes"]["files"] == []
    assert ran_in_place(run("write('after')", after=[first["pid"]])["pid"])
    second = run("write('second')", session_id=first["session_id"])
    assert second["changes"]["files"] == ["second"]
    client.cleanup_processes([first["pid"], second["pid"]])
    assert ran_in_place(run("write('third')", session_id=first["session_id"])["pid"])
    assert {"first", "after", "second", "third"} <= set(os.listdir(repo))
