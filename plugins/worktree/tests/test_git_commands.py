"""No git command in a worktree costs the user work, and git behaves there as in the folder."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from aicli_core.api import Client, Host, Refused
from aicli_core.testing import answer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

COMMANDS = [
    "git checkout -b behind origin/main",
    "git checkout -f -b ahead origin/ahead",
    "git checkout -f --detach HEAD~1",
    "git checkout -- .",
    "git switch --discard-changes other",
    "git checkout --orphan empty && git rm -rf .",
    "git reset --hard",
    "git reset --hard origin/main",
    "git reset --soft HEAD~1",
    "git reset --hard origin/main && git reset ORIG_HEAD",
    "git checkout -f other && git commit --amend -m Amended",
    "git restore --staged --worktree .",
    "git stash",
    "git stash -u",
    "git stash -u && git stash drop",
    "git stash && git stash pop",
    "git clean -fdx",
    "git clean -f untracked",
    "git rm -f staged-new",
    "git rebase --autostash origin/ahead",
    "git stash && git pull --no-rebase --no-edit origin newer",
    "git pull --rebase --autostash origin newer",
    "git commit -am Mine",
    "git commit -a --amend -m Amended",
    "git add -A",
    "git add -A && git commit -m All && git checkout other",
    "git update-index --no-skip-worktree skipped && git checkout skipped",
    "git update-index --no-assume-unchanged assumed && git checkout assumed",
    "git sparse-checkout set --no-cone /a.txt",
    "git checkout -f origin/main && rm -rf .git",
    "git reset --hard && rm -rf .git && git init",
]
EDITED = ("unstaged", "staged", "both", "skipped", "assumed", "unpushed", "upstream")


def append(file, line):
    with file.open("a") as opened:
        opened.write(f"{line}\n")


@pytest.fixture
def busy(repo, git, commit, tmp_path):
    """A folder with every kind of work that no remote has, and a remote that has moved on."""
    for name in (*EDITED, "deleted", "renamed"):
        (repo / name).write_text("".join(f"{name} {number}\n" for number in range(20)))
    commit()
    git("branch", "other")
    git("clone", repo, remote := tmp_path / "remote")
    git("remote", "add", "origin", "../remote")
    for branch in ("ahead", "newer"):
        git("fetch", "origin")
        git("checkout", "-b", branch, cwd=remote)
        append(remote / "upstream", branch)
        (remote / f"upstream-{branch}").write_text(branch)
        commit(cwd=remote)
    append(repo / "unpushed", "my commit")
    (repo / "unpushed-new").write_text("my committed file\n")
    commit()
    git("update-index", "--skip-worktree", "skipped")
    git("update-index", "--assume-unchanged", "assumed")
    for name in ("unstaged", "staged", "both", "skipped", "assumed", "untracked", "staged-new"):
        append(repo / name, f"my work on {name}")
    git("add", "staged", "both", "staged-new")
    git("mv", "renamed", "new-name")
    append(repo / "both", "and some more")
    (repo / "deleted").unlink()
    for name, value in (("user.name", "Test"), ("user.email", "test@localhost")):
        git("config", name, value)
    return repo


@pytest.fixture
def shell(work):
    def shell(script, check=True, **arguments):
        call = f"subprocess.run({script!r}, shell=True, check={check}, stdout=subprocess.PIPE)"
        return work(f"say({call}.stdout.decode() + os.getcwd())", **arguments)

    return shell


def tree_of(result):
    return Path(answer(result).splitlines()[-1])


def edit_top(name):
    """A command that adds a first line to a file, by replacing the file as many editors do."""
    return f"(test -f {name} && (echo agent; cat {name}) > .new && mv .new {name})"


@pytest.mark.parametrize("command", COMMANDS)
def test_only_the_agents_own_work_is_applied(busy, shell, changes, contents, command):
    before = contents(busy)
    edits = "; ".join(map(edit_top, EDITED))
    result = shell(f"{command} || exit 1; {edits}; echo new > new")
    made = [name for name in EDITED if (tree_of(result) / name).exists()]
    assert result["changes"]["files"] == sorted([*made, "new"])
    changes(result["pid"], "apply")
    edited = {name: b"agent\n" + before[name] for name in made}
    assert contents(busy) == before | edited | {"new": b"new\n"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("GIT_SEQUENCES", "8"))))
def test_no_sequence_of_git_commands_and_additions_loses_a_line(
    busy, shell, changes, contents, seed
):
    before, rng = contents(busy), random.Random(seed)
    names = [*EDITED, "untracked", "staged-new", "unpushed-new"]
    jobs = []
    for _ in range(rng.randint(1, 2)):
        steps = rng.choices(COMMANDS, k=3) + [edit_top(name) for name in rng.sample(names, 2)]
        steps += [f"echo agent >> {rng.choice(names)}"] * rng.randint(0, 1)
        rng.shuffle(steps)
        print(script := "; ".join(steps))
        links = [{"session_id": job["session_id"]} for job in jobs]
        links += [{"after": [job["pid"]]} for job in jobs]
        jobs.append(shell(script, check=False, **rng.choice(links or [{}])))
    try:
        changes(jobs[-1]["pid"], "apply")
    except Refused:
        assert contents(busy) == before
    after = contents(busy)
    for name, text in before.items():
        assert set(text.splitlines()) <= set(after[name].splitlines()), name


@pytest.mark.parametrize(
    "script",
    [
        "git stash; echo agent >> unstaged",
        "git restore unstaged; echo agent >> unstaged; git commit -am Mine",
        "git clean -f; echo agent >> untracked",
        "git checkout -f origin/main; echo agent >> unpushed",
    ],
)
def test_an_edit_in_the_place_of_work_that_git_removed_is_refused(
    busy, shell, changes, contents, script
):
    before, result = contents(busy), shell(script)
    assert any("apply will conflict" in warning for warning in result["warnings"])
    with pytest.raises(Refused, match="may lack your work"):
        changes(result["pid"], "apply")
    assert contents(busy) == before
    [name] = result["changes"]["files"]
    shutil.copy(tree_of(result) / name, busy)
    assert changes(result["pid"], "apply")["state"] == "applied"


@pytest.mark.parametrize(
    "script",
    [
        "sed 's/my work on unstaged/else/' unstaged > .new; mv .new unstaged",
        "sed 's/on unstaged/on it/' unstaged > .new; mv .new unstaged; git commit -am Mine",
        "echo else > untracked; echo else > both; git add -A; git commit -m Mine",
        "rm unstaged staged-new",
        "mkdir in; mv untracked in; git mv both in; echo more >> in/both",
        "echo back > deleted",
        "sed 's/my commit/else/' unpushed > .new; mv .new unpushed; git commit -a --amend -m Mine",
        "git rm unpushed-new",
    ],
)
def test_deliberate_changes_to_uncommitted_work_are_applied(busy, shell, changes, contents, script):
    def files(folder):
        return {name: text for name, text in contents(folder).items() if ".git/" not in name}

    result = shell(script)
    changes(result["pid"], "apply")
    assert files(busy) == files(tree_of(result))


def test_deleting_an_untracked_file_is_held_back_and_named(busy, shell):
    result = shell("rm untracked")
    assert result["changes"]["files"] == []
    assert "held back" in result["warnings"][0] and result["warnings"][0].endswith(": untracked.")


def test_undoing_an_unpushed_commit_is_never_silent(busy, shell):
    result = shell(f"git restore --source origin/main unpushed; {edit_top('unpushed')}")
    assert result["warnings"] == ["The changes undo your unpushed commits in: unpushed."]


def test_merging_a_local_branch_is_the_agents_work(busy, git, shell):
    git("branch", "feature", "origin/ahead")
    result = shell("git stash && git merge --no-edit feature && git stash pop")
    assert result["changes"]["files"] == ["upstream", "upstream-ahead"]


def test_commits_that_the_agent_pushed_are_still_its_own(busy, shell):
    result = shell(
        "git stash && git checkout -b fix origin/main && echo new > new && git add new && "
        "git commit -m Fix && git push -u origin fix && git pull"
    )
    assert result["changes"]["files"] == ["new"]


def test_line_endings_do_not_hide_a_reset(repo, git, shell, changes):
    git("config", "core.autocrlf", "true")
    (repo / "a.txt").unlink()
    git("checkout", "a.txt")
    (repo / "a.txt").write_bytes(mine := (repo / "a.txt").read_bytes() + b"mine\r\n")
    changes(shell(f"git reset --hard; {edit_top('a.txt')}")["pid"], "apply")
    assert (repo / "a.txt").read_bytes() == b"agent\n" + mine


@pytest.mark.parametrize("split", [False, True])
def test_the_index_is_as_in_the_folder(busy, git, shell, split):
    (busy / "intended").write_text("soon\n")
    git("add", "--intent-to-add", "intended")
    if split:
        git("update-index", "--split-index")
    script = "git status -s; git ls-files -v --stage; git log --oneline"
    expected = subprocess.check_output(script, shell=True, cwd=busy, text=True)
    assert answer(shell(script)).startswith(expected)


def test_a_push_has_only_what_the_agent_committed(busy, git, shell, tmp_path):
    shell("echo new > new && git add new && git commit -m Fix new && git push origin HEAD:fix")
    assert git("diff", "--name-only", "fix~", "fix", cwd=tmp_path / "remote") == b"new\n"
    assert git("rev-parse", "fix~", cwd=tmp_path / "remote") == git("rev-parse", "HEAD")


@pytest.mark.parametrize("where", [".git/hooks", "link", ".husky/_", "../hooks", "absolute"])
def test_the_users_hooks_run(repo, git, shell, client, tmp_path, where):
    folder = {"link": repo / "scripts", "absolute": tmp_path / "hooks"}.get(where, repo / where)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pre-commit").write_text("#!/bin/sh\necho Vetoed; exit 1\n")
    (folder / "pre-commit").chmod(0o755)
    if where == "link":
        (repo / ".git/hooks").mkdir(exist_ok=True)
        (repo / ".git/hooks/pre-commit").symlink_to("../../scripts/pre-commit")
    elif where != ".git/hooks":
        git("config", "core.hooksPath", folder if where == "absolute" else where)
        (folder / ".gitignore").write_text("*\n")
    script = "! git -c user.name=A -c user.email=a@localhost commit --allow-empty -m No 2>&1"
    assert answer(shell(script)).startswith("Vetoed")
    assert client.cleanup_processes()["removed"] == 1


@pytest.fixture
def old_job(busy, git, shell):
    """Runs a script in a worktree of the old kind, with the uncommitted work in a commit."""

    def old_job(script):
        result = shell("git add -A; git commit -m 'Uncommitted changes in the folder'")
        tree = tree_of(result)
        tips = tree / ".git/ai-cli-first-tips"
        refs = tips.read_bytes().splitlines(keepends=True)[:-1]
        tips.write_bytes(b"".join(refs) + git("rev-parse", "HEAD", cwd=tree))
        subprocess.run(script, shell=True, cwd=tree, check=True)
        shutil.rmtree(tree.with_name(".links"))
        file = tree.parent.with_suffix(".json")
        record = json.loads(file.read_text())
        kept = ("pid", "root", "tree", "base", "head", "result", "state", "has_tree")
        file.write_text(json.dumps({key: record[key] for key in kept} | {"attempts": 1}))
        return result

    return old_job


@pytest.mark.parametrize("followed", [False, True])
@pytest.mark.parametrize("command", ["true", "git checkout -b fix origin/main"])
def test_an_old_worktree_applies_without_loss(
    busy, old_job, shell, changes, contents, client, command, followed
):
    before = contents(busy)
    job = old_job(f"{command}; echo new > new")
    assert changes(job["pid"])["diff"].count("diff --git") == 1
    if followed:
        job = shell("git log --format=%s; cat new", session_id=job["session_id"])
        assert "Uncommitted" not in answer(job)
    changes(job["pid"], "apply")
    assert contents(busy) == before | {"new": b"new\n"}
    assert client.cleanup_processes()["kept"] == []


def test_an_old_worktree_in_the_macos_state_folder_is_found(repo, tmp_path):
    state = tmp_path / "Library/Application Support/ai-cli"
    client = Client(Host(state_dir=state))
    job = client.run("write('one')", work_folder=repo, model="standin", worktree=True, wait=99)
    [family] = (tmp_path / "Library/ai-cli/worktrees").iterdir()
    record = family.rename(state / "worktrees" / family.name) / f"{job['pid']}.json"
    record.write_text(record.read_text().replace("Library/", "Library/Application Support/"))
    client.tool("changes")(job["pid"], "apply")
    assert (repo / "one").exists()
    assert client.cleanup_processes()["removed"] == 1
    assert not record.parent.exists()
