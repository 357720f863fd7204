"""`diff`, `apply`, `discard` and `cleanup`."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import AI_CLI, ai_cli, answer
from aicli_core.testing.mcp_client import call, mcp_server


def replace_in(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def test_concurrent_applies_all_land_beside_the_users_edits(repo, work, git):
    pids = [work(f"edit('line {n}\\n', 'job {n}\\n')")["pid"] for n in (1, 6, 11, 16)]
    replace_in(repo / "a.txt", "line 20", "mine")
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda pid: ai_cli("apply", pid), pids))
    assert [reply.json["state"] for reply in replies] == ["applied"] * 4
    lines = (repo / "a.txt").read_text().splitlines()
    assert [*lines[::5], lines[-1]] == ["job 1", "job 6", "job 11", "job 16", "mine"]
    assert git("status", "--porcelain") == b" M a.txt\n"


def test_a_conflict_changes_nothing_and_can_be_retried(repo, work, changes, contents):
    pid = work("edit('line 5\\n', 'job\\n'); write('0-first', 'x')")["pid"]
    replace_in(repo / "a.txt", "line 5\n", "mine\n")
    before = contents(repo)
    refused = ai_cli("apply", pid)
    assert refused.returncode == 1
    assert "conflicts with the folder in a.txt." in refused.stderr
    assert contents(repo) == before
    replace_in(repo / "a.txt", "mine\n", "line 5\n")
    changes(pid, "apply")
    assert "job\n" in (repo / "a.txt").read_text()


def test_an_edit_follows_a_file_that_was_renamed_and_committed_since(repo, work, changes, git):
    pid = work("edit('line 5\\n', 'job\\n')")["pid"]
    git("mv", "a.txt", "b.txt")
    git("commit", "-m", "Rename")
    changes(pid, "apply")
    assert git("status", "--porcelain") == b" M b.txt\n"


@pytest.mark.parametrize("mine", ["thing", "thing/inside"])
@pytest.mark.parametrize("theirs", ["thing", "thing/inside"])
def test_an_ignored_file_is_never_overwritten(repo, work, changes, contents, mine, theirs):
    pid = work(
        f"edit('line', 'job'); Path({theirs!r}).parent.mkdir(exist_ok=True); write({theirs!r}, 'j')"
    )["pid"]
    (repo / ".gitignore").write_text("thing\n")
    (repo / mine).parent.mkdir(exist_ok=True)
    (repo / mine).write_text("mine")
    before = contents(repo)
    with pytest.raises(Refused, match=r"Nothing was applied.*thing"):
        changes(pid, "apply")
    assert contents(repo) == before


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks")
def test_nothing_is_written_through_a_link(repo, work, changes, tmp_path):
    pid = work("os.mkdir('out'); write('out/file')")["pid"]
    (repo / ".gitignore").write_text("out\n")
    (tmp_path / "elsewhere").mkdir()
    (repo / "out").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(Refused, match="in the way of out/file"):
        changes(pid, "apply")
    assert os.listdir(tmp_path / "elsewhere") == []


def test_a_failure_half_way_is_undone(repo, commit, work, changes, contents, monkeypatch):
    for name in ("gone", "z-locked"):
        (repo / name).write_text(name)
    commit()
    pid = work(
        "os.remove('gone'); edit('1', '2'); os.mkdir('new'); write('new/b'); write('z-locked')"
    )["pid"]
    before, rename = contents(repo), Path.replace

    def rename_unless_locked(source, target):
        if target == repo / "z-locked":
            raise PermissionError("z-locked is in use")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_unless_locked)
    with pytest.raises(Refused, match="Nothing was applied: z-locked is in use"):
        changes(pid, "apply")
    assert contents(repo) == before
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "gone", "z-locked"]


def test_each_job_is_applied_or_discarded_once(repo, work, run, changes):
    kept, dropped = (work(f"write({name!r})", name="twin")["pid"] for name in ("kept", "dropped"))
    with pytest.raises(Refused, match="Several jobs"):
        changes("twin", "apply")
    changes(kept, "apply")
    assert ai_cli("discard", dropped).json == {"pid": dropped, "state": "discarded"}
    assert "applied before" in changes(kept, "apply")["message"]
    with pytest.raises(Refused, match="was applied"):
        changes(kept, "discard")
    with pytest.raises(Refused, match="was discarded"):
        changes(dropped, "apply")
    with pytest.raises(Refused, match="it is read-only"):
        changes(run("pass", access="read-only")["pid"])
    assert sorted(os.listdir(repo)) == [".git", "a.txt", "kept"]


def test_cleanup_keeps_only_unapplied_work(repo, work, changes, client, home):
    idle, applied, discarded = (work(s)["pid"] for s in ("pass", "write('a')", "write('b')"))
    cleaned = client.cleanup_processes([idle, applied, discarded])
    assert cleaned["removedPids"] == [idle]
    assert all("unapplied changes" in kept["reason"] for kept in cleaned["kept"])
    changes(applied, "apply")
    changes(discarded, "discard")
    assert client.cleanup_processes()["removedPids"] == [applied, discarded]
    assert [path for path in (home / "state/worktrees").iterdir() if path.is_dir()] == []


def test_a_job_below_full_access_cannot_apply_or_discard(repo, work, run):
    pid = work("write('new')")["pid"]
    script = f"say(repr([ai_cli(a, {pid}).returncode for a in ('diff', 'apply', 'discard')]))"
    assert answer(run(script, access="workspace", after=[pid])) == "[0, 1, 1]"
    assert not (repo / "new").exists()


def test_the_exact_patch_suits_git_apply(repo, work, git):
    pid = work("Path('bin').write_bytes(b'\\0\\xff'); Path('latin').write_bytes(b'\\xe9')")["pid"]
    git("apply", input=subprocess.check_output([*AI_CLI, "diff", str(pid), "--patch"]))
    assert [(repo / name).read_bytes() for name in ("bin", "latin")] == [b"\0\xff", b"\xe9"]


@pytest.mark.skipif(os.name != "posix", reason="needs a pty")
def test_a_terminal_gets_colour_but_none_of_the_files_control_codes(repo, work):
    pid = work("write('new', '\\x1b]0;title\\x07 \\x9b2J\\n')")["pid"]
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        subprocess.run([*AI_CLI, "diff", str(pid)], stdout=writer, check=True)
        shown = b""
        while b"2J" not in shown:
            shown += reader.read(10_000)
    assert b"\x1b[32m" in shown
    assert rb"+\x1b]0;title\x07 \x9b2J" in shown


@pytest.mark.anyio
async def test_large_changes_fit_mcp_replies(repo, work, changes):
    pid = work("for n in range(900): write(f'some-long-file-name-{n}', f'é\"{n}\\n')")["pid"]
    async with mcp_server() as server:
        summary = (await call(server, "get_result", pid=pid))["changes"]
        assert len(summary["files"]) + summary["moreFiles"] == summary["insertions"] == 900
        pages = [await call(server, "changes", pid=pid)]
        while "nextOffset" in pages[-1]:
            pages.append(await call(server, "changes", pid=pid, offset=pages[-1]["nextOffset"]))
        assert len(pages) > 1
        assert "".join(page["diff"] for page in pages) == changes(pid)["diff"]
        await call(server, "changes", pid=pid, action="apply")
    assert len(list(repo.glob("some-*"))) == 900


def test_cleanup_keeps_commits_that_the_agent_did_not_leave_checked_out(
    repo, git, work, changes, client
):
    git("checkout", "-b", "users-own")
    git("commit", "--allow-empty", "-m", "Not the agent's")
    git("checkout", "main")
    result = work(
        "git('checkout', '-b', 'side'); write('x'); git('add', '.'); git('commit', '-m', 'Side')\n"
        "git('checkout', 'main'); write('y'); git('stash', '-u'); write('z')"
    )
    assert result["warnings"][0].endswith("are not in changes: side, stash.")
    changes(result["pid"], "apply")
    assert "unapplied commits on side, stash" in client.cleanup_processes()["kept"][0]["reason"]
    changes(result["pid"], "discard")
    assert client.cleanup_processes()["removed"] == 1
    assert (repo / "z").exists()


def test_the_result_says_what_became_of_the_changes(repo, work, changes, client):
    first = work("write('one')")
    second, third = (work(f"write({n!r})", after=[first["pid"]])["pid"] for n in "xy")
    changes(second, "apply")
    changes(third, "discard")
    states = [result["changes"]["state"] for result in client.wait([first["pid"], second, third])]
    assert states == ["applied", "applied", "discarded"]


def test_cleanup_keeps_an_ignored_file_that_is_a_jobs_only_work(repo, work, changes, client):
    (repo / ".gitignore").write_text("*.pdf\n")
    first = work("write('report.pdf'); say(os.path.abspath('report.pdf'))")
    assert "report.pdf" in changes(first["pid"], "apply")["warnings"][0]
    assert "report.pdf" in client.cleanup_processes()["kept"][0]["reason"]
    second = work("write('more')", session_id=first["session_id"])["pid"]
    changes(second, "apply")
    assert client.cleanup_processes()["removedPids"] == [first["pid"]]
    assert os.path.exists(answer(first))
    changes(second, "discard")
    assert client.cleanup_processes()["removedPids"] == [second]


def test_cleanup_keeps_work_inside_a_submodule(repo, git, work, client):
    git("init", "lib")
    assert work("write('lib/fix')")["changes"]["files"] == ["lib/fix"]
    assert "unapplied changes" in client.cleanup_processes()["kept"][0]["reason"]


def test_caches_and_by_products_do_not_hold_up_cleanup(repo, work, changes, client):
    (repo / ".gitignore").write_text("__pycache__\nnode_modules\n*.o\ndist\n")
    caches = work(
        "for name in ('p/__pycache__/a', 'node_modules/b', 'env/pyvenv.cfg', 'env/c', 'dist/d'):\n"
        "    os.makedirs(os.path.dirname(name), exist_ok=True); write(name)\n"
        "write('env/.gitignore', '*'); os.mkdir('env/bin'); write('env/bin/python')",
        verify="echo > made-by-verify.o",
    )
    assert "warnings" not in caches
    assert client.cleanup_processes()["removed"] == 1


def test_cleanup_keeps_an_ignored_file_made_beside_real_changes(repo, work, changes, client):
    (repo / ".gitignore").write_text("*.csv\n")
    pid = work(
        "write('a.py'); write('data.csv')", verify="echo > by-product.csv && echo >> data.csv"
    )["pid"]
    assert changes(pid, "apply")["warnings"][0].endswith("are not in changes: data.csv.")
    assert "data.csv" in client.cleanup_processes()["kept"][0]["reason"]
    changes(pid, "discard")
    assert client.cleanup_processes()["removed"] == 1


def test_a_submodule_that_the_agent_adds_is_kept(repo, git, work, changes, client, tmp_path):
    git("clone", repo, library := tmp_path / "library")
    add = f"git('-c', 'protocol.file.allow=always', 'submodule', 'add', {str(library)!r}, 'lib')"
    pid = work(add)["pid"]
    assert changes(pid, "apply")["warnings"][0].endswith("are not in changes: lib/.")
    assert "lib/" in client.cleanup_processes()["kept"][0]["reason"]


def test_edits_by_hand_are_part_of_the_changes(repo, work, changes, client):
    result = work("say(os.getcwd())")
    pid, tree = result["pid"], Path(answer(result))
    (tree / "by-hand").write_text("one\n")
    assert "unapplied changes" in client.cleanup_processes()["kept"][0]["reason"]
    assert "+one" in changes(pid)["diff"]
    (tree / "by-hand").write_text("two\n")
    changes(pid, "apply")
    assert (repo / "by-hand").read_text() == "two\n"
    assert client.get_result(pid)["changes"]["files"] == ["by-hand"]
    (tree / "late").touch()
    assert answer(work("say(os.getcwd())", session_id=result["session_id"])) != str(tree)
    assert "late" in client.cleanup_processes()["kept"][0]["reason"]


@pytest.mark.parametrize("same_inode", [False, True])
def test_another_project_at_the_same_path_gets_nothing(repo, git, work, changes, same_inode):
    pid = work("write('new')")["pid"]
    if same_inode:
        (repo / ".git").rename(repo.with_name("moved"))
        (repo / "a.txt").unlink()
    else:
        repo.rename(repo.with_name("moved"))
        repo.mkdir()
    git("init")
    with pytest.raises(Refused, match="holds another project"):
        changes(pid, "apply")
    assert os.listdir(repo) == [".git"]


def test_replaced_bytes_that_no_commit_has_are_kept_for_a_time(
    repo, commit, work, changes, client, contents, home
):
    (repo / "committed").write_text("old")
    commit()
    for name in ("a.txt", "untracked"):
        (repo / name).write_text("mine")
    pid = work("write('a.txt', 'x'); write('committed', 'x'); os.remove('untracked')")["pid"]
    reply = changes(pid, "apply")
    assert client.cleanup_processes()["removed"] == 1
    [kept] = (home / "state/replaced").iterdir()
    assert reply["replaced"] == str(kept)
    assert reply["warnings"] == ["The changes undo all your uncommitted edits in: untracked."]
    assert contents(kept) == {"a.txt": b"mine", "untracked": b"mine"}
    os.utime(kept, (0, 0))
    work("pass")
    client.cleanup_processes()
    assert not kept.exists()


def test_changes_can_follow_a_repository_that_was_moved(repo, work, changes, git):
    pid = work("write('new', 'x')")["pid"]
    moved = repo.rename(repo.with_name("moved"))
    with pytest.raises(Refused, match=r"is gone.*--patch \| git apply"):
        changes(pid, "apply")
    git("apply", input=subprocess.check_output([*AI_CLI, "diff", str(pid), "--patch"]), cwd=moved)
    assert (moved / "new").read_text() == "x"
