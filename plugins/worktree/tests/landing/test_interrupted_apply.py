"""An `apply` that is killed or interrupted between two files."""

import os
import subprocess
import sys

import pytest

APPLY = """
import os, sys
from pathlib import Path
from aicli_core.api import Client

pid, how, last = sys.argv[1:]
rename = Path.replace

def rename_then_stop(source, target):
    global last
    rename(source, target)
    if target.name == last:
        last = None
        if how == "kill":
            os._exit(9)
        raise KeyboardInterrupt

Path.replace = rename_then_stop
Client().tool("changes")(int(pid), "apply")
"""


@pytest.fixture
def pid(repo, commit, work):
    """A job that renames the file that the user then edits, and changes kinds of files."""
    (repo / "was-folder").mkdir()
    for name in ("edited", "was-file", "was-folder/inner"):
        (repo / name).write_text(name)
    commit()
    result = work(
        "os.rename('a.txt', 'b.txt'); write('edited', 'new')\n"
        "os.remove('was-file'); os.mkdir('was-file'); write('was-file/deep', 'deep')\n"
        "os.remove('was-folder/inner'); os.rmdir('was-folder'); write('was-folder', 'flat')"
    )
    with (repo / "a.txt").open("a") as file:
        file.write("mine\n")
    return result["pid"]


def stop_apply(pid, how, last):
    done = subprocess.run([sys.executable, "-c", APPLY, str(pid), how, last], capture_output=True)
    assert done.returncode == 9 if how == "kill" else b"KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("last", ["a.txt", "edited", "was-folder"])
def test_a_killed_apply_is_finished_by_the_next(repo, pid, changes, last):
    stop_apply(pid, "kill", last)
    changes(pid, "apply")
    assert sorted(os.listdir(repo)) == [".git", "b.txt", "edited", "was-file", "was-folder"]
    assert (repo / "b.txt").read_text().endswith("line 20\nmine\n")
    written = [(repo / name).read_text() for name in ("edited", "was-file/deep", "was-folder")]
    assert written == ["new", "deep", "flat"]


@pytest.mark.parametrize("last", ["b.txt", "was-folder"])
def test_ctrl_c_changes_nothing(repo, pid, contents, last):
    before = contents(repo)
    stop_apply(pid, "interrupt", last)
    assert contents(repo) == before


def test_a_later_edit_to_other_lines_outlasts_a_killed_apply(repo, work, changes, contents):
    pid, before = work("edit('line 5', 'job'); write('z')")["pid"], contents(repo)
    stop_apply(pid, "kill", "a.txt")
    with (repo / "a.txt").open("ab") as file:
        file.write(b"later\n")
    changes(pid, "discard")
    assert contents(repo) == before | {"a.txt": before["a.txt"] + b"later\n"}


def test_discard_undoes_a_killed_apply_but_no_later_edit(repo, pid, changes, contents):
    before = contents(repo)
    stop_apply(pid, "kill", "deep")
    (repo / "edited").write_bytes(b"later")
    changes(pid, "discard")
    assert contents(repo) == before | {"edited": b"later"}
