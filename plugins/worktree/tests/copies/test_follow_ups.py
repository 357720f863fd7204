"""Jobs that build on a worktree job, through its session or `after`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer
from aicli_plugin_worktree import release_job

WHERE = "say(os.getcwd())"
FILES = "say(' '.join(sorted(os.listdir())[1:]))"


@pytest.mark.usefixtures("way")
def test_a_follow_up_goes_on_in_the_same_worktree(repo, work, changes, client):
    first = work(f"write('one', '1'); git('add', '.'); git('commit', '-m', 'One'); {WHERE}")
    second = work(
        f"assert 'One' in git('log'); write('two', '2'); {WHERE}", session_id=first["session_id"]
    )
    assert answer(second) == answer(first)
    assert second["changes"]["files"] == ["one", "two"]
    assert "two" not in changes(first["pid"])["diff"]
    assert not (repo / "two").exists()
    changes(second["pid"], "apply")
    assert client.cleanup_processes()["kept"] == []
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "one", "two"]


def test_applying_the_parent_leaves_the_follow_up_only_its_own_changes(repo, work, changes, client):
    first = work("write('new', 'first\\n')")
    second = work("write('new', 'second\\n')", session_id=first["session_id"])
    changes(first["pid"], "apply")
    assert client.cleanup_processes()["removedPids"] == [first["pid"]]
    assert "-first\n+second\n" in changes(second["pid"])["diff"]
    changes(second["pid"], "apply")
    assert (repo / "new").read_text() == "second\n"


def test_parallel_follow_ups_never_share_a_tree(repo, work, start, client, changes, tmp_path):
    first = work("write('one')")
    script = "write('{0}'); write({1!r} + '{0}'); until({1!r} + 'x'); until({1!r} + 'y')"
    branch = {"session_id": first["session_id"], "fork": True}
    pids = [start(script.format(name, str(tmp_path / "at-")), **branch) for name in "xy"]
    results = [*client.wait(pids), work("write('z')", **branch)]
    assert [result["changes"]["files"] for result in results] == [["one", name] for name in "xyz"]
    for result in results:
        changes(result["pid"], "apply")
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "one", "x", "y", "z"]


@pytest.mark.usefixtures("way")
def test_after_apply_discard_or_cleanup_a_follow_up_starts_afresh(repo, work, changes, client):
    first = work(f"write('applied'); {WHERE}")
    session = {"session_id": first["session_id"]}
    changes(first["pid"], "apply")
    (repo / "mine").touch()
    second = work(f"write('discarded'); assert os.path.exists('mine'); {WHERE}", **session)
    assert second["changes"]["files"] == ["discarded"]
    changes(second["pid"], "discard")
    third = work(FILES, **session)
    assert answer(third) == "a.txt applied mine"
    assert client.cleanup_processes()["removed"] == 3
    fourth = work(f"write('last'); {WHERE}", **session)
    assert fourth["changes"]["files"] == ["last"]
    assert answer(first) == answer(second) == answer(fourth)


def test_a_worktree_is_not_filled_anew_while_a_process_uses_it(repo, work, changes):
    first = work("write('applied')")
    changes(first["pid"], "apply")
    server = [sys.executable, "-c", "open(0).read(); open('late', 'w').close()"]
    with subprocess.Popen(server, cwd=first["workdir"], stdin=subprocess.PIPE):
        second = work("write('own')", session_id=first["session_id"])
    assert changes(second["pid"], "apply")["changes"]["files"] == ["own"]


def test_a_follow_up_can_leave_the_worktree(repo, work):
    first = work("write('one')")
    second = work(WHERE, session_id=first["session_id"], worktree=False)
    assert answer(second) == str(repo)
    assert "lacks its session's unapplied changes" in second["warnings"][0]


def test_after_one_job_gets_a_private_copy_of_its_result(repo, start, work, changes, client):
    first = start(f"write('one'); {WHERE}", worktree=True)
    second = work(
        f"assert git('status', '-s') == '?? one\\n'; write('two'); {WHERE}", after=[first]
    )
    tree = answer(client.get_result(first))
    assert answer(second) not in (tree, str(repo))
    assert "two" not in os.listdir(tree)
    changes(second["pid"], "apply")
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "one", "two"]


def test_a_review_is_cleaned_up_with_what_it_reviewed(repo, work, changes, client):
    for action in ("discard", "apply"):
        first = work("write('one')")["pid"]
        work("pass", after=[first], access="read-only")
        changes(first, action)
        assert client.cleanup_processes()["removed"] == 2


def test_a_second_review_sees_the_second_version(repo, work):
    first = work("write('one')")
    review = work(FILES, after=[first["pid"]])
    second = work("write('two')", session_id=first["session_id"], after=[review["pid"]])
    again = work(FILES, session_id=review["session_id"], after=[second["pid"]])
    assert (answer(review), answer(again)) == ("a.txt one", "a.txt one two")


def test_after_several_jobs_their_bounded_diffs_are_in_the_prompt(repo, start, work):
    small = start("write('small', 'tiny change\\n')", worktree=True)
    large = start("write('large', 'much more\\n' * 100_000)", worktree=True)
    result = work("say(quoted)", after=[small, large], access="read-only")
    assert "+tiny change" in answer(result)
    assert "+much more" in answer(result)
    assert len(answer(result)) < 20_000
    assert result["changes"]["files"] == []
    assert work("pass", after=[small, start("pass", worktree=True)])["changes"]["files"] == []


def test_the_snapshot_is_taken_on_leaving_the_queue(repo, start, client):
    writer = start("until('go'); write('late')")
    pid = start(FILES, worktree=True, after=[writer])
    (repo / "go").touch()
    assert answer(client.wait([pid])[0]) == "a.txt go late"


@pytest.mark.parametrize(("action", "files"), [("apply", "mine one"), ("discard", "mine")])
def test_a_reviews_follow_up_starts_afresh_once_the_work_is_dealt_with(
    repo, work, changes, action, files
):
    first = work("write('one')")["pid"]
    review = work("pass", after=[first])
    changes(first, action)
    (repo / "mine").touch()
    assert answer(work(FILES, session_id=review["session_id"])) == f"a.txt {files}"


def test_git_works_in_a_follow_up_after_the_history_was_rewritten(repo, git, work, changes):
    first = work("write('one'); git('add', '.'); git('commit', '-m', 'One')")
    git("commit", "--amend", "-m", "Rewritten")
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "--prune=now")
    second = work("write('two'); say(git('log', '--format=%s'))", session_id=first["session_id"])
    assert answer(second) == "Rewritten\n"
    changes(second["pid"], "apply")
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "one", "two"]


@pytest.mark.parametrize("link", ["session_id", "after"])
def test_a_job_queued_during_cleanup_starts_afresh(repo, work, changes, client, link):
    first = work("write('one')")
    changes(first["pid"], "apply")
    host = client.host  # as when `cleanup` has freed the worktree, and then finds the job needed
    assert not release_job(host.job(first["pid"]), host)
    second = work(FILES, **{link: [first["pid"]] if link == "after" else first[link]})
    assert answer(second) == "a.txt one"


def test_a_writer_after_several_jobs_is_told_that_it_is_not_isolated(repo, work):
    pids = [work(f"write({name!r})")["pid"] for name in "xy"]
    assert "runs in the folder itself" in work("pass", after=pids)["warnings"][0]


def test_verify_and_changes_cover_every_attempt_of_a_follow_up(repo, work):
    first = work("write('one')", verify="exit 0")
    script = "if not os.path.exists('two'): write('two'); fail('rate_limit')\nwrite('three')"
    session = {"session_id": first["session_id"]}
    second = work(script, fallback=["understudy"], verify="git status -s", **session)
    assert second["changes"]["files"] == ["one", "three", "two"]
    assert second["verify"]["output"].split() == ["??", "one", "??", "three", "??", "two"]
    assert "verify" not in work("pass", session_id=second["session_id"])


def test_a_reviewer_of_one_job_is_shown_its_files_and_diff(repo, work):
    pid = work("write('small', 'tiny change\\n')")["pid"]
    shown = answer(work("say(quoted)", after=[pid], access="read-only"))
    assert "Files: small\n" in shown and "+tiny change" in shown


def test_a_long_diff_is_given_as_a_file_that_is_no_change(repo, work, changes, client):
    pid = work("write('large', 'much more\\n' * 10_000)")["pid"]
    review = work("say(git('status', '-s') + quoted)", after=[pid])
    assert answer(review).startswith("?? large\nContext")
    file = Path(re.search("Read all of it in (.*)", answer(review))[1])
    assert file.read_text() == changes(pid)["diff"]
    assert (review["changes"]["files"], review.get("warnings")) == (["large"], None)
    changes(pid, "apply")
    assert client.cleanup_processes()["removed"] == 2


@pytest.mark.parametrize("link", ["session_id", "after"])
def test_a_discarded_jobs_changes_do_not_come_back(repo, work, changes, link):
    first = work("write('rejected'); edit('line 1\\n', 'rejected\\n')")
    follows = {link: [first["pid"]] if link == "after" else first[link]}
    second = work("write('good'); edit('line 20', 'good')", **follows)
    changes(first["pid"], "discard")
    assert "was discarded" in changes(second["pid"], "apply")["warnings"][0]
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "good"]
    assert (repo / "a.txt").read_text().splitlines()[::19] == ["line 1", "good"]


def test_a_followers_git_commands_do_not_undo_what_was_applied_since(repo, work, changes):
    first = work("write('one', '1'); edit('line 1\\n', 'first\\n')")["pid"]
    second = work(
        "git('clean', '-f'); git('reset', '--hard'); edit('line 20', 'last')", after=[first]
    )
    changes(first, "apply")
    assert changes(second["pid"], "apply")["warnings"][0].endswith(": a.txt, one.")
    assert (repo / "a.txt").read_text().splitlines()[::19] == ["first", "last"]
    assert (repo / "one").exists()


def test_an_edit_by_hand_after_a_follower_started_is_not_lost(repo, work, changes, client):
    first = work(f"write('one'); {WHERE}")
    second = work("write('two')", after=[first["pid"]])["pid"]
    Path(answer(first), "by-hand").touch()
    changes(second, "apply")
    assert client.cleanup_processes()["removedPids"] == [second]
    changes(first["pid"], "apply")
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "by-hand", "one", "two"]


@pytest.mark.parametrize("link", ["session_id", "after"])
@pytest.mark.parametrize("where", ["renamed", "another repository", "outside git"])
def test_no_job_starts_elsewhere_without_the_work_that_it_builds_on(
    repo, git, work, changes, tmp_path, link, where
):
    first = work("write('one')")
    follows = {link: [first["pid"]] if link == "after" else first[link]}
    other = tmp_path / "other"
    if where == "renamed":
        repo.rename(other)
    else:
        other.mkdir()
    if where == "another repository":
        git("init", cwd=other)
    with pytest.raises(Refused, match=f"job {first['pid']}"):
        work("pass", work_folder=other, **follows)
    warnings = work("pass", work_folder=other, worktree=False, **follows)["warnings"]
    assert "not in this job's files" in warnings[0]


def test_a_job_that_asks_for_a_worktree_may_follow_one_in_another_repository(
    repo, git, work, tmp_path
):
    pid = work("write('api', 'new field\\n')")["pid"]
    git("init", other := tmp_path / "other")
    result = work("say(quoted)", work_folder=other, after=[pid], worktree=True)
    assert "+new field" in answer(result)
    assert "not in this job's files" in result["warnings"][0]
