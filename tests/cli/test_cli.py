"""The command line, piped."""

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


@pytest.mark.parametrize("command", [["ps"], ["result", "5000001"]])
def test_reading_jobs_loads_no_plugin_and_nothing_heavy(run, command):
    run("pass")
    argv = [sys.executable, "-X", "importtime", "-m", "aicli_core", *command]
    report = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip().split(".")[0] for line in report.splitlines()}
    assert "sqlite3" in imported
    assert not imported & {"mcp", "pluggy", "rich", "anyio", "psutil", "aicli_plugin_claude"}
