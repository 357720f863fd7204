"""What people and agents read of a command's output. `outputs/` has that of real tools."""

import subprocess
from pathlib import Path

import pytest

from aicli_core.testing import AI_CLI, ai_cli
from aicli_plugin_checks.output import EXCERPT_CHARS, excerpt, explain

CAUSES = {
    "pytest": "FAILED test_calc.py::test_add - assert -1 == 3",
    "pytest-collect": "E ModuleNotFoundError: No module named 'nothere'",
    "unittest": "FAIL: test_add (test_u.T.test_add)",
    "python": "ModuleNotFoundError: No module named 'nothere'",
    "npm-test": "not ok 2 - adds",
    "npm-spec": "✖ adds",
    "npm-missing": 'npm error Missing script: "nope"',
    "npm-ci": "npm error The `npm ci` command can only install with",
    "cargo-test": "test adds ... FAILED",
    "cargo-build": "error[E0308]: mismatched types",
    "make": "calc.c:1:19: error:",
    "make-plain": "make: *** [Makefile:4: other] Error 1",
    "make-target": "make: *** No rule to make target 'nope'.",
}


def recorded(name):
    return (Path(__file__).parent / "outputs" / f"{name}.txt").read_text("utf-8")


@pytest.mark.parametrize("name", CAUSES)
def test_the_error_starts_with_the_cause(name):
    assert explain("check", 1, recorded(name)).startswith(CAUSES[name])


def test_a_silent_failure_names_the_command():
    assert explain("false", 1, "\n") == "`false` exited with code 1."


@pytest.mark.parametrize(("before", "after"), [(0, 9000), (9000, 9000), (9000, 0), (9000, 300)])
def test_the_agent_gets_the_cause_and_the_end_of_a_long_output(before, after):
    output = "ok 1 - fine\n" * before + recorded("npm-test") + "ok 3 - fine\n" * after + "The end."
    part = excerpt(output)
    assert "-1 !== 3" in part and part.endswith("The end.") and len(part) < EXCERPT_CHARS + 100


def test_logs_follow_the_output_as_it_comes(access, start, script, put):
    put("prose.py", "write('fixed'); say('Fixed.')")
    verify = script(
        "if os.path.exists('fixed'): sys.exit()\n"
        "print('1%\\r\\x1b[31mfirst\\x1b[0m')\n"
        "while not os.path.exists('go'): time.sleep(0.01)\n"
        "print('last', end=''); sys.exit(3)"
    )
    pid = start("say('Done.')", setup="echo ready", verify=verify)
    with subprocess.Popen([*AI_CLI, "logs", "-f", str(pid)], stdout=-1, text=True) as logs:
        lines = []
        for line in logs.stdout:
            lines += [] if line.startswith("session") else [line.rstrip()]
            if line == "  first\n":
                put("go")
    assert lines == [
        "setup: $ echo ready",
        "  ready",
        "setup exited with code 0",
        "Done.",
        f"verify: $ {verify}",
        "  first",
        "  last",
        "verify failed with exit code 3",
        "back to the agent: The verify command failed after your work.",
        "Fixed.",
        f"verify: $ {verify}",
        "verify exited with code 0",
        "completed",
    ]


def test_logs_end_with_the_cause_even_after_a_flood(run, script):
    verify = script("print('fine\\n' * 2_000_000 + 'error: at last\\nbye'); sys.exit(1)")
    lines = ai_cli("logs", run("pass", verify=verify, repairs=0)["pid"]).stdout.splitlines()
    assert lines[-3:-1] == ["  bye", "verify failed with exit code 1"]
    assert lines[-1].startswith("failed (verify): error: at last")


def test_a_secret_reaches_neither_logs_nor_the_repair(run, script, put, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "Qm7Zr2Xv9Lp4Tn8Wb3Yc\n6Hd1Jf5GsQm7Zr2Xv9Lp")
    put("prose.py", "write('told', quoted)")
    verify = script(
        "for line in os.environ['DEPLOY_KEY'].split(): print(line); time.sleep(0.6)\nsys.exit(1)"
    )
    result = run("pass", verify=verify, repairs=1)
    told = put("prose.py").with_name("told").read_text()
    for text in (ai_cli("logs", result["pid"]).stdout, told, str(result)):
        assert "[redacted]" in text and "Zr2Xv9" not in text
