"""`undo`, of an apply and of a job that worked in place."""

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer


def replace_in(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


@pytest.fixture(params=["in place", "applied"])
def landed(request, repo, work, changes):
    def landed(script):
        pid = work(script, worktree=request.param == "applied")["pid"]
        changes(pid, "apply")
        return pid

    return landed


def test_later_edits_stay_even_after_a_rename(repo, landed, changes):
    pid = landed("edit('line 5\\n', 'job\\n')")
    replace_in(repo / "a.txt", "line 15\n", "mine\n")
    (repo / "a.txt").rename(file := repo / "b.txt")
    assert changes(pid, "undo")["undone"]["files"] == ["b.txt"]
    assert "line 5\n" in file.read_text() and "mine\n" in file.read_text()
    with pytest.raises(Refused, match="nothing of it to undo"):
        changes(pid, "undo")
    changes(pid, "apply")
    assert "job\n" in file.read_text() and "mine\n" in file.read_text()


def test_a_conflict_undoes_nothing(repo, landed, changes, contents):
    pid = landed("edit('line 5\\n', 'job\\n'); write('0-new')")
    replace_in(repo / "a.txt", "job\n", "mine\n")
    before = contents(repo)
    with pytest.raises(Refused, match=r"Nothing was undone.* a\.txt"):
        changes(pid, "undo")
    assert contents(repo) == before


def test_committed_work_is_left_to_git(repo, git, landed, changes):
    replace_in(repo / "a.txt", "line 15\n", "mine\n")
    git("add", "a.txt")
    pid = landed("edit('line 5\\n', 'job\\n'); write('new')")
    git("commit", "-m", "Only mine")
    changes(pid, "undo")
    changes(pid, "apply")
    git("commit", "-am", "Some of the job's")
    with pytest.raises(Refused, match=r"a\.txt has been committed"):
        changes(pid, "undo")
    assert (repo / "new").exists()


def test_it_waits_for_a_job_that_writes_there(repo, landed, start, run, changes, client):
    pid = landed("write('new')")
    writer = start("say('started'); until('stop')")
    while not client.get_result(writer).get("agentOutput"):
        pass
    with pytest.raises(Refused, match=f"Job {writer} is writing"):
        changes(pid, "undo")
    client.kill_process(writer)
    assert answer(run(f"say(str(ai_cli('undo', {pid}).returncode))", access="workspace")) == "1"
    assert (repo / "new").exists()
    undoer = run(f"ai_cli('undo', {pid}, check=True)")
    assert undoer["changes"]["files"] == [] and not (repo / "new").exists()


def test_only_what_the_apply_did_is_taken_back(repo, work, changes):
    pid = work("write('same', 'x'); write('own')")["pid"]
    (repo / "same").write_text("x")
    changes(pid, "apply")
    changes(pid, "undo")
    assert (repo / "same").exists() and not (repo / "own").exists()


def test_jobs_that_were_taken_along_are_unapplied_again(repo, work, changes, client):
    first = work("write('one')")["pid"]
    second = work("write('two')", after=[first])["pid"]
    changes(second, "apply")
    changes(second, "undo")
    assert client.cleanup_processes([first, second])["removed"] == 0
    changes(first, "apply")
    assert (repo / "one").exists() and not (repo / "two").exists()


def test_it_says_if_the_index_still_has_the_work(repo, git, landed, changes):
    replace_in(repo / "a.txt", "line 15\n", "mine\n")
    git("add", "a.txt")
    pid = landed("edit('line 5\\n', 'job\\n'); write('new')")
    assert "warnings" not in changes(pid, "undo")
    changes(pid, "apply")
    git("add", "a.txt")
    [warning] = changes(pid, "undo")["warnings"]
    assert "did to a.txt is still staged" in warning and b"+job" in git("diff", "--cached")
