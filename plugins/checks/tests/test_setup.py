import subprocess

import pytest

from aicli_core.testing import ai_cli, answer, eventually, is_alive, kill_supervisor

HELD = "open('pid', 'w').write(str(os.getpid())); print('installing'); time.sleep(600)"


def test_setup_runs_once_before_the_agent(access, run, script, put):
    put("prose.py", "write('fixed'); say(open('made').read())")
    setup = script("open('made', 'a').write('once'); print('ready')", "setup.py")
    verify = script("sys.exit(not os.path.exists('fixed'))")
    result = run("assert os.path.exists('made')", setup=setup, verify=verify)
    assert (result["status"], answer(result)) == ("completed", "once")
    assert result["setup"] == {"command": setup, "exitCode": 0, "output": "ready\n"}


def test_a_failed_setup_starts_no_agent(access, run, script, folder):
    setup = script("print('fetching'); print('error: no lock file'); print('bye'); sys.exit(4)")
    result = run("write('ran')", setup=setup, verify="echo > verified", fallback=["understudy"])
    assert (result["error"]["kind"], result["setup"]["exitCode"]) == ("setup", 4)
    assert result["error"]["message"].startswith("error: no lock file\n")
    assert not result.keys() & {"usage", "session_id", "verify"}
    assert [path.name for path in folder.iterdir()] == ["check.py"]
    assert "  fetching\n" in ai_cli("logs", result["pid"]).stdout


def test_setup_writes_only_where_the_job_may(access, run, script, home):
    run("pass", setup=script("open(os.path.expanduser('~/outside'), 'w')"))
    assert (home / "outside").exists() == (access == "full")


def test_setup_runs_in_the_copy(access, run, script, folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    setup = script("open('made', 'w').write('here')")
    assert answer(run("say(open('made').read())", setup=setup, worktree=True)) == "here"
    assert not (folder / "made").exists()


def test_setup_is_under_the_deadline(run, script):
    assert run("pass", setup=script(HELD), timeout=1.5)["error"]["kind"] == "timeout"


@pytest.mark.parametrize("kind", ["killed", "lost"])
def test_setup_ends_with_its_job(start, client, script, folder, kind):
    pid = start("write('ran')", setup=script(HELD))
    eventually(lambda: "installing" in ai_cli("logs", pid).stdout)
    client.kill_process(pid) if kind == "killed" else kill_supervisor(client, pid)
    assert client.wait([pid])[0]["error"]["kind"] == kind
    assert not is_alive(int((folder / "pid").read_text())) and not (folder / "ran").exists()
