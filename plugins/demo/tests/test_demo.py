"""`ai-cli demo`, as a new user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest

from aicli_core.testing import AI_CLI, ai_cli


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    for name in ("TMPDIR", "TEMP"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def test_three_jobs_become_commits_whatever_the_users_settings(
    scratch, home, configure, monkeypatch
):
    configure(maxAccess="read-only")
    (home / ".gitconfig").write_text("[commit]\ngpgsign = true\n")
    monkeypatch.setenv("AI_CLI_PROVIDERS_PATH", str(home / "mine.json"))
    monkeypatch.setenv("GIT_DIR", str(home / "my.git"))

    done = ai_cli("demo", "--keep")

    assert (done.returncode, done.stderr) == (0, "")
    assert "scripted" in done.stdout and "\x1b" not in done.stdout
    assert done.stdout.count("verify failed") == done.stdout.count("I will keep both") == 1
    assert re.findall(r"(\d) passed", done.stdout) == ["1", "2", "3"]
    lines = done.stdout.splitlines()
    assert all(len(line) <= 80 for line in lines if str(scratch) not in line)
    assert lines[-1].startswith("  ai-cli run ")
    assert not any((home / name).exists() for name in ("my.git", "state/jobs"))

    monkeypatch.delenv("GIT_DIR")
    [shop] = scratch.glob("*/shop/shop.py")
    committed = subprocess.check_output(["git", "show", "HEAD:shop.py"], cwd=shop.parent, text=True)
    assert all(fix in committed for fix in ("percent_off / 100", ">= 50", ":.2f", "Hello"))
    assert shop.read_text() == committed.replace("Hello", "Welcome to the shop")


def test_it_runs_with_no_sandbox_too_and_leaves_nothing_behind(scratch, monkeypatch):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", "sandbox")
    done = ai_cli("demo", "--json")
    assert done.returncode == 0 and "No sandbox works here" in done.stderr
    assert [result["verify"]["runs"] for result in done.json["results"]] == [1, 1, 2]
    assert ["agentOutput" in step for step in done.json["merges"]] == [False, True, False]
    assert [commit["passed"] for commit in done.json["commits"]] == [1, 2, 3]
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("plugin", ["checks", "direct-api", "worktree"])
def test_a_missing_plugin_is_named(scratch, monkeypatch, plugin):
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", plugin)
    done = ai_cli("demo")
    assert done.returncode == 1 and f"needs the {plugin} plugin" in done.stderr
    assert list(scratch.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX script")
def test_without_a_working_git_it_says_so_and_leaves_nothing_behind(scratch, home, monkeypatch):
    (home / "git").write_text("#!/bin/sh\nexit 1\n")
    (home / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(home), prepend=os.pathsep)
    done = ai_cli("demo", "--json")
    assert done.returncode == 0 and "commits need git" in done.stderr
    assert done.json["tests"] == {"total": 3, "passed": 3}
    assert [result["status"] for result in done.json["results"]] == ["completed"] * 3
    assert list(scratch.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize(("moment", "jobs"), [(b"edits shop.py", 3), (b"keep both", 6)])
def test_ctrl_c_stops_the_jobs(scratch, moment, jobs):
    def heed_ctrl_c():  # a shell makes its background commands ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    argv = [*AI_CLI, "demo", "--keep"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c) as demo:
        next(line for line in demo.stdout if moment in line)
        demo.send_signal(signal.SIGINT)
        demo.communicate()
    [state] = scratch.glob("*/state")
    rows = ai_cli("ps", env=os.environ | {"AI_CLI_STATE_DIR": str(state)}).json
    assert len(rows) == jobs
    assert {row.get("errorKind") for row in rows} - {None} == {"killed"}
    assert not {row["status"] for row in rows} & {"queued", "running"}
