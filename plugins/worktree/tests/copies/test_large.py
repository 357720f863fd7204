"""A large repository's copy is made from git's own index, or from a finished copy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

STATE = "git status -s --ignored; git diff-files --name-only; git fsck; ls -ld many/1 many; ls -A"
MESS = (
    "echo x > many/2; rm many/3; chmod 700 many many/1; mkdir -p empty many/.git node_modules; "
    "echo > node_modules/x; echo > new; git config user.name Other"
)


@pytest.fixture
def large(repo, commit, put):
    for number in range(1000):
        put(repo / "many" / (f"{number}" if number < 9 else f"{number:0100}"), f"{number}\n")
    put(repo / ".gitignore", "node_modules\n")
    commit()
    return repo


@pytest.mark.parametrize("action", ["apply", "discard"])
def test_a_finished_copy_is_reused_without_a_trace(
    way, large, git, output, changes, client, action
):
    first = output(MESS)
    kept = Path(first["workdir"], f"many/{9:0100}").stat()
    changes(first["pid"], action)
    git("checkout", ".")
    git("clean", "-f")
    (large / "many").chmod(0o755)
    (large / "many/1").chmod(0o644)
    (large / "many/4").write_text("mine\n")
    second = output(f"{STATE} many | head -12; cat many/[2-4]; ! git config user.name")
    now = Path(second["workdir"], f"many/{9:0100}").stat()
    assert (now.st_ino, now.st_mtime_ns) == (kept.st_ino, kept.st_mtime_ns)
    lines = second["output"].splitlines()
    assert lines[:2] + lines[-3:] == [" M many/4", "many/4", "2", "3", "mine"]
    assert [line[:10] for line in lines[2:4]] == ["drwxr-xr-x", "-rw-r--r--"]
    assert sorted(os.listdir(second["workdir"])) == [".git", ".gitignore", "a.txt", "many"]
    assert ".git" not in lines and second["changes"]["files"] == []
    assert "+x" in changes(first["pid"])["diff"]
    assert client.cleanup_processes()["removed"] == 2
    assert not list(client.host.state_dir.glob("worktrees/*/"))


@pytest.mark.parametrize("reason", ["edited", "in use"])
def test_a_copy_that_is_still_wanted_is_not_reused(large, output, changes, reason):
    first = output("echo > new")
    changes(first["pid"], "apply")
    place = Path(first["workdir"], "many") if reason == "in use" else large
    if reason == "edited":
        Path(first["workdir"], "many/1").write_text("by hand\n")
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], cwd=place, stdin=-1):
        assert output("cat many/1")["output"] == "1\n"
    assert Path(first["workdir"], "new").exists()


def test_files_that_git_stores_differently_keep_their_bytes(repo, git, commit, put, output):
    git("config", "filter.turn.clean", "tr a-z n-za-m")
    put(repo / ".gitattributes", "*.txt text\n*.secret filter=turn\n")
    for name, text in (("crlf.txt", "one\r\n"), ("a.secret", "plain\n"), ("assumed", "old\n")):
        os.utime(put(repo / name, text), (1, 1))
    commit()
    git("update-index", "--assume-unchanged", "assumed")
    put(repo / "assumed", "new\n")
    copy = Path(output("true")["workdir"])
    names = ("crlf.txt", "a.secret", "assumed")
    assert [(copy / name).read_bytes() for name in names] == [b"one\r\n", b"plain\n", b"new\n"]


def test_the_index_of_a_copy_is_right_and_fresh(repo, git, commit, put, output):
    for name in ("deleted", "to-folder", "both"):
        put(repo / name, name)
    commit()
    for name in ("deleted", "to-folder"):
        (repo / name).unlink()
    for name in ("to-folder/in", "staged/new", "both"):
        put(repo / name, "first")
    git("add", "staged", "both")
    put(repo / "both", "second")
    script = "git diff-files --name-status; git ls-files --stage; git fsck --no-dangling"
    git("status")
    assert output(script)["output"] == subprocess.check_output(
        script, shell=True, cwd=repo, text=True
    )
