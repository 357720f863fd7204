"""The command line, piped."""

import os
import subprocess
import sys

import pytest

from aicli_core.testing import ai_cli, answer

RUN = ("run", "--model", "standin")


def test_run_takes_the_node_tools_flags(folder):
    flags = [
        f"--workFolder={folder}",
        "--reasoning_effort",
        "low",
        "--prompt",
        'say(launch["effort"])',
    ]
    started = ai_cli(*RUN, *flags)
    assert (started.returncode, started.json["status"]) == (0, "started")
    assert answer(ai_cli("wait", started.json["pid"]).json[0]) == "low"


def test_run_reads_stdin_defaults_to_this_folder_and_prints_answers_whole(folder):
    done = ai_cli(*RUN, "--wait", "-", input='write("here"); say("é" * 100_000)', cwd=folder)
    assert answer(done.json) == "é" * 100_000
    assert (folder / "here").exists()


def test_exit_codes(start):
    start("fail()", name="bad")
    start("time.sleep(600)", name="slow")
    assert ai_cli("wait", "bad").returncode == 1
    assert ai_cli("result", "bad").returncode == 0
    assert ai_cli("wait", "5000099").returncode == 1
    assert ai_cli("wait", "slow", "--timeout", "0.1").returncode == 3
    assert ai_cli("peek", "slow", "--follow").returncode == 2
    assert ai_cli("kill", "slow").json["status"] == "terminated"


def test_an_error_is_one_line_unless_debugging(monkeypatch):
    refused = ai_cli("result", "5000099")
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
    monkeypatch.setenv("MCP_CLAUDE_DEBUG", "true")
    assert "Traceback" in ai_cli("result", "5000099").stderr


@pytest.mark.parametrize("arguments", [(), ("help",), ("-h",)])
def test_help_lists_the_commands(arguments):
    done = ai_cli(*arguments)
    assert done.returncode == 0 and "cleanup" in done.stdout


# Each would add a millisecond or many to every call. Only Linux can do without psutil.
HEAVY = {"mcp", "rich", "anyio", "asyncio", "dataclasses", "hashlib", "logging", "tempfile"}
HEAVY |= {"psutil", "shutil"} if sys.platform == "linux" else set()


def reporting_imports(*arguments):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    argv = [sys.executable, *arguments]
    return subprocess.run(argv, env=env, input="", capture_output=True, text=True, check=True)


def added_packages(report):
    """Those beyond what our libraries import, which differs between Pythons."""
    libraries = reporting_imports("-c", "import click, msgspec, pathlib, pluggy, subprocess")
    ours, theirs = (
        {line.split("|")[-1].strip().split(".")[0] for line in text.splitlines()}
        for text in (report, libraries.stderr)
    )
    assert "sqlite3" in ours - theirs
    return ours - theirs


@pytest.mark.parametrize("command", [["ps"], ["result", "5000001"]])
def test_reading_jobs_loads_no_plugin_and_nothing_heavy(run, command):
    run("pass")
    report = reporting_imports("-m", "aicli_core", *command).stderr
    assert not added_packages(report) & HEAVY
    assert "pluggy" not in report and "aicli_plugin" not in report


def test_a_plain_job_loads_nothing_heavy(home, folder):
    (home / "state").mkdir()
    for _ in range(2):  # the first finds the plugins, and leaves their list there
        done = reporting_imports("-m", "aicli_core", *RUN, f"--cwd={folder}", "--wait", "pass")
    supervisors = (home / "state/jobs/5000002/supervisor.log").read_text("utf-8")
    assert not added_packages(done.stderr) & HEAVY
    assert not added_packages(supervisors) & HEAVY and " click\n" not in supervisors


def test_a_quick_exit_still_runs_a_plugins_exit_handlers(install, folder):
    install("import atexit, sys; atexit.register(print, 'goodbye', end='', file=sys.stderr)")
    done = ai_cli(*RUN, "--wait", "fail()", cwd=folder)
    assert (done.returncode, done.json["status"], done.stderr) == (1, "failed", "goodbye")
