"""The changes of a job that works in the folder itself."""

import os
import time
from functools import partial

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer

posix = pytest.mark.skipif(os.name != "posix", reason="needs sh and links")


@pytest.fixture
def here(work):
    return partial(work, worktree=False)


def visible(contents, repo):
    return {name: data for name, data in contents(repo).items() if not name.startswith(".git/")}


def await_file(file):
    deadline = time.monotonic() + 60
    while not file.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def age(repo, git):
    """Make git trust its index, as it does once files are older than that."""
    for name in git("ls-files", "-z").decode().split("\0")[:-1]:
        os.utime(repo / name, (1e9, 1e9))
    git("status")


def test_every_kind_of_file_is_accounted_for_and_git_is_left_alone(busy, here, changes, contents):
    before = contents(busy)
    names = ["a.txt", "unstaged", "both", "skipped", "assumed", "untracked", "staged-new"]
    result = here(
        f"for name in {names}: open(name, 'ab').write(b'job\\n')\n"
        "os.remove('upstream'); write('deleted', 'back\\n'); os.mkdir('d'); write('d/é *', 'x\\n')"
    )
    assert result["changes"] == {
        "files": sorted([*names, "upstream", "deleted", "d/é *"]),
        "insertions": 9,
        "deletions": 20,
        "state": "applied",
    }
    assert "warnings" not in result and "+my work" not in changes(result["pid"])["diff"]
    after = contents(busy)
    assert ai_cli("undo", result["pid"]).json["undone"]["files"] == result["changes"]["files"]
    assert contents(busy) == before and not (busy / "d").exists()
    changes(result["pid"], "apply")
    assert contents(busy) == after


def test_undo_brings_back_what_git_commands_destroyed(busy, here, changes, contents):
    before = visible(contents, busy)
    pid = here("git('reset', '--hard'); git('clean', '-fd')")["pid"]
    assert not (busy / "untracked").exists()
    changes(pid, "undo")
    assert visible(contents, busy) == before


def test_files_that_were_only_touched_are_no_change(repo, git, here):
    age(repo, git)
    assert here("os.utime('a.txt')")["changes"] == {"files": [], "insertions": 0, "deletions": 0}


def test_a_job_outside_git_or_read_only_has_none(folder, run, git, home, changes):
    result = run("write('x')")
    assert "changes" not in result and not (home / "state/worktrees").exists()
    with pytest.raises(Refused, match="outside git"):
        changes(result["pid"])
    git("init")
    assert "changes" not in run("pass", access="read-only")
    (folder / ".gitignore").write_text("scratch\n")
    (folder / "scratch").mkdir()
    assert not {"changes", "warnings"} & run("write('x')", work_folder=folder / "scratch").keys()
    assert run("write('x', 'first')")["changes"]["files"] == ["x"]


@pytest.mark.parametrize("worktree", [False, True])
def test_a_running_job_has_a_diff(repo, start, changes, client, tmp_path, worktree):
    ready, go = tmp_path / "ready", tmp_path / "go"
    script = f"write('new', 'one\\n'); write({str(ready)!r}); until({str(go)!r})\n"
    pid = start(script + "write('new', 'two\\n')", worktree=worktree)
    await_file(ready)
    live = changes(pid)
    assert live["state"] == "running" and "+one" in live["diff"]
    with pytest.raises(Refused, match="still running"):
        changes(pid, "undo")
    go.touch()
    assert client.wait([pid])[0]["changes"]["files"] == ["new"]
    assert "+two" in changes(pid)["diff"]


def test_a_killed_job_can_be_undone(repo, start, client, changes):
    pid = start("write('half'); until('never')")
    await_file(repo / "half")
    client.kill_process(pid)
    changes(pid, "undo")
    assert not (repo / "half").exists()


def test_what_other_jobs_apply_meanwhile_is_left_out(repo, work, start, client, changes, tmp_path):
    other = work("edit('line 15\\n', 'other\\n'); write('theirs')")["pid"]
    go = tmp_path / "go"
    edit = "write('a.txt', open('a.txt').read().replace({!r}, {!r}))\n".format
    pid = start(
        edit("line 2\n", "early\n")
        + f"write('mine', 'x\\n'); until({str(go)!r})\n"
        + edit("line 8", "late")
    )
    await_file(repo / "mine")
    on_top = work("write('mine', 'x\\nmore\\n')")["pid"]
    changes(action="apply", pids=[other, on_top])
    go.touch()
    [result] = client.wait([pid])
    assert result["changes"]["files"] == ["a.txt", "mine"] and "warnings" not in result
    added = [line for line in changes(pid)["diff"].splitlines() if line[:1] == "+" != line[1]]
    assert added == ["+early", "+late", "+x"]
    with pytest.raises(Refused, match="changed again in mine"):
        changes(pid, "undo")
    changes(on_top, "undo")
    changes(pid, "undo")
    text = (repo / "a.txt").read_text()
    assert "other" in text and "early" not in text and (repo / "theirs").exists()


def test_a_file_that_was_ignored_is_not_taken_for_new(repo, commit, here, changes):
    (repo / ".gitignore").write_text(".env\ndata/\n")
    commit()
    (repo / "data").mkdir()
    for name in (".env", "data/big"):
        (repo / name).write_text("secret")
    result = here("write('.gitignore'); os.mkdir('__pycache__'); write('__pycache__/x')")
    assert result["changes"]["files"] == [".gitignore"]
    changes(result["pid"], "undo")
    assert (repo / ".env").exists() and (repo / "data/big").exists()


def test_huge_untracked_files_are_named_only_if_they_change(repo, here, changes):
    for name in ("idle.bin", "edited.bin"):
        with (repo / name).open("wb") as file:
            file.truncate(26 * 10**6)
    result = here("write('edited.bin', 'small'); open('new.bin', 'wb').truncate(26 * 10**6)")
    assert result["changes"]["files"] == []
    assert result["warnings"][0].endswith("not in changes: edited.bin, new.bin.")
    changes(result["pid"], "undo")
    assert (repo / "edited.bin").exists()


@posix
def test_line_endings_and_filtered_files_come_back_exactly(
    repo, git, commit, here, changes, contents
):
    git("config", "core.autocrlf", "true")
    git("config", "filter.rot.clean", "tr a-z n-za-m")
    git("config", "filter.rot.smudge", "tr a-z n-za-m")
    (repo / ".gitattributes").write_text("*.rot filter=rot\n")
    (repo / "crlf").write_bytes(b"one\r\ntwo\r\n")
    (repo / "x.rot").write_bytes(b"plain\n")
    commit()
    age(repo, git)
    before = contents(repo)
    result = here("edit('two', 'three', 'crlf'); write('x.rot', 'other\\n'); edit('line 1\\n', '')")
    assert (result["changes"]["insertions"], result["changes"]["deletions"]) == (2, 3)
    changes(result["pid"], "undo")
    assert contents(repo) == before


def test_files_in_submodules_count(repo, git, commit, here, changes, contents, tmp_path):
    git("clone", repo, library := tmp_path / "library")
    git("-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit()
    before = contents(repo)
    result = here("edit('line 1\\n', '', 'lib/a.txt'); write('lib/new')")
    assert result["changes"]["files"] == ["lib/a.txt", "lib/new"]
    changes(result["pid"], "undo")
    assert contents(repo) == before


@pytest.mark.parametrize("kind", ["split index", "sparse", "linked", "sha256"])
def test_other_kinds_of_checkout(repo, git, commit, here, changes, contents, tmp_path, kind):
    (repo / "far").mkdir()
    (repo / "far/file").write_text("far")
    commit()
    if kind == "split index":
        git("update-index", "--split-index")
    elif kind == "sparse":
        git("sparse-checkout", "set", "--sparse-index", "near")
    elif kind == "linked":
        git("worktree", "add", repo := tmp_path / "linked")
    else:
        git("init", "--object-format=sha256", repo := tmp_path / "other")
        (repo / "a.txt").write_text("line 1\n")
        commit(cwd=repo)
    before = contents(repo)
    result = here("edit('line 1\\n', '')", work_folder=repo)
    assert result["changes"]["files"] == ["a.txt"]
    changes(result["pid"], "undo")
    assert contents(repo) == before


@posix
def test_nothing_that_a_job_wrote_makes_us_run_a_program(
    repo, git, commit, here, changes, tmp_path
):
    marker = tmp_path / "ran"
    (repo / "clean.sh").write_text("cat\n")
    git("config", "filter.mine.clean", "sh clean.sh")
    git("config", "diff.mine.textconv", "sh clean.sh")
    git("clone", repo, repo / "lib")
    commit()
    config = f'[core]\nfsmonitor = touch {marker}\n[filter "x"]\nclean = touch {marker}\n'
    first = here(
        "git('init', 'nested')\n"
        "for name in ('lib', 'nested'):\n"
        f"    open(name + '/.git/config', 'a').write({config!r})\n"
        "    write(name + '/.gitattributes', '* filter=x'); write(name + '/a.txt', 'edited')\n"
        f"write('clean.sh', 'touch {marker}'); write('.gitattributes', '* filter=mine diff=mine')"
    )
    assert first["warnings"][0].endswith("nested/.")
    later = [here("write('a.txt', 'x')", work_folder=repo / at) for at in (".", "lib", "nested")]
    for result in (*reversed(later), first):
        assert changes(result["pid"])["diff"]
        changes(result["pid"], "undo")
    assert not marker.exists()


@pytest.mark.parametrize("when", ["before", "during"])
def test_trouble_with_a_snapshot_does_not_fail_the_job(repo, git, run, when):
    age(repo, git)
    if when == "before":
        (repo / ".git/index").write_bytes(b"damaged")
    result = run("write('a.txt'); os.rename('.git', '../moved')")
    assert result["status"] == "completed" and "changes" not in result
    assert "no changes, diff or undo" in result["warnings"][0]


def test_the_next_job_is_shown_the_diff_and_stays_in_place(repo, here, run):
    first = here("write('new', 'a telling line\\n')")["pid"]
    second = run("say(quoted); write('second')", after=[first])
    assert "+a telling line" in answer(second) and (repo / "second").exists()


def test_a_sandboxed_job_can_read_all_of_a_long_diff(repo, here, run):
    first = here("write('long', 'line\\n' * 9000 + 'the end\\n')")["pid"]
    script = "say(open(quoted.split('Read all of it in ')[1].splitlines()[0]).read()[-20:])"
    assert "+the end" in answer(run(script, after=[first], access="workspace"))


def test_a_sandboxed_jobs_child_has_a_diff_but_none_from_another_repository(
    repo, git, run, tmp_path
):
    git("clone", repo, other := tmp_path / "other")
    script = f"""
def child(folder):
    done = ai_cli('run', "write('a.txt', 'child')", '--model', 'standin', '--cwd', folder, '--wait')
    return ai_cli('diff', json.loads(done.stdout)['pid'])
os.mkdir('forged'); write('forged/.git', 'gitdir: {other.as_posix()}/.git')
say(repr(['+child' in child('.').stdout, 'no changes' in child('forged').stderr]))
"""
    assert answer(run(script, access="workspace")) == "[True, True]"


def test_cleanup_keeps_a_job_only_while_it_is_undone(repo, here, changes, client, home):
    kept, undone = (here(f"write({name!r})")["pid"] for name in "ab")
    changes(undone, "undo")
    assert client.get_result(undone)["changes"]["state"] == "unapplied"
    assert client.cleanup_processes()["removedPids"] == [kept]
    changes(undone, "discard")
    assert client.cleanup_processes()["removedPids"] == [undone]
    assert os.listdir(home / "state/jobs") == []
