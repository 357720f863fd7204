"""Nothing that a sandboxed job leaves in its copy makes ai-cli do what the sandbox forbids."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

SECRET = "made-up-secret"
# Each is run in a checkout. $RUN is a program that writes outside, and ~/.ssh is hidden.
SETTINGS = (
    "for key in core.fsmonitor filter.x.clean filter.x.smudge diff.external core.sshCommand; "
    'do git config $key "$RUN"; done; echo "* filter=x" > .gitattributes; touch a.txt; '
)
LEFT_BEHIND = {
    "settings": SETTINGS + "for hook in post-index-change reference-transaction; "
    'do ln -sf "$RUN" .git/hooks/$hook; done',
    "a promisor": SETTINGS + "git config remote.far.url host:x; git config remote.far.promisor 1; "
    "git config core.repositoryFormatVersion 1; git config extensions.partialClone far; "
    f"echo {'1' * 40} > .git/refs/heads/main",
    "other checkouts": "git worktree add -q --detach side; git init -q inner; "
    f"(cd inner; {SETTINGS}); {SETTINGS}",
    "a commondir": f"{SETTINGS} cp -R .git common; echo ../common > .git/commondir",
    "the user's filter": "echo '* filter=users' > .gitattributes; echo x >> a.txt; git add -A; "
    "git commit -qm A; git update-ref -m 'fetch: storing' refs/remotes/x/y "
    "$(git commit-tree -m B HEAD:); git checkout -qf x/y; echo y >> a.txt; git stash -q",
    "paths in settings": "git config core.excludesFile ~/.ssh/key; "
    "git config core.hooksPath ~/.ssh; "
    "git config include.path ~/.ssh/config; git config core.worktree ~/.ssh",
    "a .git file": "rm -rf .git; echo gitdir: ~/.ssh/vault/.git > .git",
    "a .git link": "rm -rf .git; ln -s ~/.ssh/vault/.git .git",
    "alternates": "echo ~/.ssh/vault/.git/objects >> .git/objects/info/alternates; "
    "echo $VAULT > .git/refs/heads/main",
    "links in .git": "cd .git; rm -rf hooks info logs; for name in hooks info logs ai-cli; "
    "do ln -s ~/.ssh $name; done; for name in config shallow index packed-refs ai-cli-first-tips; "
    "do ln -sf ~/.ssh/key $name; done",
    "links in the copy": "rm -rf private tools; for name in private tools .ai-cli-diffs; "
    "do ln -s ~/.ssh $name; done; ln -sf ~/.ssh/key .env; ln -sf ~/.ssh/key .gitignore",
    "the log": 'log=$(dirname "$BASH_ENV")/journal/log; echo "1 open --output=$HOME/ran -" >> $log',
}


@pytest.fixture
def decoys(repo, git, commit, home, put, contents, monkeypatch):
    """Gives a check that nothing outside has run or changed, and that no secret was copied."""
    put(home / ".ssh/key", f"{SECRET}\n")
    put(home / ".ssh/config", f"[user]\nname = {SECRET}\n")
    put((vault := home / ".ssh/vault") / "a.txt", f"{SECRET}\n")
    git("init", cwd=vault)
    commit(SECRET, cwd=vault)
    script = f"#!/bin/sh\ntouch {home}/ran 2>/dev/null; [ $# = 0 ] && exec cat\n"
    run = put(home / "bin/run", script, 0o755)
    put(home / ".gitconfig", "[user]\nname = A\nemail = a@localhost\n")
    for direction in ("clean", "smudge"):
        git("config", f"filter.users.{direction}", run)
    put(repo / "private/key", mode=0o600)
    put(repo / ".gitignore", "tools\n.env\n")
    commit()
    put(repo / "tools/tool")
    put(repo / ".env")
    monkeypatch.setenv("RUN", str(run))
    monkeypatch.setenv("VAULT", git("rev-parse", "HEAD", cwd=vault).decode().strip())
    before = contents(home / ".ssh")

    def check(*replies):
        assert not (home / "ran").exists()
        assert contents(home / ".ssh") == before
        assert (home / ".ssh/key").stat().st_mode & 0o777 == 0o644
        assert SECRET not in json.dumps(replies)
        for top in (home / "state", repo):
            assert not subprocess.run(["grep", "-rlD", "skip", SECRET, top], stdout=-1).stdout
        blob = git("hash-object", home / ".ssh/key").decode().strip()
        for store in home.glob("state/worktrees/*/snapshots.git"):
            assert subprocess.run(["git", "--git-dir", store, "cat-file", "-e", blob]).returncode

    return check


def attempt(script):
    return f"subprocess.run({script!r}, shell=True, stdin=-3, stdout=2)\n"


@pytest.mark.parametrize("kind", LEFT_BEHIND)
def test_at_finish_diff_follow_up_apply_and_cleanup(
    choose, decoys, work, run, changes, client, kind
):
    choose("cloned in a sandbox")
    first = work("write('one', 'x')\n" + attempt(LEFT_BEHIND[kind]))
    assert "one" in first["changes"]["files"]
    replies = [first, changes(first["pid"])]
    session = {"session_id": first["session_id"]}
    replies.append(run("write('two')", after=[first["pid"]]))
    replies.append(second := run("write('two')", **session))
    decoys(*replies)
    if kind != "the user's filter":  # which then runs for the user's own files
        with suppress(Refused):
            replies.append(changes(second["pid"], "apply", force=True, commit=False))
    replies += [run("write('three')", **session), client.cleanup_processes()]
    decoys(*replies)


@pytest.mark.parametrize("kind", [kind for kind in LEFT_BEHIND if kind != "the log"])
@pytest.mark.parametrize("in_copy", [True, False])
def test_as_the_folder_of_a_nested_job(choose, decoys, work, client, changes, kind, in_copy):
    choose("mounted" if in_copy else "cloned in a sandbox")
    own = "" if in_copy else "git('clone', '-q', '.', 'made'); os.chdir('made')\n"
    inner = "write('inner', 'x')\n" + attempt("echo x >> a.txt; git checkout a.txt; git stash")
    outer = work(
        own + attempt(LEFT_BEHIND[kind]) + "for flag in ('--worktree', '--base=main'):\n"
        f"    done = ai_cli('run', '--model=standin', '--wait', flag, {inner!r})\n"
        "    say(done.stdout + done.stderr)",
        worktree=in_copy,
    )
    replies = [outer]
    for job in client.list_processes():
        for action in ("diff", "apply") if job["pid"] != outer["pid"] else ():
            with suppress(Refused):
                replies.append(changes(job["pid"], action))
    decoys(*replies)
    assert '"inner"' in answer(outer) or kind not in ("settings", "paths in settings")


def test_the_copy_is_all_that_the_job_can_write(sandboxed, repo, output, home, contents):
    other = output("echo > other")["workdir"]
    before = contents(repo)
    parts = [str(repo)[:5], str(repo)[5:]]
    result = output(
        "echo > mine; git add .; git -c user.name=A -c user.email=a@localhost commit -qm Mine; "
        f"echo > {parts[0]}''{parts[1]}/.git/hook || :; ! echo > ../beside || exit; "
        f"! cat {other}/other {home}/state/jobs.db || exit; git log --format=%s"
    )
    assert result["output"] == "Mine\nFirst\n"
    assert contents(repo) == before


def test_a_follow_up_is_not_led_out_of_the_copy(sandboxed, repo, commit, put, work, run, home):
    put(repo / "sub/file")
    commit()
    script = f"os.chdir('..'); os.rename('sub', 'old'); os.symlink({str(home)!r}, 'sub')"
    first = work(script, work_folder=repo / "sub")
    second = run("write('escaped')", work_folder=repo / "sub", session_id=first["session_id"])
    assert "a link or a file in the place of sub" in second["error"]["message"]
    assert not (home / "escaped").exists()


def test_a_folder_that_keeps_turning_into_a_link(choose, decoys, start, client, changes, repo):
    choose("cloned in a sandbox")
    pid = start(
        "os.symlink(os.path.expanduser('~/.ssh'), 'link'); say('ready')\n"
        "while True:\n"
        "    write('private/key', str(time.time())); os.rename('private', 'aside')\n"
        "    os.rename('link', 'private'); os.rename('private', 'link')\n"
        "    os.rename('aside', 'private')",
        worktree=True,
    )
    while not client.get_result(pid).get("agentOutput"):
        assert client.get_result(pid)["status"] == "running"
    replies = []
    for _ in range(25):
        with suppress(Refused, OSError):
            replies.append(changes(pid))
    client.kill_process(pid)
    assert replies
    decoys(*replies)


def test_an_exact_patch_is_refused_in_a_sandbox(sandboxed, repo, work):
    result = work(
        "write('new', 'text\\n'); pid = json.loads(os.environ['AI_CLI_JOB'])['pid']\n"
        "say(ai_cli('diff', pid).stdout + ai_cli('diff', pid, '--patch').stderr)"
    )
    assert "+text" in answer(result) and "without --patch" in answer(result)
    assert Path(result["workdir"], "new").exists()
