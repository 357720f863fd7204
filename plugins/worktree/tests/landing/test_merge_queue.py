"""`apply --resolve`. The stand-in agent answers a prompt in prose with the script `prose.py`."""

import sys

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli
from aicli_core.testing.mcp_client import call, mcp_server

KEEP_BOTH = """
assert 'a.txt' in quoted
lines = open('a.txt').readlines()
write('a.txt', ''.join(line for line in lines if line[0] not in '<=>'))
say('Resolved the conflict.')
"""


@pytest.fixture
def agent(repo, git, commit):
    """`agent(script)` sets what the agent does when it is asked to resolve or repair."""
    git("config", "user.name", "The User")
    git("config", "user.email", "user@localhost")

    def agent(script):
        (repo / "prose.py").write_text(script)
        commit("Agent")

    return agent


@pytest.fixture
def rivals(work):
    def rivals(**arguments):
        script = "edit('line 5\\n', '{0}\\n'); say('Say {0} in line five.')".format
        return [work(script(word), **arguments)["pid"] for word in ("one", "two")]

    return rivals


def subjects(git, *revisions):
    return git("log", "--format=%s", *revisions).decode().splitlines()


def test_three_jobs_become_three_commits_beside_the_users_edits(
    repo, git, agent, rivals, work, client, tmp_path
):
    agent(KEEP_BOTH)
    (repo / "a.txt").write_text((repo / "a.txt").read_text() + "mine\n")
    (repo / ".git/info/exclude").write_text("forced\n")
    verify = f"echo ran>>{tmp_path / 'verified'}"
    third = work("write('forced'); git('add', '-f', 'forced'); git('commit', '-m', 'Own message')")
    pids = [*rivals(verify=verify), third["pid"]]
    done = ai_cli("apply", *pids, "--resolve", "--commit")
    assert done.returncode == 0, done.stdout + done.stderr
    assert ["agentOutput" in step for step in done.json] == [False, True, False]
    assert subjects(git, "-3") == ["Own message", "Say two in line five", "Say one in line five"]
    assert done.json[2]["changes"]["commits"][0]["subject"] == "Own message"
    assert b"line 4\none\ntwo\nline 6" in git("show", "HEAD:a.txt")
    assert git("diff", "HEAD", "--numstat") == b"1\t0\ta.txt\n" and (repo / "forced").exists()
    assert len((tmp_path / "verified").read_text().split()) == 4
    assert [result["changes"]["state"] for result in client.wait(pids)] == ["applied"] * 3
    assert client.cleanup_processes()["removed"] == 6


@pytest.mark.anyio
async def test_over_mcp_it_gives_pids_and_the_merge_can_be_undone(repo, agent, rivals, changes):
    agent(KEEP_BOTH)
    pids = rivals()
    async with mcp_server() as server:
        queued = await call(server, "changes", pids=pids, action="apply", resolve=True)
        steps = await call(server, "wait", pids=queued["pids"])
    assert [step["status"] for step in steps] == ["completed"] * 2
    changes(pids[1], "undo")
    assert "line 4\none\nline 6" in (repo / "a.txt").read_text()
    changes(pids[1], "apply")
    assert "one\ntwo\n" in (repo / "a.txt").read_text()
    assert changes(action="apply", pids=pids, resolve=True) == {"pids": []}


def test_markers_never_land_and_the_queue_can_be_run_again(repo, agent, rivals, work, changes):
    agent("say('I did nothing.')")
    pids = [*rivals(), work("write('third')")["pid"]]
    done = ai_cli("apply", *pids, "--resolve", "--force")
    kinds = [step.get("error", {}).get("kind") for step in done.json]
    assert done.returncode == 1 and kinds == [None, "conflict", "dependency"]
    with pytest.raises(Refused, match=r"conflict markers in a\.txt"):
        changes(done.json[1]["pid"], "apply")
    assert "line 4\none\nline 6" in (repo / "a.txt").read_text()
    agent(KEEP_BOTH)
    assert ai_cli("apply", *pids, "--resolve").returncode == 0
    assert "one\ntwo\n" in (repo / "a.txt").read_text() and (repo / "third").exists()


def test_work_that_merges_but_fails_verify_stays_out(repo, agent, work, changes, client):
    agent("say('I cannot fix it.')")
    code = "import os, sys; sys.exit(os.path.exists('one') and os.path.exists('two'))"
    verify = f'"{sys.executable}" -c "{code}"'
    pids = [work(f"write({name!r})", verify=verify)["pid"] for name in ("one", "two")]
    steps = client.wait(changes(action="apply", pids=pids, resolve=True)["pids"], timeout=0)
    assert steps[1]["error"]["kind"] == "verify"
    assert (repo / "one").exists() and not (repo / "two").exists()


def test_a_queue_onto_a_branch(repo, git, agent, rivals, changes):
    agent(KEEP_BOTH)
    pids = rivals()
    assert ai_cli("apply", *pids, "--resolve", "--branch", "topic").returncode == 0
    assert subjects(git, "main..topic") == ["Say two in line five", "Say one in line five"]
    assert b"one\ntwo\n" in git("show", "topic:a.txt") and not git("status", "--porcelain")
    with pytest.raises(Refused, match="committed to the branch topic"):
        changes(pids[0], "undo")


def test_an_undone_job_that_ran_in_place_can_be_merged(repo, agent, work, changes):
    agent(KEEP_BOTH)
    script = "edit('line 5\\n', 'one\\n'); say('{}')"
    pid = work(script, worktree=False, output_schema={"type": "object"})["pid"]
    changes(pid, "undo")
    work("edit('line 5\\n', 'two\\n')", worktree=False)
    assert ai_cli("apply", pid, "--resolve").returncode == 0
    assert "two\none\n" in (repo / "a.txt").read_text()


def test_a_clash_with_an_uncommitted_line_is_refused_before_any_step(
    repo, agent, work, changes, client, commit
):
    agent(KEEP_BOTH)
    scripts = ("write('fine')", "edit('line 5\\n', 'job\\n')", "os.remove('a.txt')")
    fine, *clashing = (work(script)["pid"] for script in scripts)
    (file := repo / "a.txt").write_bytes(file.read_bytes().replace(b"line 5\n", b"mine\n"))
    on_top = work("edit('mine', 'job')")["pid"]
    for pid in (*clashing, on_top):
        with pytest.raises(Refused, match=rf"job {pid} cannot .* uncommitted edits in a\.txt"):
            changes(action="apply", pids=[fine, pid], resolve=True, commit=True)
    assert client.host.count_jobs() == 4
    commit()
    file.write_bytes(file.read_bytes() + b"elsewhere\n")
    assert ai_cli("apply", clashing[0], "--resolve", "--commit").returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
@pytest.mark.parametrize("then", ["the queue", "the step", "the job", "discard"])
def test_a_step_whose_hook_fails_leaves_nothing_to_clear_up(
    repo, git, agent, work, changes, client, hook, then
):
    pid = work("write('new'); say('Add a new file.')")["pid"]
    hook("pre-commit", "echo not so; exit 1")
    [step] = ai_cli("apply", pid, "--resolve", "--commit").json
    assert step["error"]["kind"] == "commit" and "not so" in step["error"]["message"]
    assert not (repo / "new").exists()
    hook("pre-commit", "true")
    if then == "discard":
        changes(pid, "discard")
    else:
        chosen = step["pid"] if then == "the step" else pid
        flags = ["--resolve"] * (then == "the queue")
        assert ai_cli("apply", chosen, "--commit", *flags).returncode == 0
        assert subjects(git) == ["Add a new file", "First"]
    client.cleanup_processes()
    assert client.host.count_jobs() == 0
