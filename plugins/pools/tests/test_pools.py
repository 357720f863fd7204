"""Jobs on a pool whose worker is another installation on this machine."""

import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from aicli_core.api import Progress, Refused
from aicli_core.testing import (
    AI_CLI,
    ai_cli,
    answer,
    eventually,
    is_alive,
    kill_supervisor,
    supervisors,
)
from aicli_plugin_pools import following
from aicli_plugin_pools.protocol import Change
from aicli_plugin_pools.shipping import Receiver

pytestmark = pytest.mark.usefixtures("site", "repo")

WORKING = 'open("runs", "a").write("x"); say("one"); until("go"); say("two")'


@pytest.fixture
def working(start, client):
    def working(script=WORKING, **arguments):
        pid = start(script, on="near", **arguments)
        eventually(lambda: "agentOutput" in client.get_result(pid))
        return pid

    return working


def let_go(site):
    for checkout in site.checkouts():
        (checkout / "go").touch()


def said(client, pid):
    return [it["text"] for it in client.peek([pid], since="start")["processes"][0]["events"]]


def test_a_job_runs_there_and_its_changes_apply_here(run, client, site, repo, git):
    script = f"""
git = lambda *words: subprocess.check_output(["git", *words], text=True)
say(repr([os.getcwd(), os.path.exists(".env"), git("status", "-s"), git("log", "--format=%s")]))
write("a.txt", Path("{repo}/a.txt").read_text() + "two\\n")
os.remove("gone.txt"); os.mkdir("new"); os.symlink("../a.txt", "new/link")
Path("new/run").write_bytes(bytes(range(256)) * 9000); os.chmod("new/run", 0o755)
"""
    check = f"touch report.xml; grep two {repo}/a.txt"
    result = run(script, on="near", verify=check, model="standin-ultra")
    assert (result["status"], result["worker"]) == ("completed", "nearby"), result.get("error")
    assert (result["model"], result["usage"]["outputTokens"]) == ("standin-ultra", 20)
    assert (result["verify"]["exitCode"], len(result["changes"]["files"])) == (0, 4)
    folder, *facts = eval(answer(result))
    assert folder.startswith(str(site.path)) and facts == [False, " M a.txt\n", "First\n"]
    assert b"PRIVATE" not in site.uploaded() and "two" not in (repo / "a.txt").read_text()
    assert "verify exited with code 0" in ai_cli("logs", result["pid"]).stdout
    client.tool("changes")(result["pid"], "apply")
    assert git("status", "-s").split() == ["M", "a.txt", "D", "gone.txt", "??", "new/"]
    assert (repo / "new/link").read_text() == "one\nuncommitted\ntwo\n"
    assert (repo / "new/run").read_bytes() == bytes(range(256)) * 9000
    assert os.access(repo / "new/run", os.X_OK)
    assert site.checkouts() == [] and site.client.list_processes() == []
    assert not list(site.path.glob("aicli-*"))


def test_a_second_job_sends_only_what_changed(run, site, repo):
    (repo / "large").write_bytes(os.urandom(2_000_000))
    run("pass", on="near")
    first = len(site.uploaded())
    (repo / "a.txt").write_text("changed")
    assert answer(run('say(Path("a.txt").read_text())', on="near")) == "changed"
    assert first > 2_000_000 and len(site.uploaded()) - first < 100_000


def test_a_submodule_travels(run, client, repo, git, tmp_path):
    git("init", "-q", library := tmp_path / "library")
    (library / "code").write_text("old")
    git("add", ".", cwd=library)
    git("commit", "-qm", "Library", cwd=library)
    git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "lib")
    git("commit", "-qm", "Add it")
    result = run('write("lib/code", Path("lib/code").read_text() + " and new")', on="near")
    client.tool("changes")(result["pid"], "apply")
    assert (repo / "lib/code").read_text() == "old and new"


def test_only_named_variables_travel_and_none_to_a_disk(run, site, home, monkeypatch):
    site.configure(variables=["LAB_TOKEN"])
    monkeypatch.setenv("LAB_TOKEN", key := os.urandom(12).hex())
    monkeypatch.setenv("OTHER", "here")
    script = """
key = os.environ["LAB_TOKEN"].encode()
files = [it for it in Path.home().rglob("*") if it.is_file() and it.name != "uploaded"]
say(repr([len(key), "OTHER" in os.environ, [it for it in files if key in it.read_bytes()]]))
"""
    assert answer(run(script, on="near")) == "[24, False, []]"
    assert not [it for it in home.rglob("*") if it.is_file() and key.encode() in it.read_bytes()]


def test_messages_follow_ups_and_a_hand_off_home(working, client, site, run):
    pid = working()
    assert client.send(pid, 'write("sent"); say("three")', interrupt=True)["pid"] == pid
    [first] = client.wait([pid])
    assert answer(first) == "three" and "undelivered" not in first
    script = "say(f\"{os.path.exists('sent')} {launch['session_id']}\")"
    second = client.send(pid, script, wait=True)
    assert (answer(second), second["worker"]) == (f"True {first['session_id']}", "nearby")
    here = run("say(quoted)", session_id=second["session_id"])
    assert "three" in answer(here) and "worker" not in here


def test_a_session_from_here_is_handed_over(run):
    first = run('say("quince")')
    assert "quince" in answer(run("Go on.", session_id=first["session_id"], on="near"))


def test_roles_and_defaults_mean_the_same_there(run, repo):
    settings = '[defaults]\nverify = "exit 1"\n[roles.terse]\nsystem_prompt = "Be brief."'
    (repo / ".ai-cli.toml").write_text(settings)
    result = run("say(quoted)", on="near", role="terse", model="understudy")
    assert result["status"] == "completed" and "Be brief." in answer(result), result.get("error")


def test_a_batch_has_its_items_and_a_retry_does_not_launder_a_breach(start, client):
    checks = {"verify": 'test -s "$AI_CLI_ITEM"', "protect": ["a.txt"], "repairs": 0}
    batch = start('write("{item}", "bent")', on="near", each=["b.txt", "a.txt"], **checks)
    good, bad = client.wait([batch], timeout=0)
    assert (good["status"], bad["error"]["kind"]) == ("completed", "verify")
    with pytest.raises(Refused, match=r"protected files on its worker: a\.txt"):
        client.retry([bad["pid"]])


def test_kill_ends_it_there_and_keeps_its_changes(working, client, site):
    pid = working()
    [job] = site.client.host.unfinished_jobs()
    assert client.kill_process(pid)["status"] == "terminated"
    assert not is_alive(job.attempts[0].process.pid)
    assert "+x" in client.tool("changes")(pid)["diff"]


@pytest.mark.parametrize("blow", ["supervisor", "shutdown", "link"])
def test_an_interruption_loses_and_repeats_nothing(working, client, site, repo, blow):
    pid = working()
    if blow == "link":
        site.cut()
        eventually(lambda: "no route to host" in client.get_result(pid)["lastActivity"])
    elif blow == "supervisor":
        kill_supervisor(client, pid)
    else:
        [supervisor] = supervisors(client, pid)
        supervisor.terminate()
        eventually(lambda: not is_alive(supervisor.pid))
    let_go(site)
    eventually(lambda: not site.client.host.unfinished_jobs())
    (site.path / "cut").unlink(missing_ok=True)
    assert client.wait([pid])[0]["status"] == "completed"
    assert said(client, pid) == ["one", "two"]
    client.tool("changes")(pid, "apply")
    assert (repo / "runs").read_text() == "x"


def test_a_dead_worker_gives_lost_with_what_was_fetched(working, client, site):
    pid = working()
    eventually(lambda: "+x" in client.tool("changes")(pid)["diff"])
    (site.path / "dead").touch()
    site.crash()
    [result] = client.wait([pid])
    assert (result["error"]["kind"], answer(result), result["changes"]["files"]) == (
        "lost",
        "one",
        ["runs"],
    )
    (site.path / "dead").unlink()
    site.mend()
    shutil.rmtree(site.path / "state")  # the next worker is a new one
    [again] = client.retry([pid])["pids"]
    [result] = client.wait([again])  # the stand-in takes a prompt with a hand-off for prose
    assert "Assistant:\none" in answer(result) and result["changes"]["files"] == ["runs"]


def test_one_that_may_still_run_is_not_retried_without_force(working, client, site):
    site.configure(unreachableSec=0)
    pid = working()
    site.cut()
    assert "could not be reached" in client.wait([pid])[0]["error"]["message"]
    with pytest.raises(Refused, match="may still be running"):
        client.retry([pid])
    assert client.retry([pid], force=True)["count"] == 1


def test_pending_is_explained_and_not_charged(start, client, site):
    (site.path / "pending").touch()
    pid = start('say("ran")', on="near", timeout=60)
    eventually(lambda: "as the test says" in client.list_processes()[0]["lastActivity"])
    killed = start("pass", on="near", timeout=0.01)
    eventually(lambda: "as the test says" in client.get_result(killed)["lastActivity"])
    assert client.kill_process(killed)["status"] == "terminated"
    (site.path / "pending").unlink()
    assert answer(client.wait([pid])[0]) == "ran"
    assert not list(site.path.glob("aicli-*"))


def test_a_pending_job_outlasts_an_outage(site, run, client, monkeypatch):
    monkeypatch.setattr(following, "FIRST_CONTACT_SEC", 0)
    job = client.find(run("pass", worktree=True)["pid"])
    job = replace(job, request=replace(job.request, pool="near"))
    (site.path / "offline").touch()
    assert following.Following(job, "", {}, client.host).poll(job, [], False).ended
    remote = following.Following(job, "", {}, client.host)
    (site.path / "offline").rename(site.path / "pending")
    assert "waiting" in remote.poll(job, [], False).activity
    (site.path / "pending").rename(site.path / "offline")
    progress = eventually(lambda: (it := remote.poll(job, [], False)) != Progress() and it)
    assert "no network" in progress.activity and not progress.ended


def test_a_pool_has_slots_of_its_own(working, start, run, client, site, configure):
    configure(maxConcurrent=1, pools={"near": {"nearby": str(site.path), "maxConcurrent": 1}})
    first = working()
    second = start("pass", on="near")
    assert run("pass")["status"] == "completed"
    assert client.get_result(second)["status"] == "queued"
    let_go(site)
    assert [it["status"] for it in client.wait([first, second])] == ["completed"] * 2


def test_what_a_worker_lacks_is_said(run, site):
    site.env["AI_CLI_DISABLE_PLUGINS"] = "standin"
    assert "The worker refused: Unknown model" in run("pass", on="near")["error"]["message"]
    site.command = [sys.executable, "-c", "print('ai-cli worker protocol 99 9.0'); input()"]
    assert "has ai-cli 9.0, with protocol 99" in run("pass", on="near")["error"]["message"]


def test_refusals(start, site, configure, tmp_path):
    for cause, arguments in {
        "The pools are: near": {"on": "far"},
        "works in a copy": {"on": "near", "worktree": False},
        "cannot write to dirs": {"on": "near", "dirs": [tmp_path]},
        "git": {"on": "near", "work_folder": site.path},
    }.items():
        with pytest.raises(Refused, match=cause):
            start("pass", **arguments)
    for cause, pool in {
        "no key that names": {"shh": "x"},
        "porgram": {"ssh": "x", "porgram": ""},
    }.items():
        configure(pools={"bad": pool})
        with pytest.raises(Refused, match=f"Correct the pool 'bad' .*{cause}"):
            start("pass", on="bad")


def test_doctor_asks_each_pool(client, site):
    assert "standin" in client.doctor()["others"]["pool near"]["agents"]
    site.cut()
    assert "no route to host" in client.doctor()["others"]["pool near"]["problems"][0]


def test_a_worker_cannot_write_outside_the_copy(run, client, tmp_path):
    job = client.find(run("pass", worktree=True)["pid"])
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("kept")
    receiver = Receiver(job)
    receiver.write(Change(b"link", 0o120000, ""), [os.fsencode(outside)])
    receiver.write(Change(b"leaf", 0o120000, ""), [os.fsencode(outside / "kept")])
    receiver.write(Change(b"leaf", 0o100644, ""), [b"replaced"])
    receiver.remove_and_choose([Change(b"link/kept", 0, "")])
    for path in (b"link/new", b"../new", os.fsencode(outside / "new"), b".GIT/config", b"a/.git"):
        with pytest.raises(Refused, match="The worker sent the path"):
            receiver.write(Change(path, 0o100644, ""), [b"x"])
    assert {it.name: it.read_text() for it in outside.iterdir()} == {"kept": "kept"}


def test_a_container_leaves_when_nobody_comes(site):
    assert subprocess.run([*AI_CLI, "worker", "--stay=0.2"], env=site.env).returncode == 0


def test_the_day_counts_and_stops_a_job_on_a_pool(start, client, site, configure):
    pool = {"near": {"nearby": str(site.path)}}
    configure(pools=pool, dailyCostUsd=2, prices={"standin": {"input": 1e6, "output": 0}})
    pid = start("emit('Usage', input_tokens=2); until('never')", on="near", max_tokens=99)
    [result] = client.wait([pid], timeout=0)
    assert (result["error"]["kind"], result["usage"]["costUsd"]) == ("budget", 2)
