"""From prompts to merged commits, with real agents, default settings and the `ai-cli` command.

Three rates of a project are 0. Each agent sets one and adds a test for it. Two of the rates are on
adjacent lines, so those jobs conflict, and the third agent's first value is wrong.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
from importlib.metadata import distribution
from pathlib import Path

import pytest

from aicli_core.testing import ai_cli
from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

RATES = {"discount": 10, "shipping": 15, "tax": 20}
SOURCE = "{0}discount=0\n{0}shipping=0\n\n{0}base=100\n\n{0}tax=0\n\n{0}limit=1\n".format
GIT_CONFIG = """\
[user]
name = The User
email = user@example.org
[protocol "file"]
allow = always
"""


def put(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def sh(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Python:
    """A package under `src`, which the tests can import only through the editable install."""

    agents = ("claude", "codex", "gemini")
    source, test_path = "src/shop/rates.py", "tests/test_{name}.py"
    test = "from shop import rates\n\ndef test_{name}():\n    assert rates.{name} == {value}\n"
    verify, passed = ".venv/bin/pytest -q", r"(\d+) passed"

    def create(self, folder):
        put(folder / "pyproject.toml", '[project]\nname = "shop"\nversion = "1.0"\n')
        put(folder / ".gitignore", ".venv\n__pycache__\n")
        put(folder / "src/shop/__init__.py", "")
        put(folder / self.source, SOURCE(""))

    def install(self, folder):
        """What `pip install -e . pytest` leaves."""
        venv = folder / ".venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
        for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
            package = distribution(name)
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                original = package.locate_file(top)
                (shutil.copytree if original.is_dir() else shutil.copy)(original, packages / top)
        put(packages / "__editable__.shop-1.0.pth", f"{folder}/src\n")
        origin = {"dir_info": {"editable": True}, "url": folder.as_uri()}
        put(packages / "shop-1.0.dist-info/direct_url.json", json.dumps(origin))
        put(packages / "shop-1.0.dist-info/METADATA", "Name: shop\nVersion: 1.0\n")
        script = f"#!{venv}/bin/python\nimport sys, pytest\nsys.exit(pytest.console_main())\n"
        put(venv / "bin/pytest", script, 0o755)


class Node:
    """One package tests another by its name, with a dependency and a value from `.env`."""

    agents = ("codex", "gemini", "claude")
    source, test_path = "packages/rates/index.js", "packages/app/{name}.test.js"
    test = (
        "const price = require('money')(require('@shop/rates').{name})\n"
        "require('node:assert').equal(price, '{value} EUR')\n"
    )
    verify, passed = "node --env-file=.env --test --test-reporter=tap", r"# pass (\d+)"

    def create(self, folder):
        put(folder / "package.json", json.dumps({"private": True, "workspaces": ["packages/*"]}))
        put(folder / ".gitignore", "node_modules\n.env\n")
        for name in ("app", "rates"):
            put(folder / f"packages/{name}/package.json", json.dumps({"name": f"@shop/{name}"}))
        put(folder / self.source, SOURCE("exports."))

    def install(self, folder):
        """What `npm install` leaves, with enough files to be worth an overlay."""
        modules = folder / "node_modules"
        money = "module.exports = amount => `${amount} ${process.env.CURRENCY}`\n"
        put(modules / "money/index.js", money)
        for number in range(300):
            put(modules / f"money/locales/{number}.json", "{}\n")
        (modules / "@shop").mkdir()
        for name in ("app", "rates"):
            (modules / "@shop" / name).symlink_to(f"../../packages/{name}")
        put(folder / ".env", "CURRENCY=EUR\n", 0o600)


class Submodule:
    """Shell scripts, whose test runner is a submodule."""

    agents = ("gemini", "claude", "codex")
    source, test_path = "rates.sh", "tests/{name}.sh"
    test = '. ./rates.sh\ntest "${name}" = {value}\n'
    verify, passed = "vendor/runner/run", r"(\d+) passed"

    def create(self, folder):
        runner = folder.with_name("runner")
        script = 'for t in tests/*; do sh $t || exit; n=$((n + 1)); done; echo "$n passed"'
        put(runner / "run", f"#!/bin/sh\n{script}\n", 0o755)
        sh("git init && git add . && git commit -m Start", runner)
        sh(f"git submodule add {runner} vendor/runner", folder)
        put(folder / self.source, SOURCE(""))

    def install(self, folder):
        sh("git submodule update --init", folder)


@pytest.fixture(params=[Python, Node, Submodule])
def project(request, real_env, default_access, home, folder, monkeypatch):
    """Committed and installed in `folder`, which is the current one."""
    for name, value in real_env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(folder)
    put(home / ".gitconfig", GIT_CONFIG)
    sh("git init", folder)
    project = request.param()
    project.create(folder)
    put(folder / project.test_path.format(name="base"), project.test.format(name="base", value=100))
    put(folder / "README.md", "A shop.\n")
    sh("git add . && git commit -m Start", folder)
    project.install(folder)
    return project


def script_the_agents(model, project):
    all_at_work = threading.Barrier(len(RATES), timeout=300)

    def fix(name, value):
        test = shlex.quote(project.test.format(name=name, value=RATES[name]))
        command = (
            'echo "Working in $(pwd -P)." && '
            f"printf %s {test} > {project.test_path.format(name=name)} && "
            f"sed -i 's/{name}=0/{name}={value}/' {project.source}"
        )

        def once_all_are_at_work(request):
            all_at_work.wait()
            return say("I will edit the rates first.") + shell(command)

        model.on(f"Fix the {name}", once_all_are_at_work, say(f"Set the {name} rate."))

    for name, value in (RATES | {"tax": 200}).items():
        fix(name, value)
    repair = shell(f"sed -i 's/tax=200/tax=20/' {project.source}")
    model.on("The verify command failed", repair, say("Set the tax rate."))
    keep_both = shell(f"sed -i -E '/^[<=>]{{7}}|(discount|shipping)=0/d' {project.source}")
    model.on("Resolve any conflicts", keep_both, say("Kept both rates."))


def start_work_of_your_own(project, folder):
    """An edit in the file that the agents change, a staged one, and an untracked file."""
    sh(f"sed -i s/limit=1/limit=2/ {project.source}", folder)
    sh("echo Staged. >> README.md && git add README.md && echo Mine. > notes.txt", folder)


def uncommitted_work(folder):
    diffs = sh("git diff -U0; git diff -U0 --cached", folder)
    lines = [line for line in diffs.splitlines() if line.startswith(("+", "-"))]
    return lines, sh("git status --porcelain; git stash list; cat notes.txt", folder)


def ignored_files(folder):
    names = sh("git ls-files -z --others --ignored --exclude-standard", folder).split("\0")[:-1]
    paths = [folder / name for name in names]
    return {path: os.readlink(path) if path.is_symlink() else path.read_bytes() for path in paths}


def warnings(results):
    """Less the one about an agent that is slow to exit, as on a busy machine."""
    texts = (text for result in results for text in result.get("warnings", ()))
    return [text for text in texts if "kept running after it had reported success" not in text]


def succeed(*arguments):
    done = ai_cli(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.json


def test_three_jobs_at_once_become_three_green_commits(project, backend, model, folder, tmp_path):
    script_the_agents(model, project)
    start_work_of_your_own(project, folder)
    mine, ignored = uncommitted_work(folder), ignored_files(folder)

    for name, agent in zip(RATES, project.agents, strict=True):
        options = ("--name", name, "--model", agent, "--worktree", "--verify", project.verify)
        succeed("run", *options, f"Fix the {name} rate, and test it.")
    results = succeed("wait", *RATES, "--timeout", 0)
    assert [(it["agent"], it["sandbox"]) for it in results] == [
        (a, backend) for a in project.agents
    ]
    # A mounted copy is at the folder's own path, and a cloned one is elsewhere.
    places = set(re.findall(r"Working in (/\S+)\.", "".join(it.text for it in model.requests)))
    copies = {it["workdir"] for it in results}
    assert len(copies) == 3 and places == ({str(folder)} if backend == "bubblewrap" else copies)
    assert [it["verify"]["runs"] for it in results] == [1, 1, 2]
    assert results[2]["verify"]["repairedFiles"] == [project.source]
    assert warnings(results) == []
    assert uncommitted_work(folder) == mine

    steps = succeed("apply", *RATES, "--resolve", "--commit")
    assert ["agentOutput" in step for step in steps] == [False, True, False]
    assert warnings(steps) == []
    [resolving, *_] = (it for it in model.requests if "Resolve any conflicts" in it.prompt)
    assert "Fix the shipping rate" in resolving.text and "handoffFrom" not in steps[1]
    assert uncommitted_work(folder) == mine
    assert ignored_files(folder) == ignored
    log = sh("git log --reverse --format='%an: %s'", folder).splitlines()
    assert log == ["The User: Start", *(f"The User: Set the {name} rate" for name in RATES)]

    # A fresh clone has nothing but the commits. Each one adds a test to those that pass.
    sh(f"git clone {folder} clone", tmp_path)
    project.install(clone := tmp_path / "clone")
    for tests, commit in enumerate(sh("git rev-list --reverse HEAD", clone).split(), 1):
        output = sh(f"git checkout {commit} && {project.verify}", clone)
        assert re.findall(project.passed, output) == [str(tests)]
    assert re.findall(project.passed, sh(project.verify, folder)) == ["4"]
    assert succeed("cleanup")["removed"] == 6
