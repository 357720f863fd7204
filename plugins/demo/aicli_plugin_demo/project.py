"""The scratch project, its three bugs, and what the scripted model does about each."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from aicli_core.api import find_program
from aicli_plugin_demo.scripted import Reply, Request, Script, call, say, shell


class Bug(NamedTuple):
    name: str
    parameters: str
    wrong: str
    right: str
    check: str
    diagnosis: str

    @property
    def prompt(self) -> str:
        return f"Make test_{self.name}.py pass."


BUGS = (
    Bug(
        "discount",
        "price, percent",
        "price * percent / 100",
        "price * (100 - percent) / 100",
        "discount(200, 10) == 180",
        "It returns the saving, not the new price.",
    ),
    Bug(
        "shipping",
        "total",
        "0 if total > 50 else 5",
        "0 if total >= 50 else 5",
        "shipping(50) == 0",
        "An order of exactly 50 should ship free.",
    ),
    Bug(
        "label",
        "cents",
        'f"${cents / 100}"',
        'f"${cents / 100:.2f}"',
        'label(1250) == "$12.50"',
        "The trailing zero gets lost.",
    ),
)


class Project:
    """With `one_file`, all the bugs share a file, which only jobs in worktrees can safely edit."""

    def __init__(self, folder: Path, one_file: bool) -> None:
        self.folder = folder
        self._modules = {bug: "shop" if one_file else bug.name for bug in BUGS}
        folder.mkdir()
        for bug, module in self._modules.items():
            with (folder / f"{module}.py").open("a") as file:
                gap = "\n\n" if file.tell() else ""
                file.write(f"{gap}def {bug.name}({bug.parameters}):\n    return {bug.wrong}\n")
            test = f"from {module} import {bug.name}\n\nassert {bug.check}\n"
            (folder / f"test_{bug.name}.py").write_text(test)

    def commit(self) -> None:
        git = find_program("git") or "git"
        identity = ["-c", "user.name=ai-cli", "-c", "user.email=ai-cli@localhost"]
        # Leave out the user's hooks, templates and signing.
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for step in (["init"], ["add", "--force", "."], ["commit", "-m", "Start"]):
            argv = [git, *identity, *step]
            subprocess.run(argv, cwd=self.folder, env=env, check=True, capture_output=True)

    def sources(self) -> dict[str, str]:
        return {path.name: path.read_text() for path in sorted(self.folder.glob("*.py"))}

    def passing_tests(self) -> int:
        runs = (
            subprocess.run(_test_argv(bug, sys.executable), cwd=self.folder, capture_output=True)
            for bug in BUGS
        )
        return sum(run.returncode == 0 for run in runs)

    def script(self, bug: Bug, pause: float) -> list[Reply | Script]:
        path = f"{self._modules[bug]}.py"
        edit = {"path": path, "old_string": bug.wrong, "new_string": bug.right}
        run_test = shell(" ".join(_test_argv(bug, Path(sys.executable).name)))

        def conclude(request: Request) -> Reply:
            passed = "exit code" not in request.results[-1]
            return say("Fixed: the test passes." if passed else "The test still fails.")

        return [
            call("read_file", {"path": path}),
            (say(bug.diagnosis) + call("edit_file", edit)).after(pause),
            run_test.after(pause),
            conclude,
        ]


def _test_argv(bug: Bug, python: str) -> list[str]:
    return [python, "-BE", f"test_{bug.name}.py"]
