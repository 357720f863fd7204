"""The scratch project: three bugs, of which two are on adjacent lines and so will conflict."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from aicli_core.api import find_program

SOURCE = """\
def total(price, percent_off):
    price -= percent_off
    return price if price > 50 else price + 5


def label(cents):
    return f"${cents / 100}"


def greeting():
    return "Hello"
"""
USERS_EDIT = ('"Hello"', '"Welcome to the shop"')
TEST_ARGUMENTS = ("-BE", "-m", "unittest")


class Bug(NamedTuple):
    name: str
    prompt: str
    call: str
    expected: str
    wrong: str
    right: str
    diagnosis: str
    summary: str
    first_try: str | None = None  # a fix that fails its test


BUGS = (
    Bug(
        name="discount",
        prompt="10% off 200 should be 180. Fix that, with a test.",
        call="total(200, 10)",
        expected="180",
        wrong="price -= percent_off",
        right="price -= price * percent_off / 100",
        diagnosis="It takes off an amount, not a percentage.",
        summary="Take the discount as a percentage.",
    ),
    Bug(
        name="shipping",
        prompt="An order of 50 should ship free. Fix that, with a test.",
        call="total(50, 0)",
        expected="50",
        wrong="price > 50",
        right="price >= 50",
        diagnosis="The comparison leaves out 50 itself.",
        summary="Ship an order of exactly 50 free.",
    ),
    Bug(
        name="label",
        prompt="1250 cents should read $12.50. Fix that, with a test.",
        call="label(1250)",
        expected='"$12.50"',
        wrong="cents / 100",
        right="cents / 100:.2f",
        diagnosis="The trailing zero gets lost.",
        summary="Show prices with two decimals.",
        first_try="cents / 100:.2",
    ),
)


class Project:
    """Without git there are no copies, so each job gets a file of its own to edit."""

    def __init__(self, folder: Path, has_git: bool) -> None:
        self.folder, self.has_git = folder, has_git
        folder.mkdir()
        for bug in BUGS:
            self._write(self.module(bug), SOURCE)
        if has_git:
            self.git("init")
            self.git("config", "user.name", "Demo")
            self.git("config", "user.email", "demo@localhost")
            self.git("config", "core.excludesFile", "")
            self.git("add", ".")
            self.git("commit", "-m", "Start")
            self._write("shop", SOURCE.replace(*USERS_EDIT))

    def module(self, bug: Bug) -> str:
        return "shop" if self.has_git else bug.name

    def verify_command(self, bug: Bug) -> str:
        """In a shared folder, another job's test may be failing at the moment."""
        only = [] if self.has_git else [f"test_{bug.name}"]
        return " ".join([Path(sys.executable).name, *TEST_ARGUMENTS, *only])

    def git(self, *arguments: str) -> str:
        argv = [find_program("git") or "git", *arguments]
        return subprocess.check_output(argv, cwd=self.folder, stderr=subprocess.PIPE, text=True)

    def uncommitted_lines(self) -> list[str]:
        lines = self.git("diff", "HEAD").splitlines()
        return [line for line in lines if re.match(r"[-+](?![-+])", line)]

    def passing_tests(self, commit: str | None = None) -> int:
        """In the folder, or in a fresh checkout of `commit`. It is 0 if any test fails."""
        folder = self.folder
        if commit:
            folder = self.folder.with_name(commit)
            self.git("clone", ".", str(folder))
            self.git("-C", str(folder), "checkout", commit)
        argv = [sys.executable, *TEST_ARGUMENTS]
        done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
        ran = re.search(r"Ran (\d+)", done.stderr)
        return int(ran[1]) if ran and done.returncode == 0 else 0

    def _write(self, module: str, text: str) -> None:
        (self.folder / f"{module}.py").write_text(text, newline="\n")
