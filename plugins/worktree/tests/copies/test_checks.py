"""Any plugin's checks, in a worktree."""

CHECK = """
from aicli_core.api import Check, Update, hookimpl

@hookimpl
def review_attempt():
    return Update(verdict=Check("{0}", "echo > {0}.o", "{0}"))
"""


def test_the_ignored_files_that_checks_make_are_not_taken_for_work(install, repo, commit, work):
    for name in ("lint", "build"):
        install(CHECK.format(name), name)
    (repo / ".gitignore").write_text("*.o\n")
    commit()
    result = work("write('mine.o')")
    assert result["lint"]["exitCode"] == result["build"]["exitCode"] == 0
    [warning] = result["warnings"]
    assert warning.endswith("are not in changes: mine.o.")
