"""docs/plugins.md must say what the code does."""

import ast
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from click.testing import CliRunner

from aicli_core import api
from aicli_core.plugin import specs

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "docs" / "example-plugin"
PAGE = (ROOT / "docs" / "plugins.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"(?ms)^#{2,3} ([^\n]+)\n(.*?)(?=^#{2,3} |\Z)", PAGE))
BLOCKS = re.findall(r"(?ms)^```\w+\n(.*?)^```", PAGE)


def test_every_hook_is_documented_with_its_signature():
    signatures = {
        f"def {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}: ..."
        for node in ast.parse(inspect.getsource(specs)).body
        if isinstance(node, ast.FunctionDef)
    }
    shown = (block for block in BLOCKS if block.endswith(": ...\n"))
    assert {" ".join(ast.unparse(ast.parse(block)).split()) for block in shown} == signatures


@pytest.mark.parametrize("kind", [api.Agent, api.Launch, api.Command, api.Update])
def test_every_field_is_documented(kind):
    table = re.search(rf"(?s)\| `{kind.__name__}` field \|[^\n]*\n(.*?)\n\n", PAGE)[1]
    first_column = "".join(row.split("|")[1] for row in table.splitlines())
    assert set(re.findall(r"`(\w+)`", first_column)) == set(kind.__struct_fields__)


@pytest.mark.parametrize("event", get_args(api.Event))
def test_every_event_is_documented(event):
    set_by_the_core = ("at", "had_start", "estimated_usd")
    fields = ", ".join(name for name in event.__struct_fields__ if name not in set_by_the_core)
    assert f"`{event.__name__}({fields})`" in SECTIONS["Events"]


def test_the_documented_members_of_host_exist():
    documented = set(re.findall(r"`host\.(\w+)", PAGE))
    assert documented and documented <= set(dir(api.Host()))


@pytest.mark.parametrize(
    "file", ["pyproject.toml", "aicli_parrot/plugin.py", "tests/test_parrot.py"]
)
def test_the_page_shows_the_example_as_it_is(file):
    assert (EXAMPLE / file).read_text("utf-8") in BLOCKS


def test_the_example_command_works():
    [source] = [block for block in BLOCKS if "def count_jobs" in block]
    example = {}
    exec(source, example)
    [command] = example["register_commands"]()
    assert json.loads(CliRunner().invoke(command, ["--agent", "any"]).output) == {"count": 0}


def run_example_tests(python, example, **env):
    argv = [python, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider"]
    argv += ["-c", example / "pyproject.toml", example]
    return output_of(*argv, cwd=example.parent, **env)


def output_of(*argv, cwd, **env):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_passes_its_own_tests():
    assert "3 passed" in run_example_tests(sys.executable, EXAMPLE, PYTHONPATH=str(EXAMPLE))


@pytest.mark.packaging
@pytest.mark.timeout(600)
def test_the_example_installs_into_a_clean_environment_and_runs_a_job(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    uv = [sys.executable, "-m", "uv"]
    example = shutil.copytree(EXAMPLE, tmp_path / "example")
    scripts = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    output_of(*uv, "venv", "-p", sys.executable, "venv", cwd=tmp_path)
    packages = [ROOT / "aicli_core", example, "pytest"]
    output_of(*uv, "pip", "install", "-p", "venv", *packages, cwd=tmp_path)

    def ai_cli(*arguments):
        return json.loads(output_of(scripts / "ai-cli", *arguments, cwd=tmp_path))

    first = ai_cli("run", "--model", "parrot-macaw", "--wait", "Hello")
    assert first["agentOutput"]["message"] == "The macaw parrot says: Hello"
    second = ai_cli("run", "--session-id", first["session_id"], "--wait", "Again")
    assert second["agentOutput"]["message"] == "The macaw parrot says: Again"
    assert second["session_id"] == first["session_id"]
    assert "3 passed" in run_example_tests(scripts / "python", example)
