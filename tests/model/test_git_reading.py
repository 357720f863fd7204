"""Which lines count as git's reading commands."""

import os
import shlex
import subprocess

import pytest

from aicli_core.api import git_reading

READING = [
    "git status",
    "git --no-pager log -n 5 --oneline main..HEAD~2",
    """git log --format="%h %an: %s" --since='2 weeks ago' -S'a b' -- '*.py'""",
    "git diff --stat HEAD^ 'HEAD@{1}' -- src/a_b-c.py '日本語 (old).txt'",
    "git blame -L10,+5 /work/a.py",
    "git show HEAD:README.md",
]


@pytest.mark.parametrize("line", READING)
def test_a_permitted_line_reaches_git_as_it_is_written(line, tmp_path):
    assert git_reading.permits(line)
    if os.name == "posix":
        (tmp_path / "a.py").touch()
        script = f"git() {{ printf '%s\\n' \"$@\"; }}; {line}"
        words = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, encoding="utf-8")
        assert words.splitlines() == shlex.split(line)[1:]


@pytest.mark.parametrize(
    "rest",
    [
        *("; id", "&& id", "| id", "& id", "\nid", "> a", "< a", "<(id)", "`id`", "$(id)", "$A"),
        *('"$(id)"', '"`id`"', "*", "{a,b}", "a\\ b", "'a", "# a"),
        *("--output=a", "--output a", "--outp=a", "'--output=a'", "--ou't'put=a", "''--output=a"),
        *("-'-output=a'", '-""-output=a', "--ext-diff", "--help", "--show-signature", "--filters"),
    ],
)
def test_nothing_can_be_added_that_runs_or_writes(rest):
    assert not git_reading.permits(f"git log {rest}")


@pytest.mark.parametrize(
    "line", ["git fetch", "git grep -Oid a", "git -c a=b log", "A=b git log", "git logs", "ls", ""]
)
def test_other_commands_are_refused(line):
    assert not git_reading.permits(line)
