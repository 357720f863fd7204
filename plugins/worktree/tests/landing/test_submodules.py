"""Commits of changes inside a submodule."""

import os
import subprocess

import pytest

from aicli_core.api import Refused
from aicli_core.testing import AI_CLI

posix = pytest.mark.skipif(os.name != "posix", reason="needs sh")
LIB_GIT = ".git/modules/lib"
SCRIPT = "edit('line 5', 'job', 'lib/a.txt'); write('new'); say('Fix the library.')"
each_way = pytest.mark.parametrize("how", [{"commit": True}, {"branch": "topic"}])


@pytest.fixture(autouse=True)
def lib(repo, git, commit, tmp_path):
    """The submodule, on a detached HEAD and with an uncommitted line of the user's."""
    git("clone", repo, library := tmp_path / "library")
    git("-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit()
    git("checkout", "--detach", cwd=repo / "lib")
    for folder in (repo, repo / "lib"):
        for name in ("user.name", "user.email"):
            git("config", name, "me", cwd=folder)
    with (repo / "lib/a.txt").open("ab") as file:
        file.write(b"mine\n")
    return repo / "lib"


@pytest.fixture
def state(repo, lib, git, contents):
    views = (("ls-files", "--stage"), ("show-ref", "--head"))
    return lambda: (
        {name: data for name, data in contents(repo).items() if not name.startswith(".git/")},
        [git(*view, cwd=folder) for view in views for folder in (repo, lib)],
    )


@posix
@each_way
def test_it_gets_a_commit_and_its_pointer_moves(repo, lib, git, work, changes, hook, how):
    pid, tip = work(SCRIPT)["pid"], how.get("branch", "HEAD")
    hook("pre-commit", "git add -u")
    hook("commit-msg", 'grep -q job a.txt && printf "\\nChecked\\n" >>"$1"', LIB_GIT)
    inner, outer = changes(pid, "apply", **how)["commits"]
    assert inner["submodule"] == "lib" and inner["subject"] == outer["subject"] == "Fix the library"
    for name, folder in ((f"{tip}:lib", repo), (tip, lib)):
        assert git("rev-parse", name, cwd=folder).decode().strip() == inner["id"]
    shown = git("show", tip, cwd=lib)
    assert b"+job" in shown and b"Checked" in shown and b"mine" not in shown
    assert git("show", "--format=", "--name-only", tip).split() == [b"lib", b"new"]
    assert git("status", "--porcelain") == b" M lib\n"
    assert git("status", "--porcelain", cwd=lib) == b" M a.txt\n"
    assert git("diff", "--numstat", cwd=lib) == b"1\t0\ta.txt\n"
    assert not changes(pid, "apply", **how).get("commits")
    with pytest.raises(Refused, match="committed"):
        changes(pid, "undo")


@posix
@each_way
def test_a_failure_around_it_takes_its_commit_back(repo, work, changes, hook, state, how):
    pid, before = work(SCRIPT)["pid"], state()
    lock = repo / ".git/refs/heads" / f"{how.get('branch', 'main')}.lock"
    for script in ("exit 1", f"touch {lock}"):  # before the submodule's ref has moved, and after
        hook("pre-commit", script)
        with pytest.raises(Refused, match="Nothing was done"):
            changes(pid, "apply", **how)
        assert state() == before


@posix
def test_a_kill_between_the_two_refs_is_taken_back(lib, git, work, changes, state, install):
    pid, before = work(SCRIPT)["pid"], state()
    source = """
import os
from aicli_core.api import hookimpl
from aicli_plugin_worktree.landing import refs

def move(root, committing, move=refs.move):
    move(root, committing)
    os._exit(9)

if os.environ.get("DIE"):
    refs.move = move

@hookimpl
def register_commands():
    return []
"""
    install(source, "dying")
    command = [*AI_CLI, "apply", str(pid), "--commit"]
    assert subprocess.run(command, env=os.environ | {"DIE": "1"}).returncode == 9
    assert b"job" in git("show", "HEAD:a.txt", cwd=lib)
    changes(pid, "discard")
    assert state() == before


def test_a_queue_commits_in_nested_submodules(repo, lib, git, commit, work, changes, client):
    git("-c", "protocol.file.allow=always", "submodule", "add", repo, "deep", cwd=lib)
    for name in ("user.name", "user.email"):
        git("config", name, "me", cwd=lib / "deep")
    commit(cwd=lib)
    commit()
    pids = [work(f"write('lib/deep/{name}')")["pid"] for name in ("one", "two")]
    queued = changes(action="apply", pids=pids, resolve=True, commit=True)["pids"]
    for step in client.wait(queued, timeout=0):
        commits = step["changes"]["commits"]
        assert [it.get("submodule") for it in commits] == ["lib/deep", "lib", None]
    assert git("ls-files", "one", "two", cwd=lib / "deep").split() == [b"one", b"two"]
    assert not git("status", "--porcelain")


def test_what_cannot_be_committed_is_refused_up_front(lib, git, work, changes, state, client):
    def refused(pid, why):
        before = state(), client.host.count_jobs()
        for resolve in (False, True):
            with pytest.raises(Refused, match=why):
                changes(pid, "apply", commit=True, resolve=resolve)
        assert (state(), client.host.count_jobs()) == before

    refused(work("edit('mine', 'job', 'lib/a.txt')")["pid"], r"uncommitted edits in lib/a\.txt")
    git("restore", "a.txt", cwd=lib)
    refused(work("os.remove('lib/a.txt')")["pid"], "removes or moves the submodule lib")
    pid = work(SCRIPT)["pid"]
    git("commit", "--allow-empty", "-m", "Mine", cwd=lib)
    refused(pid, "the submodule lib is not at the commit")
    git("init", "other")
    refused(work("write('other/new')")["pid"], "other is not a committed")


@posix
def test_a_changed_hook_in_it_needs_force(lib, git, work, changes):
    git("config", "core.hooksPath", "hooks", cwd=lib)
    pid = work("os.mkdir('lib/hooks'); write('lib/hooks/pre-commit')")["pid"]
    with pytest.raises(Refused, match="changed lib/hooks/pre-commit, which a commit would run"):
        changes(pid, "apply", commit=True)


def test_undo_names_what_is_staged_there_too(lib, git, work, changes):
    changes(pid := work(SCRIPT)["pid"], "apply")
    git("add", "new")
    git("add", "a.txt", cwd=lib)
    assert "did to new, lib/a.txt is still staged" in changes(pid, "undo")["warnings"][0]
    assert "job" not in (lib / "a.txt").read_text()


def test_an_update_is_not_committed_as_new_work(repo, lib, git, commit, work, changes, tmp_path):
    (tmp_path / "library/upstream").write_text("theirs")
    commit(cwd=tmp_path / "library")
    newer = git("rev-parse", "HEAD", cwd=tmp_path / "library").decode().strip()
    result = work("git('-C', 'lib', 'pull', '--ff-only', 'origin', 'main')")
    assert f"moved the submodule lib to {newer}" in result["warnings"][-1]
    with pytest.raises(Refused, match="moved the submodule lib"):
        changes(result["pid"], "apply", commit=True)
    changes(result["pid"], "apply")
    git("fetch", cwd=lib)
    git("reset", newer, cwd=lib)
    assert git("status", "--porcelain", cwd=lib) == b" M a.txt\n"
    own = work(
        "write('lib/b'); git('-C', 'lib', 'add', 'b'); git('-C', 'lib', 'commit', '-m', 'B')"
    )
    assert "warnings" not in own
