"""`apply` of several jobs, with `force`, `commit` and `branch`."""

import os
import subprocess
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import AI_CLI, ai_cli
from aicli_core.testing.mcp_client import call, mcp_server

posix = pytest.mark.skipif(os.name != "posix", reason="needs sh")
COMMIT = "git('add', '-A'); git('commit', '--no-verify', '-m', {!r})\n".format


@pytest.fixture(autouse=True)
def identity(repo, git):
    git("config", "user.name", "The User")
    git("config", "user.email", "user@localhost")


@pytest.fixture
def state(repo, git, contents):
    """All that the user can see of the folder: files, index, refs."""
    return lambda: (
        {name: data for name, data in contents(repo).items() if not name.startswith(".git/")},
        git("ls-files", "--stage", "-v"),
        git("for-each-ref"),
    )


def replace_in(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def subjects(git, *revisions):
    return git("log", "--format=%s", *revisions).decode().splitlines()


def test_jobs_are_applied_in_order_up_to_the_first_conflict(repo, work):
    scripts = ("edit('line 5', 'one')", "edit('line 5', 'two')", "write('three')")
    one, two, three = (work(script)["pid"] for script in scripts)
    refused = ai_cli("apply", one, two, three).stderr
    assert f"Job {one} went through" in refused and f"Not tried: job {three}" in refused
    assert "one" in (repo / "a.txt").read_text() and not (repo / "three").exists()
    assert [reply["pid"] for reply in ai_cli("apply", three, one).json] == [three, one]


def test_a_failed_verify_needs_force_which_takes_nothing_else(repo, run, work, changes):
    (repo / "mine").write_text("untracked")
    good = work("write('good')")["pid"]
    script = "subprocess.run(['git', 'clean', '-fq']); write('bad')"
    bad = run(script, worktree=True, verify="exit 1", repairs=0)["pid"]
    with pytest.raises(Refused, match=f"job {bad} failed verify"):
        changes(action="apply", pids=[good, bad])
    assert not (repo / "good").exists()
    changes(bad, "apply", force=True)
    assert (repo / "bad").exists() and (repo / "mine").exists()


@pytest.mark.parametrize("verify", [None, "exit 0"])
def test_failed_work_needs_force_until_a_follow_up_passes(repo, run, work, changes, verify):
    bad = run("write('bad')", worktree=True, verify="exit 1", repairs=0)
    work("write('more')", session_id=bad["session_id"], verify=verify)
    last = work("pass", session_id=bad["session_id"])["pid"]
    if not verify:
        with pytest.raises(Refused, match=f"no verify, and the work of job {bad['pid']} failed"):
            changes(last, "apply")
        assert not (repo / "bad").exists()
    changes(last, "apply", force=not verify)
    assert (repo / "bad").exists() and (repo / "more").exists()


def test_a_follow_up_is_not_held_to_failed_work_that_was_discarded(repo, run, work, changes):
    bad = run("write('bad')", worktree=True, verify="exit 1", repairs=0)
    last = work("write('good')", session_id=bad["session_id"])["pid"]
    changes(bad["pid"], "discard")
    assert changes(last, "apply")["changes"]["files"] == ["good"]


@posix
@pytest.mark.parametrize("verify", [None, "exit 0"])
def test_failed_work_that_git_removed_does_not_ride_on_a_pass(
    repo, git, run, client, changes, verify
):
    checks = {"protect": ["a.txt"], "verify": verify, "repairs": 0}
    bad = run("write('a.txt', 'bent'); write('good')", worktree=True, **checks)["pid"]
    fixed = client.send(bad, "subprocess.run(['git', 'checkout', 'a.txt'])", wait=600)
    assert fixed["status"] == "completed" and "will refuse" in fixed["warnings"][-1]
    with pytest.raises(Refused, match="txt, so what was checked is not what would be applied"):
        changes(fixed["pid"], "apply", commit=True)
    changes(fixed["pid"], "apply", commit=True, force=True)
    assert git("show", "--format=", "--name-only") == b"good\n"


def test_a_follow_up_that_restores_protected_files_needs_no_force(repo, run, client, changes):
    bad = run("write('test'); write('good')", worktree=True, protect=["test"], repairs=0)["pid"]
    fixed = client.send(bad, "os.remove('test')", wait=600)["pid"]
    assert changes(fixed, "apply")["changes"]["files"] == ["good"]


def test_protect_does_not_vouch_for_a_failed_command(repo, run, work, changes):
    bad = run("write('bad')", worktree=True, verify="exit 1", repairs=0)
    last = work("pass", session_id=bad["session_id"], protect=["a.txt"])["pid"]
    with pytest.raises(Refused, match="failed verify"):
        changes(last, "apply")


@pytest.mark.parametrize("check", [{"protect": ["a.txt"]}, {"verify": "exit 0"}])
def test_a_job_that_ended_before_its_checks_needs_force(repo, run, changes, check):
    result = run("write('a.txt', 'bent'); fail()", worktree=True, **check)
    assert ("Protected files changed: a.txt." in result.get("warnings", ())) == ("protect" in check)
    with pytest.raises(Refused, match="ended before it"):
        changes(result["pid"], "apply", commit=True)


def test_a_follow_up_is_not_committed_without_its_first_job(repo, git, work, client, changes):
    first = work("write('one', '1')", worktree=False)["pid"]
    second = client.send(first, "write('two', '2')", wait=600)["pid"]
    with pytest.raises(Refused, match=f"together, as `{first} {second}`"):
        changes(second, "apply", commit=True)
    assert f"`ai-cli undo {first}`" in changes(second, "undo")["warnings"][0]
    changes(action="apply", pids=[first, second], commit=True)
    assert len(subjects(git)) == 3 and not git("status", "--porcelain")
    third = client.send(first, "write('three', '3')", wait=600)["pid"]
    assert changes(third, "apply", commit=True)["commits"]


def test_committing_again_does_nothing_after_later_commits(repo, git, work, changes, commit):
    changes(pid := work("edit('line 5', 'job')")["pid"], "apply", commit=True)
    replace_in(repo / "a.txt", "job", "later")
    commit()
    assert changes(pid, "apply", commit=True)["commits"] == []
    assert changes(action="apply", pids=[pid], commit=True, resolve=True)["pids"] == []
    assert len(subjects(git)) == 3


def test_a_job_that_broke_off_a_repair_needs_force(repo, run, changes):
    (repo / "prose.py").write_text("fail()")
    result = run("write('bad')", worktree=True, verify="exit 1")
    assert result["error"]["kind"] != "verify"
    with pytest.raises(Refused, match="failed verify"):
        changes(result["pid"], "apply")


@pytest.mark.parametrize("worktree", [False, True])
def test_what_the_user_threw_away_is_not_committed(repo, git, work, changes, worktree):
    pid = work("edit('line 5', 'job'); write('new')", worktree=worktree)["pid"]
    changes(pid, "apply")
    git("restore", "a.txt")
    with pytest.raises(Refused, match=r"did to a\.txt, which the folder no longer has"):
        changes(pid, "apply", commit=True)
    assert subjects(git) == ["First"]
    assert "`undo` and then `apply`" in changes(pid, "apply")["message"]
    changes(pid, "undo")
    changes(pid, "apply")
    replace_in(repo / "a.txt", "job", "mine")
    changes(pid, "apply", commit=True)
    assert b"job" in git("show", "HEAD:a.txt") and "mine" in (repo / "a.txt").read_text()


@posix
def test_an_edit_made_while_a_failing_hook_ran_stays(repo, work, changes, hook):
    (file := repo / "a.txt").chmod(0o600)
    pid, before = work("edit('line 5', 'job'); write('new')")["pid"], file.read_text()
    hook("pre-commit", "echo meanwhile >> a.txt; exit 1")
    with pytest.raises(Refused, match=r"it exited with code 1\.$"):
        changes(pid, "apply", commit=True)
    assert file.read_text() == before + "meanwhile\n" and file.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(repo)) == [".git", "a.txt"]


@posix
def test_such_an_edit_to_the_jobs_own_lines_can_be_found(work, changes, hook, state):
    pid = work("edit('line 20', 'job'); write('new')")["pid"]
    hook("pre-commit", "echo meanwhile | tee -a a.txt >> new; exit 1")
    before = state()
    with pytest.raises(Refused, match="The edited files are in ") as refusal:
        changes(pid, "apply", commit=True)
    saved = Path(str(refusal.value).rpartition(" are in ")[2].removesuffix("."))
    assert all((saved / name).read_text().endswith("meanwhile\n") for name in ("a.txt", "new"))
    assert state() == before


def test_work_on_a_branch_is_not_said_to_be_in_the_folder(repo, work, changes):
    pid = work("write('new')")["pid"]
    changes(pid, "apply", branch="topic")
    for how in ({}, {"commit": True}, {"resolve": True}):
        with pytest.raises(Refused, match="`git merge topic`"):
            changes(pid, "apply", **how)
    assert "Nothing was changed" in changes(pid, "apply", branch="topic")["message"]


def test_another_branch_needs_force(repo, git, work, changes):
    pid = work("write('new')")["pid"]
    git("switch", "-c", "other")
    with pytest.raises(Refused, match="began on main, and you are on other"):
        changes(pid, "apply")
    changes(pid, "apply", force=True)
    assert (repo / "new").exists()


def test_commits_keep_the_agents_messages_and_none_of_the_users_edits(busy, git, work, changes):
    views = (("status", "--porcelain"), ("diff", "-U0"), ("diff", "--cached", "-U0"))

    def mine():
        lines = (line for view in views for line in git(*view).splitlines())
        return [line for line in lines if not line.startswith((b"index", b"@@"))]

    before, start = mine(), git("rev-parse", "HEAD").decode().strip()
    pid = work(
        "edit('both 8', 'first', 'both'); edit('skipped 8', 'first', 'skipped')\n"
        + COMMIT("One\n\nWhy.")
        + "write('new', 'second'); edit('both 16', 'second', 'both')\n"
        + COMMIT("Two")
        + "os.remove('a.txt'); say('Done.\\n\\n**Removed** the `a.txt` file. It was unused.')"
    )["pid"]
    reply = changes(pid, "apply", commit=True)
    assert [it["subject"] for it in reply["commits"]] == ["One", "Two", "Removed the a.txt file"]
    log = git("log", "-p", "--format=%an %cn%n%B", f"{start}..").decode()
    assert log.count("Test Test") == 3 and "Why." in log and "It was unused" in log
    assert "mine" not in log and "my work" not in log
    assert git("show", "--format=", "--name-only", "HEAD~").split() == [b"both", b"new"]
    assert mine() == before
    git("fsck", "--strict")
    assert changes(pid, "apply", commit=True)["commits"] == []
    with pytest.raises(Refused, match="has been committed"):
        changes(pid, "undo")


@pytest.mark.parametrize("file", ["a.txt", "untracked"])
def test_it_refuses_where_the_users_edits_cannot_stay_out(repo, work, changes, state, file):
    replace_in(repo / "a.txt", "line 5\n", "mine\n")
    (repo / "untracked").write_text("mine\n")
    pid = work(f"edit('mine', 'job', {file!r}); write('other')")["pid"]
    before = state()
    with pytest.raises(Refused, match=f"uncommitted edits in {file}\\."):
        changes(pid, "apply", commit=True)
    assert state() == before


@pytest.mark.anyio
async def test_work_done_in_place_can_be_committed_over_mcp(repo, git, work):
    scripts = (f"write({name!r}); say('Added the file {name}.')" for name in ("one", "two"))
    pids = [work(script, worktree=False)["pid"] for script in scripts]
    async with mcp_server() as server:
        await call(server, "changes", pids=pids, action="apply", commit=True)
    assert subjects(git) == ["Added the file two", "Added the file one", "First"]
    assert git("log", "-1", "--format=%an") == b"The User\n" and not git("status", "--porcelain")


def test_the_message_is_about_the_task_and_not_its_repair(repo, git, commit, work, changes):
    (repo / "prose.py").write_text("write('fixed'); say('Repaired the check.')")
    commit()
    pid = work("write('new'); say('Added the feature.')", verify="git hash-object fixed")["pid"]
    assert changes(pid, "apply", commit=True)["commits"][0]["subject"] == "Added the feature"


def test_the_message_leaves_out_what_was_said_along_the_way(repo, git, work, changes):
    closing = "say('Added the '); say('feature.', continues=True)"
    pid = work(f"say('I will look around first.'); tool('ls'); write('new'); {closing}")["pid"]
    changes(pid, "apply", commit=True)
    assert git("log", "-1", "--format=%B").strip() == b"Added the feature"


def test_the_first_commit_of_a_repository(tmp_path, git, work, changes):
    git("init", new := tmp_path / "new")
    for name in ("user.name", "user.email"):
        git("config", name, "me", cwd=new)
    changes(work("write('x')", work_folder=new, name="Start")["pid"], "apply", commit=True)
    assert git("log", "--format=%s", "--name-only", cwd=new).split() == [b"Start", b"x"]


@posix
def test_line_endings_and_filters_apply_as_in_git(repo, git, commit, work, changes):
    git("config", "core.autocrlf", "true")
    git("config", "filter.rot.clean", "sh rot.sh")
    (repo / "rot.sh").write_text("tr a-z n-za-m\n")
    (repo / ".gitattributes").write_text("*.rot filter=rot\n")
    (repo / "crlf").write_bytes(b"one\r\n")
    commit()
    pid = work("edit('one', 'two', 'crlf'); write('x.rot', 'abc')")["pid"]
    changes(pid, "apply", commit=True)
    assert git("show", "HEAD:crlf", "HEAD:x.rot") == b"two\nnop"
    assert not git("status", "--porcelain")


@posix
@pytest.mark.parametrize("how", [{"commit": True}, {"branch": "topic"}])
def test_hooks_run_on_the_jobs_files_and_may_change_them(
    repo, git, work, changes, hook, tmp_path, how
):
    pid = work("write('new', 'lower'); say('Add a new file')")["pid"]
    (repo / ".git/info/exclude").write_text("tool\n")
    (repo / "tool").write_text("x=$(tr a-z A-Z <$1); echo $x >$1; git add $1")
    hook("pre-commit", "sh tool $(git diff --cached --name-only)")
    hook("commit-msg", 'printf "\\nTicket: 1\\n" >>"$1"')
    hook("post-commit", f"git log -1 --format=%s >{tmp_path}/seen")
    changes(pid, "apply", **how)
    tip = how.get("branch", "main")
    assert git("show", f"{tip}:new") == b"LOWER\n" and b"Ticket" in git("log", "-1", tip)
    assert (tmp_path / "seen").read_text() == "Add a new file\n"
    assert not git("status", "--porcelain")


@posix
@pytest.mark.parametrize("how", [{"commit": True}, {"branch": "topic"}])
def test_a_hook_that_fails_leaves_all_as_it_was(repo, work, changes, hook, state, how):
    pid = work("edit('line 5', 'job')\n" + COMMIT("Good") + "write('bad')\n" + COMMIT("Bad"))["pid"]
    hook("pre-commit", "git diff --cached --quiet -- bad || { echo >>bad; echo not so; exit 1; }")
    before = state()
    with pytest.raises(Refused, match="pre-commit hook failed: not so"):
        changes(pid, "apply", **how)
    assert state() == before
    hook("pre-commit", "true")
    assert len(changes(pid, "apply", **how)["commits"]) == 2


@posix
def test_a_hook_cannot_slip_the_users_edits_in(repo, work, changes, hook, state):
    pid = work("edit('line 5', 'job')")["pid"]
    replace_in(repo / "a.txt", "line 15", "mine")
    hook("pre-commit", "git add a.txt")
    before = state()
    with pytest.raises(Refused, match=r"staged your own edits in a\.txt\. Commit or stash"):
        changes(pid, "apply", commit=True)
    assert state() == before


@posix
@pytest.mark.parametrize("changed", ["hooks/pre-commit", "scripts/check", "lefthook.yml"])
def test_a_changed_hook_needs_force(repo, git, commit, work, changes, tmp_path, changed):
    for name, text in (("hooks/pre-commit", 'sh "$PWD/scripts/check"'), ("scripts/check", "true")):
        (repo / name).parent.mkdir()
        (repo / name).write_text(f"#!/bin/sh\n{text}\n")
        (repo / name).chmod(0o755)
    commit()
    git("config", "core.hooksPath", "hooks")
    pid = work(f"open({changed!r}, 'a').write('touch {tmp_path}/ran\\n')")["pid"]
    with pytest.raises(Refused, match=f"changed {changed}, which a commit would run"):
        changes(pid, "apply", commit=True)
    assert not (tmp_path / "ran").exists()
    assert changes(pid, "apply", commit=True, force=True)["commits"]


@posix
def test_a_kill_during_a_hook_is_taken_back_by_the_next_job(repo, work, hook, state, changes):
    pid = work("edit('line 5', 'job'); write('new')")["pid"]
    hook("pre-commit", "kill -9 $APPLY")
    before = state()
    command = ["sh", "-c", 'APPLY=$$ exec "$@"', "sh", *AI_CLI, "apply", str(pid), "--commit"]
    assert subprocess.run(command).returncode == -9 and (repo / "new").exists()
    assert work("pass", worktree=False)["changes"]["files"] == []
    assert state() == before


def test_a_branch_gets_the_jobs_and_the_checkout_nothing(busy, git, work, changes, state):
    pids = [work(f"edit('line {n}\\n', 'job\\n'); say('Change line {n}')")["pid"] for n in (3, 9)]
    clash = work("edit('line 3\\n', 'other\\n')")["pid"]
    before = state()
    assert ai_cli("apply", *pids, "--branch", "topic").json[1]["branch"] == "topic"
    assert subjects(git, "main..topic") == ["Change line 9", "Change line 3"]
    assert git("diff", "--name-only", "main", "topic") == b"a.txt\n"
    with pytest.raises(Refused, match="conflicts with the branch topic"):
        changes(clash, "apply", branch="topic")
    with pytest.raises(Refused, match="committed to the branch topic"):
        changes(pids[0], "undo")
    for name, why in (("main", "is checked out"), ("-x", "not a valid"), ("a..b", "not a valid")):
        with pytest.raises(Refused, match=why):
            changes(clash, "apply", branch=name)
    assert "branch is empty" in ai_cli("apply", clash, "--branch", "").stderr
    assert state()[:2] == before[:2]


def test_a_follow_up_goes_on_from_the_branch(repo, git, work, changes):
    first = work("write('new', 'one')")
    changes(first["pid"], "apply", branch="topic")
    second = work("edit('one', 'two', 'new')", session_id=first["session_id"])["pid"]
    changes(second, "apply", branch="topic")
    assert git("show", "topic~:new", "topic:new") == b"onetwo" and not (repo / "new").exists()


@posix
def test_a_lock_on_the_index_delays_only_the_index(repo, git, work, changes, hook):
    pid = work("write('new')")["pid"]
    hook("pre-commit", "touch .git/index.lock")
    with pytest.raises(Refused, match="was made, but your index does not show it"):
        changes(pid, "apply", commit=True)
    (repo / ".git/index.lock").unlink()
    changes(pid, "apply", commit=True)
    assert len(subjects(git)) == 2 and not git("status", "--porcelain")


def test_no_commit_is_made_in_the_middle_of_a_merge(repo, git, work, changes):
    pid = work("write('new')")["pid"]
    (repo / ".git/MERGE_HEAD").write_bytes(git("rev-parse", "HEAD"))
    with pytest.raises(Refused, match="in the middle"):
        changes(pid, "apply", commit=True)
    assert not (repo / "new").exists()
