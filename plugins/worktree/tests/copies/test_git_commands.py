"""No git command in a worktree costs the user work, and git behaves there as in the folder."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from aicli_core.api import Client, Host, Refused
from aicli_core.testing import answer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


def edit_top(name):
    """A command that adds a first line to a file, by replacing the file as many editors do."""
    return f"(test -f {name} && (echo agent; cat {name}) > .new && mv .new {name})"


def tree_of(result):
    return Path(result["workdir"])


def files_in(contents):
    return {name: text for name, text in contents.items() if ".git/" not in name}


@pytest.mark.parametrize(
    "script",
    [
        "git stash; echo agent >> unstaged",
        "git restore unstaged; echo agent >> unstaged; git commit -am Mine",
        "git clean -f; echo agent >> untracked",
        "git checkout -f origin/main; echo agent >> unpushed",
        "git checkout -- unstaged; echo 'my work on unstaged, finished' >> unstaged",
        "git checkout -f origin/ahead; echo agent >> upstream-ahead",
        "git reset --hard; rm -rf .git",
    ],
)
def test_an_edit_in_the_place_of_work_that_git_removed_is_refused(
    busy, shell, changes, contents, client, route, script
):
    before, result = contents(busy), shell(route + script)
    assert "`apply` will refuse" in result["warnings"][-1]
    with pytest.raises(Refused, match=r"cannot be separated.*--force"):
        changes(result["pid"], "apply")
    assert contents(busy) == before
    assert client.cleanup_processes()["removed"] == 0
    changes(result["pid"], "apply", force=True)
    assert files_in(contents(busy)) == files_in(contents(tree_of(result)))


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
        "rm untracked; sed -i.old /work/d unstaged; git status; git stash list; git clean -n",
        "git stash -u; git stash pop; echo else > untracked; echo else > both",
        "git checkout -b new; echo else > unstaged; git add -u; echo x > unstaged; git checkout .",
        "git checkout HEAD~1; git checkout -; echo else > unpushed",
        "git stash; git checkout HEAD~1; git checkout -; git revert --no-edit HEAD; git stash pop",
        "git reset --soft HEAD~1; echo else > unpushed",
        "sed s/mine/ours/ both | git diff --no-index both - | sed 's,b/-,b/both,' | git apply",
    ],
)
def test_deliberate_changes_to_uncommitted_work_are_applied(
    busy, git, shell, changes, contents, route, script
):
    (busy / "assumed").write_bytes(git("show", "HEAD:assumed"))  # `git stash` would drop its edit
    result = shell(f"{route}set -e; {script}")
    assert result["changes"]["files"]
    changes(result["pid"], "apply")
    assert files_in(contents(busy)) == files_in(contents(tree_of(result)))


def test_git_removes_one_hunk_and_the_agent_edits_elsewhere(busy, shell, changes, route):
    mine = (busy / "unstaged").read_text()
    script = f"printf 'y\\nn\\nn\\n' | git checkout -p unstaged; {edit_top('unstaged')}"
    result = shell(route + script)
    assert "unstaged 4 mine" not in (tree_of(result) / "unstaged").read_text()
    if route.startswith("PATH"):  # hooks do not show where that command ended
        with pytest.raises(Refused, match="cannot be separated"):
            changes(result["pid"], "apply")
    else:
        changes(result["pid"], "apply")
        assert (busy / "unstaged").read_text() == "agent\n" + mine


def test_a_reversed_patch_is_seen_in_a_login_shell(busy, shell):
    result = shell("bash -lc 'git diff unstaged | git apply -R'")
    assert result["warnings"][0].endswith("takes it) in: unstaged.")


def test_a_reset_that_nothing_saw_is_refused(busy, shell, changes):
    unseen = f"{shutil.which('git')} -c core.fsmonitor= -c core.hooksPath=/dev/null"
    with pytest.raises(Refused, match="cannot be separated"):
        changes(shell(f"{unseen} reset --hard")["pid"], "apply")


def test_what_was_held_back_can_still_be_had(busy, shell, changes, client, git, home):
    forced, cleaned = (shell(f"git clean -f; echo new > {name}")["pid"] for name in "xy")
    for pid in (forced, cleaned):
        assert changes(pid, "apply")["warnings"][0].endswith("takes it) in: untracked.")
    mine = (busy / "untracked").read_bytes()
    assert changes(forced, "apply", force=True)["changes"]["files"] == ["untracked"]
    assert "applied before" in changes(forced, "apply", force=True)["message"]
    assert not (busy / "untracked").exists()
    assert client.cleanup_processes()["removed"] == 2
    shutil.copy(*home.glob(f"state/replaced/{forced}-*/untracked"), busy)
    assert (busy / "untracked").read_bytes() == mine
    git("apply", *home.glob(f"state/replaced/{cleaned}-*/held-back.patch"))
    assert not (busy / "untracked").exists()


@pytest.mark.parametrize("command", ["git checkout -- a.txt", "git stash; git stash pop"])
def test_what_a_clean_filter_strips_is_uncommitted_work(repo, git, commit, shell, changes, command):
    git("config", "filter.strip.clean", "sed /^OUT/d")
    (repo / ".gitattributes").write_text("a.txt filter=strip\n")
    (repo / "a.txt").write_text(mine := (repo / "a.txt").read_text() + "OUT a result\n")
    commit()
    top = edit_top("a.txt")
    result = shell(f"export EMAIL=a@localhost; {top}; {command}; {top}")
    assert "OUT" not in (tree_of(result) / "a.txt").read_text()
    changes(result["pid"], "apply")
    assert (repo / "a.txt").read_text().replace("agent\n", "") == mine


@pytest.mark.parametrize("link", ["session_id", "after"])
@pytest.mark.usefixtures("way")
def test_git_commands_do_not_erase_an_earlier_jobs_work(repo, shell, changes, route, link):
    first = shell("echo feature > new; echo feature >> a.txt")
    follows = {link: [first["pid"]] if link == "after" else first[link]}
    second = shell(f"{route}git checkout -- .; git clean -f; echo docs > docs", **follows)
    assert changes(second["pid"], "apply")["changes"]["files"] == ["a.txt", "docs", "new"]


def test_a_fix_after_bisecting_is_applied(busy, git, shell, changes, route):
    git("push", "origin", "main:pushed")
    result = shell(
        f"{route}git bisect start HEAD HEAD~2; git bisect run sh -c '! grep commit unpushed'; "
        "git bisect reset; git show HEAD~1:unpushed > unpushed"
    )
    assert changes(result["pid"], "apply")["changes"]["files"] == ["unpushed"]


def test_the_agent_may_resolve_the_users_conflict(repo, git, commit, shell, changes):
    for branch in ("theirs", "ours"):
        git("checkout", "-b", branch, "main")
        (repo / "a.txt").write_text(f"{branch}\n")
        (repo / "b.txt").write_text(f"{branch}\n")
        commit()
    with pytest.raises(subprocess.CalledProcessError):
        git("merge", "theirs")
    changes(shell("echo ours > a.txt; git add a.txt")["pid"], "apply")
    assert (repo / "a.txt").read_text() == "ours\n"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git pull --no-rebase origin newer", "middle of a git merge"),
        ("git pull --rebase origin newer", "middle of a git rebase"),
        (
            "git stash pop; echo x > both; git stash; echo y > both; git add -u; git stash pop",
            "both",
        ),
    ],
)
def test_a_copy_with_conflicts_is_refused(busy, shell, changes, contents, script, reason):
    before = contents(busy)
    result = shell(f"git stash; echo x >> upstream; git commit -am Mine; {script}", check=False)
    with pytest.raises(Refused, match=reason):
        changes(result["pid"], "apply")
    assert contents(busy) == before


def test_a_pull_that_is_committed_by_hand_is_not_the_agents_work(busy, shell, route):
    script = "git stash; git pull --no-rebase --no-commit origin newer; git commit --no-edit"
    assert shell(f"{route}{script}; echo new > new")["changes"]["files"] == ["new"]


@pytest.mark.usefixtures("way")
def test_a_link_into_the_folder_leads_into_the_copy(repo, git, commit, shell, changes):
    (repo / "tracked").symlink_to(repo / "a.txt")
    commit()
    (repo / "untracked").symlink_to(repo)
    before = (repo / "a.txt").read_text()
    first = shell(
        "git reset -q --hard; git status -s; echo 1 >> tracked; echo 2 >> untracked/a.txt"
    )
    second = shell("echo 3 >> tracked", session_id=first["session_id"])
    assert answer(first).startswith("?? untracked\n/")
    assert (repo / "a.txt").read_text() == before
    assert (second["changes"]["files"], second.get("warnings")) == (["a.txt"], None)
    changes(second["pid"], "apply")
    assert (repo / "a.txt").read_text() == before + "1\n2\n3\n"


@pytest.mark.usefixtures("way")
def test_the_agents_second_checkout_is_no_change(repo, shell, changes, client):
    clean = shell("git worktree add --detach .worktrees/base; echo new > new")
    assert (clean["changes"]["files"], clean.get("warnings")) == (["new"], None)
    edited = shell("git worktree add --detach side; echo work >> side/a.txt")
    assert edited["warnings"][0].endswith("are not in changes: side/.")


def test_commits_on_a_detached_head_are_kept(busy, shell, client):
    script = "git checkout -q --detach; git commit -qm Lone; git rev-parse HEAD; git checkout -qf -"
    result = shell(script)
    assert answer(result)[:12] in client.tool("changes")(result["pid"], "apply")["warnings"][0]
    assert answer(result)[:12] in client.cleanup_processes()["kept"][0]["reason"]


def test_discarding_a_follow_up_keeps_what_the_first_job_left(busy, shell, changes, client):
    (busy / ".gitignore").write_text("report\n")
    first = shell("git checkout -b side; git commit -m Side; git checkout -f -; echo x > report")
    second = shell("echo bad > bad", session_id=first["session_id"])["pid"]
    assert "side, report" in changes(second, "discard")["warnings"][0]
    assert second in [kept["pid"] for kept in client.cleanup_processes()["kept"]]
    assert (tree_of(first) / "report").exists()
    changes(second, "discard")
    assert not tree_of(first).exists()


def test_flags_hold_after_the_first_commit_is_gone(busy, git, shell):
    first = shell("echo new > new")
    git("commit", "--amend", "-m", "Rewritten")
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "--prune=now")
    second = shell("git commit -qam All; git show --name-only", session_id=first["session_id"])
    assert {"unstaged", "skipped", "assumed"} & set(answer(second).split()) == {"unstaged"}


def test_the_settings_of_a_linked_worktree_hold(busy, git, shell, tmp_path):
    git("config", "extensions.worktreeConfig", "true")
    git("worktree", "add", linked := tmp_path / "linked")
    git("config", "--worktree", "remote.origin.pushurl", "/nowhere", cwd=linked)
    assert answer(shell("git remote get-url --push origin", work_folder=linked)).startswith("/nowh")


@pytest.mark.parametrize("name", ["post-index-change", "reference-transaction"])
def test_a_users_hook_is_not_displaced(busy, shell, tmp_path, name):
    (hook := busy / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\n")
    hook.chmod(0o755)
    assert shell("git reset --hard")["changes"]["files"] == []
    assert (tmp_path / "ran").exists()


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
        shutil.rmtree(tree.with_name(".watch") / "journal")
        (tree / ".git/logs/HEAD").unlink()
        subprocess.run(script, shell=True, cwd=tree, check=True)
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
        job = shell("git log --format=%s; git ls-files -v", session_id=job["session_id"])
        assert "S skipped" in answer(job) and "h assumed" in answer(job)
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


@pytest.mark.parametrize(
    "script",
    [
        "mkdir in; mv untracked unstaged in; git checkout -- unstaged; git clean -fd in",
        "git mv unstaged moved; echo oops >> moved; git restore moved; git mv moved unstaged",
        "git mv staged-new moved; git reset --hard",
        "git checkout -b side; git mv staged-new moved; git commit -m Move; git checkout -f main",
        "mv untracked moved; git add a.txt; mv moved again; git stash -u",
        "echo untracked > .git/info/exclude; git clean -fX",
    ],
)
def test_work_that_git_removes_after_a_move_is_kept(busy, shell, changes, contents, route, script):
    before, result = contents(busy), shell(f"{route}set -e; {script}")
    changes(result["pid"], "apply")
    assert contents(busy) == before


def test_work_that_git_removes_from_a_moved_file_moves_too(busy, shell, changes, route):
    mine = (busy / "unstaged").read_text()
    changes(shell(f"{route}git mv unstaged moved; git restore moved")["pid"], "apply")
    assert (busy / "moved").read_text() == mine


def test_a_file_that_is_overwritten_with_its_committed_version(busy, shell, changes):
    result = shell("git show HEAD:unstaged > unstaged; git diff HEAD staged | patch -Rp1")
    assert result["changes"]["files"] == ["staged"]
    assert result["warnings"][0].endswith("takes it) in: unstaged.")
    assert result["warnings"][1] == "The changes undo all your uncommitted edits in: staged."


def test_uncommitted_work_that_plain_commands_remove_is_named(busy, shell):
    result = shell(
        "rm untracked both unpushed; mv staged-new moved; echo agent >> assumed; "
        "git show HEAD:unstaged > old; (echo agent; cat old) > unstaged; rm old; "
        "sed 's/4 mine/4/' staged > new; mv new staged"
    )
    assert result["warnings"] == [
        "The changes undo all your uncommitted edits in: both, unstaged, untracked."
    ]


ADD = "echo agent >> upstream"


@pytest.mark.parametrize(
    "script",
    [
        f"{ADD}; git pull --rebase --autostash origin top",
        f"{ADD}; git commit -am Mine; git pull --rebase origin top",
        f"git stash; git pull --rebase origin top; git stash pop; {ADD}",
        f"{ADD}; git diff upstream > .git/p; git checkout upstream; git apply .git/p",
        f"cp upstream .git/p; git checkout upstream; cp .git/p upstream; {ADD}",
        f"git config core.autocrlf true; git stash; git stash pop; {ADD}",
    ],
)
def test_an_edit_beside_work_that_is_still_there(busy, git, commit, shell, changes, route, script):
    remote = busy.with_name("remote")
    git("checkout", "-b", "top", "main", cwd=remote)
    subprocess.run(edit_top("upstream"), shell=True, cwd=remote, check=True)
    commit(cwd=remote)
    (busy / "upstream").write_text(mine := (busy / "upstream").read_text() + "mine\n")
    result = shell(f"{route}set -e; {script}")
    assert changes(result["pid"], "apply")["changes"]["files"] == ["upstream"]
    assert (busy / "upstream").read_bytes().decode() == mine + "agent\n"


def test_a_follow_up_pops_what_was_stashed(busy, shell, changes, contents):
    before, first = contents(busy), shell("git stash -u")
    second = shell("git stash pop; echo more >> untracked", session_id=first["session_id"])
    changes(second["pid"], "apply")
    assert contents(busy) == before | {"untracked": before["untracked"] + b"more\n"}


def test_the_agents_commit_is_its_own_after_a_pull_on_top(busy, shell, route):
    result = shell(
        f"{route}set -e; git checkout -b fix; echo 1 > new; git add new; git commit -m Fix new; "
        "git push -u origin fix; git clone -b fix $(git remote get-url origin) .git/bot; "
        "(cd .git/bot; echo 2 >> new; git -c user.name=B -c user.email=b@c commit -am B; "
        "git push); "
        "git pull --ff-only"
    )
    assert result["changes"]["files"] == ["new"]


def test_remotes_can_be_changed_as_in_the_folder(busy, git, shell, tmp_path):
    git("init", "--bare", fork := tmp_path / "fork")
    git("remote", "set-head", "origin", "main")
    git("branch", "-u", "origin/main")
    result = shell(
        f"set -e; git symbolic-ref refs/remotes/origin/HEAD; git remote set-url origin {fork}; "
        "git push -q origin HEAD:wip; git branch -qu origin/wip; git rev-parse --abbrev-ref @{u}; "
        "git remote rename origin other; git remote remove other; git remote"
    )
    assert answer(result).startswith("refs/remotes/origin/main\norigin/wip\n/")
    assert b"wip" not in git("branch", cwd=tmp_path / "remote")


def test_a_checkout_beside_the_copy_is_kept(repo, shell, client):
    result = shell("git worktree add ../fix -b fix; echo work > ../fix/only")
    assert result["warnings"][0].endswith("are not in changes: ../fix/.")
    assert client.cleanup_processes()["removed"] == 0


def test_a_follow_up_after_apply_has_the_agents_branches(busy, shell, changes):
    first = shell("git checkout -b fix; echo new > new; git add new; git commit -m Fix new")
    changes(first["pid"], "apply")
    second = shell("git log -1 --format=%s fix", session_id=first["session_id"])
    assert (answer(second).split()[0], second.get("warnings")) == ("Fix", None)


def test_a_fixture_that_looks_like_an_environment_is_a_change(repo, shell):
    result = shell("mkdir fixture; touch fixture/pyvenv.cfg fixture/data")
    assert result["changes"]["files"] == ["fixture/data", "fixture/pyvenv.cfg"]
