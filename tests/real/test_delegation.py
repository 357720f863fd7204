"""Delegation from start to end on the real CLIs, and the examples in docs/recipes.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from aicli_core.testing import eventually
from aicli_core.testing.mcp_client import call, mcp_server
from aicli_plugin_demo import scripted
from aicli_plugin_demo.scripted import fail, say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"
CALC = """\
def add(a, b):
    return a + b


def divide(a, b):
    return a / b


def power(a, b):
    return pow(a, b)
"""
TESTS = """\
import unittest
import calc

class Test(unittest.TestCase):
    def test_all(self):
        assert (calc.add(4, 2), calc.divide(4, 2), calc.power(4, 2)) == (6, 2, 16)
"""
MINE = "\n\n# My uncommitted note.\n"
EDITED = (
    CALC.replace("a + b", "a + b  # The sum.")
    .replace("    return a / b", "    assert b\n    return a / b  # Never by zero.")
    .replace("pow(a, b)", "a**b")
)
VERDICT = {"approved": True, "reason": "All three are sound."}
SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved", "reason"],
    "additionalProperties": False,
}


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def sed(script):
    return shell(f"sed -i '{script}' calc.py")


def give_verdict(request):
    if "StructuredOutput" in request.tools:
        return scripted.call("StructuredOutput", VERDICT)
    return say(json.dumps(VERDICT))


def divide(request):
    """Codex does half of the work and runs out of quota; whoever is told of that does the rest."""
    if request.path.endswith("/responses"):
        return fail(429) if request.step else sed(r"s|return a / b|assert b\n    &|")
    assert "assert b" in request.prompt
    return say("Zero is rejected.") if request.step else sed("s|a / b|&  # Never by zero.|")


@pytest.fixture
def checkout(folder, model):
    """A repository with staged, unstaged and untracked work, and the agents' scripts for it."""
    (folder / "calc.py").write_text(CALC)
    (folder / ".gitignore").write_text("__pycache__/\n")
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "calc.py")
    git(folder, "commit", "-m", "First")
    git(folder, "add", ".gitignore")
    (folder / "calc.py").write_text(CALC + MINE)
    (folder / "test_calc.py").write_text(TESTS)
    model.on("Document add()", sed("s/a + b/&  # The sum./"), say("It is documented."))
    model.on("Make divide()", divide, divide)
    model.on("Simplify power()", sed("s/pow(a, b)/a**b/"), say("It is simpler."))
    model.on("Review these", give_verdict)
    return folder


@pytest.mark.anyio
async def test_three_vendors_and_a_reviewer_outlive_the_server(
    checkout, model, real_env, ask, home
):
    gate = home / "gate"
    verify = f"until [ -e {gate} ]; do sleep 0.1; done; python -m unittest"
    status, index = git(checkout, "status", "-s"), (checkout / ".git/index").read_bytes()
    orders = [
        {"model": "claude", "prompt": "Document add()"},
        {"model": "codex", "prompt": "Make divide() reject zero", "fallback": ["opencode"]},
        {"model": "gemini", "prompt": "Simplify power()"},
    ]
    async with mcp_server() as server:
        shared = {"workFolder": str(checkout), "worktree": True, "verify": verify}
        pids = [(await call(server, "run", **order, **shared))["pid"] for order in orders]
        review = await call(
            server,
            "run",
            prompt="Review these",
            workFolder=str(checkout),
            model="claude",
            access="read-only",
            after=pids,
            output_schema=SCHEMA,
        )
        eventually(lambda: model.requests, timeout=120)
        [process] = [child for child in psutil.Process().children() if "mcp" in child.cmdline()]
        process.kill()
    gate.touch()
    # No client is connected until the reviewer has been asked.
    asked = eventually(lambda: [r for r in model.requests if "Review these" in r.prompt], 300)

    async with mcp_server() as server:
        *workers, verdict = await call(server, "wait", pids=[*pids, review["pid"]], timeout=0)
        assert [worker.get("error") for worker in workers] == [None] * 3
        assert [worker["agent"] for worker in workers] == ["claude", "opencode", "gemini"]
        assert [worker["verify"]["exitCode"] for worker in workers] == [0] * 3
        assert [worker["changes"]["files"] for worker in workers] == [["calc.py"]] * 3
        assert workers[1]["attempts"][0]["error"]["kind"] == "rate_limit"
        assert workers[1]["usage"]["outputTokens"] == 3 * scripted.OUTPUT_TOKENS
        assert verdict["agentOutput"]["data"] == VERDICT
        for seen in ("# The sum.", "+    assert b", "a**b", "It is simpler."):
            assert seen in asked[0].prompt
        assert (checkout / "calc.py").read_text() == CALC + MINE
        for pid in pids:
            await call(server, "changes", pid=pid, action="apply")
        assert (await call(server, "cleanup_processes"))["removed"] == 4
    assert (checkout / "calc.py").read_text() == EDITED + MINE
    assert (checkout / ".git/index").read_bytes() == index
    assert git(checkout, "status", "-s") == status


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_a_follow_up_and_a_repair_turn_stay_in_the_worktree(agent, checkout, model, ask, client):
    model.on("first", shell("echo 1 > one"), say("Made one."))
    model.on("second", shell("cp one two"), say("No JSON yet."))
    model.on("did not match", give_verdict)
    first = ask("first", model=agent, worktree=True)
    second = ask("second", session_id=first["session_id"], output_schema=SCHEMA)
    assert second["agentOutput"]["data"] == VERDICT, second
    assert len(second["attempts"]) == 2
    assert "Made one." in model.requests[-1].text
    assert "warnings" not in second
    assert second["changes"]["files"] == ["one", "two"]
    assert not (checkout / "two").exists()
    client.tool("changes")(second["pid"], "apply")
    assert (checkout / "two").read_text() == "1\n"


def test_the_recipes_run_as_written(checkout, model, ask):
    def readme(request):
        return shell(f"echo {request.path} > README.md")

    model.on("Write a README", readme)
    model.on("Start a CHANGELOG", shell("echo draft > CHANGELOG.md"))
    model.on("Polish CHANGELOG", shell("echo polished >> CHANGELOG.md"))
    model.on("Add a LICENSE", shell("echo MIT > LICENSE"))
    model.on("Put the year", shell("echo 2027 >> LICENSE"))
    interpreters = {"sh": ["sh", "-e", "-c"], "python": [sys.executable, "-c"]}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", RECIPES.read_text("utf-8"), re.S):
        subprocess.run([*interpreters[language], code], cwd=checkout, check=True)
    assert (checkout / "calc.py").read_text() == EDITED + MINE
    assert (checkout / "README.md").read_text() == "/v1/responses\n"
    assert (checkout / "CHANGELOG.md").read_text() == "draft\npolished\n"
    assert (checkout / "LICENSE").read_text() == "MIT\n2027\n"
