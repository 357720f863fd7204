"""The `git` tool reads history, and does nothing else."""

import os
import subprocess
import sys

import pytest

from aicli_core.api import Secrets
from aicli_plugin_direct_api.tools import Toolbox
from aicli_plugin_direct_api.tools.seen import SeenFiles
from aicli_plugin_direct_api.tools.workspace import Workspace

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="only a sandbox has this tool")


def bare_git(folder, *arguments, **options):
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.test")
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, capture_output=True, text=True, **options
    )
    return done.stdout


@pytest.fixture
def git(folder, key):
    """In a repository with two commits of `f`, and an edit of it."""
    bare_git(folder, "init", "-b", "main")
    for text in ("first", "second"):
        (folder / "f").write_text(f"{text}\n{key}\n")
        bare_git(folder, "add", "f")
        bare_git(folder, "commit", "-m", f"The {text} commit")
    bare_git(folder, "tag", "v1")
    (folder / "f").write_text(f"edited\n{key}\n")
    root = folder.resolve()
    seen = SeenFiles(root, {}, since=0)
    workspace = Workspace(root, "read-only", Secrets([key]), root / "lock", seen, sandboxed=True)
    return lambda command: Toolbox(workspace).run("git", {"command": command})


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("git log -1 --oneline", "The second commit"),
        ("git --no-pager log -n 5 --format='%an: %s' -- f", "Ada: The first commit"),
        ("log -Sfirst -p --reverse", "+first"),
        ("git log -L1,1:f", "+second"),
        ("git show HEAD~1:f", "first\n[redacted]"),
        ("git diff", "-second\n+edited"),
        ("git diff -U0 --stat HEAD~1..HEAD -- f", "1 insertion"),
        ("git status -sb", " M f"),
        ("git blame -L 2,2 f", "Ada"),
        ("git shortlog -sn", "2\tAda"),
        ("git describe --tags", "v1"),
        ("git rev-parse --abbrev-ref HEAD", "main"),
        ("git rev-list --count HEAD", "2"),
        ("git cat-file -p HEAD", "The second commit"),
        ("git ls-tree -r --name-only HEAD", "f"),
        ("git for-each-ref", "refs/tags/v1"),
    ],
)
def test_it_reads(git, command, shown):
    result = git(command)
    assert result.status == "success" and shown in result.text


@pytest.mark.parametrize(
    "command",
    [
        "git commit -am more",
        "git checkout f",
        "git fetch",
        "git -c 'alias.log=!touch made' log",
        "git -C .. status",
        "git grep -O'touch made' edited",
        "git log --help",
        "git diff --ext-diff",
        "git diff --output=made",
        "git log -S -- --outp=made",
        "git log -pO../outside",
        "git diff --no-index f ../outside",
        "git diff f ../outside",
        "git diff f link",
        "git blame --contents ../outside f",
        "git blame -S ../outside f",
        "git cat-file --filters HEAD:f",
        "touch made",
    ],
)
def test_it_refuses_the_rest(git, folder, command):
    (folder.parent / "outside").write_text("private")
    (folder / "link").symlink_to("../outside")
    result = git(command)
    assert result.denied and "private" not in result.text
    assert sorted(os.listdir(folder)) == [".git", "f", "link"]
    assert (folder / "f").read_text().startswith("edited")


def test_it_has_no_shell(git, folder):
    git("git log; touch made")
    git("git log $(touch made) > made")
    assert not (folder / "made").exists()


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        ("diff.external", "diff"),
        ("diff.x.command", "diff"),
        ("diff.x.textconv", "show"),
        ("diff.x.textconv", "blame f"),
        ("filter.a=b.clean", "diff"),
        ("filter.a=b.process", "status"),
        ("core.fsmonitor", "status"),
        ("gpg.program", "log -1 --format=%G? signed"),
    ],
)
def test_it_runs_no_program_that_the_config_names(git, folder, tmp_path, setting, command):
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\n")
    program.chmod(0o700)
    (folder / ".gitattributes").write_text("f diff=x filter=a=b\n")
    head, message = bare_git(folder, "cat-file", "-p", "HEAD").split("\n\n")
    signature = "gpgsig -----BEGIN PGP SIGNATURE-----\n x\n -----END PGP SIGNATURE-----"
    commit = f"{head}\n{signature}\n\n{message}"
    signed = bare_git(folder, "hash-object", "-w", "-t", "commit", "--stdin", input=commit)
    bare_git(folder, "branch", "signed", signed.strip())
    bare_git(folder, "config", setting, str(program))
    bare_git(folder, "config", "filter.a=b.required", str(setting.startswith("filter")))

    assert git(command).status == "success"
    assert not (tmp_path / "ran").exists()

    bare_git(folder, *command.split())
    assert (tmp_path / "ran").exists()


def test_a_partial_clone_fetches_nothing(git, folder, tmp_path):
    (source := tmp_path / "source").mkdir()
    (folder / ".git").rename(source / ".git")
    (folder / "f").unlink()
    bare_git(source, "config", "uploadpack.allowFilter", "true")
    bare_git(folder, "clone", "--filter=blob:none", "--no-checkout", source.as_uri(), ".")
    assert git("git show HEAD~1:f").status == "failed"
    assert bare_git(folder, "show", "HEAD~1:f").startswith("first")
