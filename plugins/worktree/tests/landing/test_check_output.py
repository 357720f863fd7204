"""What `setup` and `verify` write is not the job's work, in place or in a copy."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs sh")
both_ways = pytest.mark.parametrize("worktree", [False, True])


@both_ways
def test_untracked_output_stays_out_and_a_formatters_edits_stay_in(
    repo, git, work, changes, client, worktree
):
    for name in ("user.name", "user.email"):
        git("config", name, "me")
    for name in ("old-report", "stale"):
        (repo / name).write_text("mine")
    result = work(
        "write('new', 'agent'); write('config', 'agent'); write('coverage.xml', 'first run')",
        setup="mkdir out; echo x > out/built; echo x > config",
        verify="rm stale; for f in report old-report coverage.xml a.txt new config; "
        "do echo checked >> $f; done",
        worktree=worktree,
    )
    assert result["changes"]["files"] == ["a.txt", "config", "new"]
    [warning] = result["warnings"]
    assert warning.endswith("changes: coverage.xml, old-report, out/built, report, stale.")
    changes(result["pid"], "apply", commit=True)
    assert git("ls-tree", "--name-only", "HEAD").split() == [b"a.txt", b"config", b"new"]
    assert git("show", "HEAD:new") == b"agentchecked\n"
    assert (repo / "report").exists() != worktree and (repo / "stale").exists() == worktree
    assert client.cleanup_processes()["removed"] == 1


@both_ways
def test_a_repair_is_the_agents_and_the_report_is_not(repo, commit, work, worktree):
    (repo / "prose.py").write_text("write('fixed'); write('log', 'own'); write('config')")
    commit()
    verify = "echo run >> log; test -e fixed && echo tidy >> config"
    result = work("write('new')", setup="echo x > config", verify=verify, worktree=worktree)
    assert result["changes"]["files"] == ["config", "fixed", "new"]


def test_output_stays_out_of_commits_and_follow_ups_until_it_is_edited(repo, git, work, changes):
    for name in ("user.name", "user.email"):
        git("config", name, "me")
    script = "write('one'); git('add', '-A'); git('commit', '-m', 'All')"
    first = work(script, setup="echo x > built", verify="echo x > report")
    second = work("write('two')", session_id=first["session_id"], verify="echo tidy >> one")
    assert second["changes"]["files"] == ["one", "two"]
    Path(second["workdir"], "report").write_text("by hand")
    changes(second["pid"], "apply", commit=True)
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "one", "report", "two"]
    assert b"built" not in git("log", "--name-only") and git("show", "HEAD:one") == b"tidy\n"
