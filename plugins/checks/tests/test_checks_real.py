"""Real CLIs repair their work, with default settings."""

import subprocess

import pytest

from aicli_core.testing import answer
from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

TESTS = """\
import unittest
import calc

class Test(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(4, 2), 6)
"""


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_fails_verify_and_repairs_it(ask, model, put, folder, home, agent):
    (home / "config" / "config.json").unlink()
    put("test_calc.py", TESTS)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    seen = []

    def repair(request):
        seen.append(request)
        return shell("echo 'def add(a, b): return sum((a, b))' > calc.py")

    model.on("Write add()", shell("echo 'def add(a, b): return a - b' > calc.py"), say("Written."))
    model.on("The verify command failed", repair, say("It adds now."))
    result = ask("Write add()", model=agent, verify="python -m unittest", protect=["*", "!calc.py"])
    assert result["status"] == "completed", result["error"]
    assert answer(result) == "It adds now."
    assert result["sandbox"] and "handoffFrom" not in result
    assert (result["verify"]["runs"], result["verify"]["repairedFiles"]) == (2, ["calc.py"])
    assert "AssertionError: 2 != 6" in seen[0].prompt
    assert "has to pass: `python -m unittest`" in seen[0].text and "Written." in seen[0].text
