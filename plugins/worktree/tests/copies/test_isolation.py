"""What a job finds in its worktree, what counts as its changes, and what it cannot disturb."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from aicli_core.api import Client, Host, Refused
from aicli_core.testing import answer, eventually, supervisors

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.mark.usefixtures("way")
def test_a_dirty_checkout_is_copied_and_left_alone(repo, git, work, changes, contents):
    (repo / "a.txt").write_text("stashed\n")
    git("stash")
    (repo / "staged.txt").write_text("staged\n")
    git("add", "staged.txt")
    (repo / "a.txt").write_text("edited\n")
    (repo / "untracked.txt").write_text("untracked\n")
    (repo / ".gitignore").write_text("secret\n")
    (repo / "secret").write_text("key\n")
    before = contents(repo)

    result = work(
        "say(repr((sorted(os.listdir()), Path('a.txt').read_text(), git('stash', 'list'),"
        " git('status', '--porcelain'), git('log', '--format=%s'))))\n"
        "write('lost.txt'); git('stash', '-u'); git('stash', 'clear'); git('reset', '--hard')\n"
        "git('checkout', '-qb', 'mine'); write('committed.txt', 'one\\n'); git('add', '.')\n"
        "git('commit', '-m', 'Mine'); git('branch', '-D', 'main'); write('loose.txt', 'two\\n')"
    )

    files = [".git", ".gitignore", "a.txt", "secret", "staged.txt", "untracked.txt"]
    status = " M a.txt\nA  staged.txt\n?? .gitignore\n?? untracked.txt\n"
    assert answer(result) == repr((files, "edited\n", "", status, "First\n"))
    made = {"committed.txt": b"one\n", "loose.txt": b"two\n"}
    assert result["changes"] == {"files": list(made), "insertions": 2, "deletions": 0}
    assert result["warnings"][-1].endswith(": .gitignore, a.txt, staged.txt, untracked.txt.")
    assert contents(repo) == before
    changes(result["pid"], "apply")
    assert contents(repo) == before | made


def test_new_deleted_renamed_and_binary_files(repo, commit, work, changes):
    (repo / "old").mkdir()
    (repo / "old/gone.txt").write_text("gone\n")
    commit()
    result = work(
        "os.rename('a.txt', 'b.txt'); os.remove('old/gone.txt')\n"
        "Path('image.bin').write_bytes(bytes(range(256)))"
    )
    files = ["a.txt", "b.txt", "image.bin", "old/gone.txt"]
    assert result["changes"] == {"files": files, "insertions": 0, "deletions": 1}
    diff = changes(result["pid"])["diff"]
    assert all(part in diff for part in ("rename to b.txt", "-gone", "Binary files"))
    changes(result["pid"], "apply")
    assert sorted(os.listdir(repo)) == [".git", "b.txt", "image.bin"]
    assert (repo / "image.bin").read_bytes() == bytes(range(256))


def test_a_subfolder_reports_paths_from_the_root(repo, work, changes):
    (repo / "empty").mkdir()
    result = work("write('x', 'x'); write('../y', 'y')", work_folder=repo / "empty")
    assert result["changes"]["files"] == ["empty/x", "y"]
    changes(result["pid"], "apply")
    assert (repo / "empty/x").read_text() == "x"


def test_a_folder_outside_git_or_ignored_by_it_is_refused(folder, git, start, client):
    with pytest.raises(Refused, match="inside a git repository"):
        start("pass", worktree=True)
    git("init")
    (folder / ".gitignore").write_text("build/\n")
    (folder / "build").mkdir()
    with pytest.raises(Refused, match="ignores"):
        start("pass", worktree=True, work_folder=folder / "build")
    assert client.list_processes() == []


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_an_empty_repository(folder, git, work, changes, object_format):
    git("init", f"--object-format={object_format}")
    result = work("write('first', '1'); git('add', '.'); git('commit', '-m', 'First')")
    changes(result["pid"], "apply")
    assert git("status", "--porcelain") == b"?? first\n"


def test_a_shallow_clones_linked_worktree(repo, git, work, tmp_path):
    git("commit", "--allow-empty", "-m", "Second")
    git("clone", "--depth=1", repo.as_uri(), tmp_path / "shallow")
    git("worktree", "add", "--detach", tmp_path / "linked", cwd=tmp_path / "shallow")
    result = work("say(git('log', '--format=%s'))", work_folder=tmp_path / "linked")
    assert answer(result) == "Second\n"


def test_inherited_git_variables_reach_nothing(repo, work, changes, contents, monkeypatch):
    before = contents(repo)
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(repo))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    result = work("write('new', 'x'); git('add', '.'); git('commit', '-m', 'Mine')")
    changes(result["pid"], "apply")
    assert contents(repo) == before | {"new": b"x"}


@posix_only
def test_hooks_filters_and_line_endings_change_no_byte(repo, git, work, changes, home):
    hooks = home / "hooks"
    hooks.mkdir()
    for name in ("post-checkout", "post-index-change", "reference-transaction", "pre-commit"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch '{home}/hook-ran'\nexit 1\n")
        (hooks / name).chmod(0o755)
    (home / ".gitconfig").write_text(
        f"[core]\nhooksPath = {hooks}\nautocrlf = true\nsafecrlf = true\n[commit]\ngpgSign = true\n"
        "[diff]\nexternal = false\nnoprefix = true\n[color]\nui = always\n"
        '[filter "shout"]\nsmudge = tr a-z A-Z\nclean = false\nrequired = true\n'
    )
    (repo / ".gitattributes").write_text("* text=auto\n*.f filter=shout -diff\n")
    (repo / "mixed.f").write_bytes(b"\xef\xbb\xbfone\r\ntwo\nthree\r\n")
    result = work("edit('two', '2', 'mixed.f'); edit('line 1\\n', 'first\\n')")
    assert "+++ b/mixed.f" in changes(result["pid"])["diff"]
    changes(result["pid"], "apply")
    assert (repo / "mixed.f").read_bytes() == b"\xef\xbb\xbfone\r\n2\nthree\r\n"
    assert (repo / "a.txt").read_bytes().startswith(b"first\nline 2\n")
    assert not (home / "hook-ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
def test_odd_names(repo, work, changes):
    names = ["-rf", "a b", "tab\there", "new\nline", 'q"uote', "*", ":(top)x", "é", "bad\udcff"]
    for name in names:
        (repo / name).write_text("old\n")
    result = work(f"for name in {names!a}: write(name, 'new\\n')")
    assert result["changes"]["files"] == sorted([*names[:-1], "bad\\xff"])
    changes(result["pid"], "apply")
    assert {(repo / name).read_text() for name in names} == {"new\n"}


@posix_only
@pytest.mark.usefixtures("way")
def test_modes_links_and_changes_of_kind(repo, commit, work, changes):
    for name in ("private", "tool", "to-folder"):
        (repo / name).write_text(name)
    (repo / "private").chmod(0o600)
    (repo / "tool").chmod(0o640)
    for name in ("to-file", "to-link"):
        (repo / name / "deep").mkdir(parents=True)
        (repo / name / "deep/inner").write_text(name)
    (repo / "link").symlink_to("nowhere")
    commit()
    result = work(
        "import shutil; write('private', 'new'); os.chmod('tool', 0o755)\n"
        "os.remove('link'); os.symlink('a.txt', 'link')\n"
        "os.remove('to-folder'); os.mkdir('to-folder'); write('to-folder/inner', 'in')\n"
        "shutil.rmtree('to-file'); write('to-file', 'file')\n"
        "shutil.rmtree('to-link'); os.symlink('to-folder', 'to-link')"
    )
    changes(result["pid"], "apply")
    assert [(repo / name).stat().st_mode & 0o777 for name in ("private", "tool")] == [0o600, 0o750]
    assert os.readlink(repo / "link") == "a.txt"
    assert (repo / "to-file").read_text() == "file"
    assert (repo / "to-link/inner").read_text() == "in"


def test_the_agents_own_repositories_count(repo, work):
    result = work(
        "git('init', 'app'); write('app/main'); git('init', 'app/in'); write('app/in/deep')"
    )
    assert result["changes"]["files"] == ["app/in/deep", "app/main"]


def test_every_kind_of_ignore_rule_holds(repo, work, home):
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.global\n")
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text("*.local\n")
    result = work("write('a.global'); write('a.local'); write('kept')")
    assert result["changes"]["files"] == ["kept"]
    assert result["warnings"][0].endswith("are not in changes: a.global, a.local.")


def test_work_survives_the_loss_of_both_histories(repo, git, work, changes):
    result = work("edit('line 1\\n', 'first\\n'); os.rename('.git', '../moved')")
    git("commit", "--amend", "-m", "Rewritten")
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "--prune=now")
    changes(result["pid"], "apply")
    assert (repo / "a.txt").read_text().startswith("first\n")


def test_a_state_folder_inside_the_repository_is_not_copied(repo):
    client = Client(Host(state_dir=repo / "state"))
    result = client.run(
        "say(repr(sorted(os.listdir())))", work_folder=repo, model="standin", worktree=True, wait=99
    )
    assert answer(result) == "['.git', 'a.txt']"


def test_what_passed_verify_is_applied_less_caches(repo, work, changes):
    verify = "echo formatted > mine && mkdir __pycache__ && echo > __pycache__/mine.pyc"
    result = work("write('mine')", verify=verify)
    assert (result["changes"]["files"], result.get("warnings")) == (["mine"], None)
    changes(result["pid"], "apply")
    assert (repo / "mine").read_text().strip() == "formatted"


@pytest.mark.usefixtures("way")
def test_a_killed_job_keeps_its_work(repo, start, client, changes):
    pid = start("write('half', 'x'); say('ready'); time.sleep(600)", worktree=True)
    eventually(lambda: client.get_result(pid).get("agentOutput"))
    with pytest.raises(Refused, match="still running"):
        changes(pid, "apply")
    client.kill_process(pid)
    assert client.get_result(pid)["changes"]["files"] == ["half"]


def test_a_job_whose_supervisor_died_keeps_its_work(repo, start, client, changes, tmp_path):
    pid = start(f"say('ready'); until({str(tmp_path / 'go')!r}); write('late')", worktree=True)
    eventually(lambda: client.get_result(pid).get("agentOutput"))
    for supervisor in supervisors(client, pid):
        supervisor.kill()
    (tmp_path / "go").touch()
    assert client.wait([pid])[0]["changes"]["files"] == ["late"]
    changes(pid, "apply")
    assert (repo / "late").exists()


def test_a_worktree_that_cannot_be_made_leaves_nothing(repo, run, home, changes):
    (repo / ".git/index").write_bytes(b"damaged")
    result = run("write('never')", worktree=True)
    assert "git failed" in result["error"]["message"]
    assert [path for path in (home / "state/worktrees").iterdir() if path.is_dir()] == []
    with pytest.raises(Refused, match="never started"):
        changes(result["pid"])


def test_a_worktree_that_vanished_is_not_taken_for_deleted_files(repo, run, client, changes):
    script = "import shutil; tree = os.getcwd(); os.chdir('/'); shutil.rmtree(tree)"
    pid = run(script, worktree=True)["pid"]
    with pytest.raises(Refused, match="is gone"):
        changes(pid, "apply")
    changes(pid, "discard")
    assert client.cleanup_processes()["removed"] == 1
    assert (repo / "a.txt").exists()


def test_ten_jobs_at_once(repo, start, client, changes):
    pids = [start(f"write('file-{n}', '{n}')", worktree=True) for n in range(10)]
    files = [result["changes"]["files"] for result in client.wait(pids)]
    assert files == [[f"file-{n}"] for n in range(10)]


def test_an_ignored_file_that_the_agent_tracks_is_a_change(repo, git, work, changes):
    (repo / ".gitignore").write_text("*.txt\n")
    result = work(
        "git('mv', 'a.txt', 'b.txt'); write('c.txt'); git('add', '-f', 'c.txt')\n"
        "git('commit', '-m', 'Mine')"
    )
    assert result["changes"]["files"] == ["a.txt", "b.txt", "c.txt"]
    changes(result["pid"], "apply")
    assert (repo / "b.txt").read_text().startswith("line 1\n")


def test_a_sparse_partial_clones_absent_files_are_not_deleted(repo, git, work, changes, tmp_path):
    for name in ("in", "out"):
        (repo / name).mkdir()
        (repo / name / "file").write_text(name)
    git("add", ".")
    git("commit", "-m", "Second")
    git("config", "uploadpack.allowFilter", "true")
    sparse = tmp_path / "sparse"
    git("clone", "--filter=blob:none", "--sparse", repo.as_uri(), sparse)
    git("sparse-checkout", "set", "--sparse-index", "in", cwd=sparse)
    (sparse / "in/file").write_text("mine")
    result = work(
        "write('in/new'); git('add', '.'); git('commit', '-m', 'Mine')\n"
        "say(git('diff', '--name-status', '--no-renames', 'origin/main', 'HEAD'))",
        work_folder=sparse,
    )
    assert answer(result) == "M\tin/file\nA\tin/new\n"
    changes(result["pid"], "apply")
    assert git("status", "--porcelain", cwd=sparse) == b" M in/file\n?? in/new\n"


def test_git_in_the_copy_of_a_submodule_stays_in_the_copy(repo, git, work, contents, tmp_path):
    git("clone", repo, tmp_path / "library")
    git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "lib")
    before = contents(repo)
    result = work("git('rm', 'a.txt'); git('commit', '-m', 'Mine')", work_folder=repo / "lib")
    assert result["changes"]["files"] == ["a.txt"]
    assert contents(repo) == before


@posix_only
def test_a_filtered_file_is_whole_and_clean_in_the_copy(repo, git, work, changes):
    for direction in ("clean", "smudge"):
        git("config", f"filter.store.{direction}", "tr a-z n-za-m")
    (repo / ".gitattributes").write_text("*.big filter=store\n")
    (repo / "data.big").write_text("real\n")
    git("add", ".")
    git("commit", "-m", "Second")
    result = work("say(git('log', '--format=%s')); edit('real', 'really', 'data.big')")
    assert answer(result) == "Second\nFirst\n"
    changes(result["pid"], "apply")
    assert (repo / "data.big").read_text() == "really\n"


@posix_only
def test_private_files_and_folders_stay_private(repo, commit, work, changes):
    def modes(*names):
        return [(repo / name).stat().st_mode & 0o777 for name in names]

    for name in ("rewritten", "narrowed"):
        (repo / name).write_text(name)
    commit()
    (repo / "private").mkdir(0o700)
    (repo / "private/key").write_text("made up")
    for name in ("private/key", "rewritten"):
        (repo / name).chmod(0o600)
    first = work(
        "assert not (os.stat('private').st_mode | os.stat('private/key').st_mode) & 0o077\n"
        "write('rewritten', 'new'); git('stash'); git('stash', 'pop')\n"
        "os.chmod('narrowed', 0o400)\n"
        "os.rename('private', 'conf'); os.umask(0o077); os.mkdir('new'); write('new/key')"
    )
    second = work("assert os.stat('new/key').st_mode & 0o777 == 0o600", after=[first["pid"]])
    changes(second["pid"], "apply")
    assert modes("conf", "new") == [0o700, 0o700]
    assert modes("conf/key", "new/key", "rewritten", "narrowed") == [0o600, 0o600, 0o600, 0o400]
    assert not (repo / "private").exists()


@posix_only
def test_no_permission_comes_from_a_discarded_job_or_another_umask(repo, work, changes):
    before = (repo / "a.txt").stat().st_mode
    first = work("write('one')")
    umask = os.umask(0o077)
    try:
        second = work("write('two')", after=[first["pid"]])
    finally:
        os.umask(umask)
    changes(second["pid"], "apply")
    assert (repo / "a.txt").stat().st_mode == before
    third = work("os.chmod('a.txt', 0o600)")
    changes(third["pid"], "apply")
    assert (repo / "a.txt").stat().st_mode & 0o777 == 0o600
    (repo / "a.txt").chmod(before)
    changes(work("write('three')", session_id=third["session_id"])["pid"], "apply")
    assert (repo / "a.txt").stat().st_mode == before


def test_huge_untracked_files_are_left_out_or_refused(repo, work, run, changes):
    def make(name, megabytes):
        with (repo / name).open("wb") as file:
            file.truncate(megabytes * 10**6)

    make("huge", 4000)
    result = work("assert not os.path.exists('huge'); write('new')")
    assert result["warnings"] == ["Untracked files over 25 MB were left out of the worktree: huge."]
    for number in range(11):
        make(f"part-{number}", 24)
    assert "over 250 MB" in run("pass", worktree=True)["error"]["message"]
    changes(result["pid"], "apply")
    assert (repo / "huge").stat().st_size == 4000 * 10**6


def test_a_home_folder_in_git_keeps_its_untracked_files(repo, work, changes, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(repo))
    for name in (".ssh", "project"):
        (repo / name).mkdir()
        (repo / name / "file").write_text(name)
    assert answer(work("say(repr(sorted(os.listdir())))")) == "['.git', 'a.txt']"
    script = "write('file', 'new'); say(repr(sorted(os.listdir('..'))))"
    result = work(script, work_folder=repo / "project")
    assert answer(result) == "['.git', 'a.txt', 'project']"
    changes(result["pid"], "apply")
    assert (repo / "project/file").read_text() == "new"


@pytest.mark.skipif(os.name != "posix" or os.getuid() == 0, reason="needs an unreadable file")
def test_an_unreadable_untracked_file_is_left_out(repo, work, changes):
    (repo / "locked").touch(0)
    result = work("write('new')")
    assert result["warnings"] == ["Unreadable files were left out of the worktree: locked."]
    assert changes(result["pid"], "apply")["changes"]["files"] == ["new"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid these names")
@pytest.mark.usefixtures("way")
def test_folders_whose_names_are_not_utf8(repo, git, work, changes):
    git("init", "nested\udce9")
    result = work("os.mkdir('d\\udce9', 0o700); write('d\\udce9/new', 'x')")
    changes(result["pid"], "apply")
    assert (repo / "d\udce9/new").read_text() == "x"


def test_worktrees_avoid_the_space_in_the_macos_state_folder(repo, tmp_path):
    state = tmp_path / "Library/Application Support/ai-cli"
    client = Client(Host(state_dir=state))
    arguments = {"work_folder": repo, "model": "standin", "wait": 99}
    first = client.run("write('one'); say(os.getcwd())", worktree=True, **arguments)
    assert answer(first).startswith(str(tmp_path / "Library/ai-cli/worktrees"))
    second = client.run("say(os.getcwd())", session_id=first["session_id"], **arguments)
    assert answer(second) == answer(first)


def test_preparing_a_job_imports_all_that_finishing_it_needs(repo, work, client):
    script = (
        "import sys; from aicli_core.api import Host; import aicli_plugin_worktree.lifecycle\n"
        "host = Host(); job = host.job(int(sys.argv[1])); sys.meta_path[:] = [sys.__loader__]\n"
        "print(aicli_plugin_worktree.finish_job(job, host).result['changes']['files'])"
    )
    (repo / "mine").write_text("mine")
    result = work("git('clean', '-f'); say(os.getcwd())")
    Path(answer(result), "late").touch()
    shown = subprocess.check_output([sys.executable, "-c", script, str(result["pid"])], text=True)
    assert shown.strip() == "['late']"
