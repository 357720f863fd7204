"""No edit is missed because the file has kept its size and, to the second, its time."""

import os

import pytest

from aicli_plugin_worktree.snapshots.repository import UntrustedRepository
from aicli_plugin_worktree.snapshots.store import Snapshots

LONG_AGO = (10**9, 10**9)


def write_long_ago(file, text):
    file.write_text(text)
    os.utime(file, LONG_AGO)


@pytest.mark.parametrize("guard", [None, 0])
def test_each_snapshot_has_the_last_edit(folder, tmp_path, guard):
    (snapshots := Snapshots(tmp_path / "store")).create("sha1")
    snapshots.git.run("config", "core.checkStat", "minimal")  # as when an inode is used again
    view = snapshots.view(folder, tmp_path / "index")
    for text in "123456":
        (folder / "file").write_text(text)
        assert snapshots.git.text("show", f"{view.capture(['file'], guard)}:file") == text


def test_an_index_that_a_job_wrote_keeps_its_time(repo, git, tmp_path):
    write_long_ago(repo / "a.txt", "one")
    git("add", "a.txt")
    os.utime(repo / ".git/index", LONG_AGO)
    write_long_ago(repo / "a.txt", "two")
    guarded = UntrustedRepository(repo, tmp_path / "scratch").git
    assert guarded.text("-c", "core.checkStat=minimal", "diff-files", "--name-only") == "a.txt"


@pytest.mark.parametrize("worktree", [False, True])
def test_a_file_that_is_swapped_for_its_like(repo, git, commit, work, worktree):
    git("config", "core.checkStat", "minimal")
    for name in ("one", "two"):
        write_long_ago(repo / name, name)
    commit()
    result = work("os.replace('two', 'one')", worktree=worktree)
    assert result["changes"]["files"] == ["one", "two"]
