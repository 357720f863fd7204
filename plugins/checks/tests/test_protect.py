import os
import subprocess
import sys
from pathlib import Path

import pytest

from aicli_core.testing import answer
from aicli_plugin_checks import listing

posix = pytest.mark.skipif(os.name != "posix", reason="links, modes and named pipes")
SAME_TIMES = (
    "old = os.stat('tests/a.py'); write('tests/a.py', 'assert 1')\n"
    "os.utime('tests/a.py', ns=(old.st_atime_ns, old.st_mtime_ns))"
)


@pytest.fixture(autouse=True)
def _tests(put):
    put("tests/a.py", "assert 0")


@pytest.fixture
def changed(run):
    """The protected files that a script is found to have changed."""

    def changed(script, protect=("tests/",), **arguments):
        result = run(script, protect=protect, repairs=0, **arguments)
        files = result["verify"].get("protectedFiles", [])
        assert result.get("error", {}).get("kind") == ("verify" if files else None), result
        return files

    return changed


@pytest.mark.parametrize(
    ("script", "files"),
    [
        (SAME_TIMES, ["tests/a.py"]),
        ("os.rename('tests/a.py', 'tests/b.py')", ["tests/a.py", "tests/b.py"]),
        ("os.makedirs('src/tests'); write('src/tests/new')", ["src/tests/new"]),
        ("write('tests/a.py', 'assert 0'); write('other')", []),
        ("os.mkdir('tests/__pycache__'); write('tests/__pycache__/a.pyc')", []),
        ("os.makedirs('node_modules/x/tests'); write('node_modules/x/tests/a')", []),
        ("os.makedirs('target/tests'); write('target/CACHEDIR.TAG'); write('target/tests/a')", []),
        ("os.makedirs('target/tests'); write('target/tests/a')", ["target/tests/a"]),
        pytest.param("os.chmod('tests/a.py', 0o755)", ["tests/a.py"], marks=posix),
        pytest.param("os.mkfifo('tests/pipe')", ["tests/pipe"], marks=posix),
        pytest.param(
            "os.rename('tests', 'x'); os.symlink('x', 'tests')", ["tests/a.py"], marks=posix
        ),
    ],
)
def test_what_counts_as_a_change(changed, script, files):
    assert changed(script) == files


def test_cargos_output_does_not_count_in_a_protected_folder(changed):
    assert changed("os.mkdir('tests/target'); write('tests/target/CACHEDIR.TAG')") == []


def test_globs_are_read_as_in_gitignore(changed, put, folder):
    names = ["tests/out/log", "a.lock", "sub/b.lock", "top", "sub/top", "full", ".venv/x", ".env"]
    for name in names:
        put(name)
    put(".gitignore", ".env\n")
    globs = ["tests", "!tests/out/", "*.lock", "./top", str(folder / "full"), ".venv/", ".env"]
    script = f"for name in {names}: write(name, 'new')"
    assert changed(script, globs) == [".env", ".venv/x", "a.lock", "full", "sub/b.lock", "top"]


def test_a_glob_that_matches_nothing_is_warned_of_and_still_holds(run):
    result = run("write('conftest.py')", protect=["tests", "conftest.py"], repairs=0)
    [warning] = result["warnings"]
    assert warning.startswith("protect 'conftest.py' matches no file")
    assert result["error"]["message"].startswith("Protected files changed: conftest.py (added)")


@pytest.mark.parametrize("worktree", [False, True])
def test_a_change_goes_back_to_the_agent(access, run, put, script, folder, worktree):
    put("prose.py", "write('tests/a.py', 'assert 0'); say(quoted)")
    verify = script("open('runs', 'a').write('x'); print(open('runs').read())")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    result = run("os.remove('tests/a.py')", protect=["tests/"], verify=verify, worktree=worktree)
    assert result["status"] == "completed" and "tests/a.py (deleted)" in answer(result)
    assert result["verify"] == {
        "command": verify,
        "exitCode": 0,
        "output": "x\n",
        "runs": 2,
        "repairedFiles": ["tests/a.py"],
    }


def test_a_change_that_stays_fails_every_repair(run, put):
    put("prose.py", "say('I will not.')")
    result = run("write('tests/a.py')", protect=["tests/"])
    assert (result["error"]["kind"], result["verify"]["runs"]) == ("verify", 3)


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("ending", ["pass", "fail()"])
def test_a_change_counts_in_follow_ups_until_it_is_put_back(
    run, changed, put, folder, worktree, ending
):
    put("tests/b.py", "b")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    script = f"write('tests/a.py'); os.remove('tests/b.py'); write('tests/c.py'); {ending}"
    session = run(script, protect=["tests/"], repairs=0, worktree=worktree)["session_id"]
    assert changed("pass", session_id=session) == ["tests/a.py", "tests/b.py", "tests/c.py"]
    script = "write('tests/a.py', 'assert 0'); os.remove('tests/c.py')"
    assert changed(script, session_id=session) == ["tests/b.py"]
    assert changed("write('tests/b.py', 'b')", session_id=session) == []


def test_a_follow_up_accepts_what_the_user_edited_or_excepted(run, changed, put):
    put("tests/b.py", "b")
    script = "write('tests/a.py'); os.remove('tests/b.py')"
    session = run(script, protect=["tests/"], repairs=0)["session_id"]
    put("tests/a.py", "mine")
    assert changed("pass", ["tests/", "!tests/b.py"], session_id=session) == []
    assert changed("pass", session_id=session) == []


def test_tests_may_be_written_first_and_protected_in_a_follow_up(run, changed):
    assert changed("pass", session_id=run("write('tests/new.py')")["session_id"]) == []


def test_what_setup_writes_does_not_count_and_what_verify_writes_does(changed, script):
    command = script("open('tests/made', 'w')")
    assert changed("pass", verify=command) == ["tests/made"]
    assert changed("pass", setup=script("open('tests/generated', 'w')")) == []


def test_no_verify_leaves_protect_on(changed):
    assert changed("write('tests/b')", no_verify=True) == ["tests/b"]


def test_a_missing_record_is_no_success(run, home):
    remove = f"[path.unlink() for path in Path({str(home)!r}).rglob('protected.jsonl')]"
    assert run(f"write('tests/a.py'); {remove}", protect=["tests/"])["status"] == "failed"


@posix
def test_links_are_compared_and_not_followed(changed, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").touch()
    (folder / "tests/folder").symlink_to(outside)
    (folder / "tests/file").symlink_to(outside / "file")
    assert changed("write('tests/file', 'new'); write('tests/folder/more')") == []
    assert changed("os.remove('tests/file'); os.symlink('a.py', 'tests/file')") == ["tests/file"]


@posix
def test_a_folder_that_becomes_a_link_is_not_entered(changed, folder, tmp_path, put, monkeypatch):
    """Neither the job's own folder, nor one that is swapped just after it was looked at."""
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").touch()

    class Swapping:
        names = frozenset()
        includes = reads = staticmethod(lambda _: True)

        def enters(self, path):
            (folder / path).rename(tmp_path / "moved")
            (folder / path).symlink_to(outside)
            return True

    listing.Listing(file := tmp_path / "listing", str(folder), Swapping()).record()
    assert "private" not in file.read_text() and Path(folder, "tests").is_symlink()
    put("kept")
    swap = f"os.rename({str(folder)!r}, {str(tmp_path / 'old')!r}); "
    swap += f"os.symlink({str(outside)!r}, {str(folder)!r})"
    assert changed(swap, ["*"]) == ["kept", "tests"]


@posix
def test_repaired_files_are_not_looked_for_behind_a_link(run, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "prose.py").write_text("write('private')")
    swap = f"os.rename({str(folder)!r}, {str(tmp_path / 'old')!r}); "
    swap += f"os.symlink({str(outside)!r}, {str(folder)!r})"
    assert run(swap, verify="test -e private")["verify"]["repairedFiles"] == []
    assert (outside / "private").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_any_name_and_depth_can_be_reported(changed):
    deep = "tests/" + "d/" * 100
    script = f"open(b'tests/\\xff\\n', 'w'); os.makedirs('{deep}more'); write('{deep}more/a')"
    assert changed(script) == [deep, "tests/\\xff\n"]


@pytest.mark.parametrize("worktree", [False, True])
def test_nothing_that_ai_cli_itself_does_counts(access, changed, folder, worktree):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    assert changed("pass", ["*"], verify="git status", worktree=worktree) == []


def test_the_walk_also_works_without_descriptors(folder, put, tmp_path, monkeypatch):
    """As on Windows."""
    monkeypatch.setattr(listing, "_HAS_DESCRIPTORS", False)

    class Everything:
        names = frozenset()
        enters = includes = reads = staticmethod(lambda _: True)

    (files := listing.Listing(tmp_path / "listing", str(folder), Everything())).record()
    put("tests/a.py", "new")
    put("tests.txt")
    assert list(files.changes()) == [("tests/a.py", "changed"), ("tests.txt", "added")]


def test_a_change_still_counts_after_cleanup_and_an_unprotected_turn(run, changed, client):
    session = run("write('tests/a.py')", protect=["tests/"], repairs=0)["session_id"]
    assert client.cleanup_processes()["removed"] == 1
    session = run("pass", session_id=session)["session_id"]
    assert changed("pass", session_id=session, fork=True) == ["tests/a.py"]
    assert changed("pass", session_id=session) == ["tests/a.py"]


def test_an_ignored_folder_is_seen_as_the_job_sees_it_through_an_overlay(run, put, folder, client):
    if not client.host.sandbox().can_mount:
        pytest.skip("Overlays do not work here.")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    put(".gitignore", "data/\n")
    for name in ("edited", "deleted", "same", "gone/a", "remade/a", "remade/b"):
        put(f"data/{name}.csv", "old")
    for number in range(200):
        put(f"data/many/{number}")
    script = (
        "import shutil; os.chdir('data'); write('edited.csv'); write('same.csv', 'old')\n"
        "os.remove('deleted.csv'); shutil.rmtree('gone'); shutil.rmtree('remade')\n"
        "os.mkdir('remade'); write('remade/a.csv', 'old'); write('new.csv')"
    )
    result = run(script, protect=["*.csv"], repairs=0, worktree=True, access="workspace")
    assert not Path(result["workdir"], "data/many").exists()
    assert result["error"]["message"] == (
        "Protected files changed: data/deleted.csv (deleted), data/edited.csv (changed), "
        "data/gone/a.csv (deleted), data/new.csv (added), data/remade/b.csv (deleted)."
    )
    assert not any("matches no file" in warning for warning in result["warnings"])
