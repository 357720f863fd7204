"""A job's status tells the truth, however its agent ends."""

import sys

import pytest

from aicli_core.testing import answer, eventually, is_alive

posix = pytest.mark.skipif(sys.platform == "win32", reason="process groups and signals")

STUBBORN = (
    "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(600)"
)


@pytest.mark.parametrize(
    ("ending", "kind", "says", "exit_code"),
    [
        ('fail("rate_limit", "out of quota", exit_code=0)', "rate_limit", "out of quota", 0),
        ("sys.exit(0)", "agent", "without reporting success", 0),
        ('succeed(); sys.stderr.write("\\x1b[31mboom"); sys.exit(1)', "agent", ". boom", 1),
        ('succeed(); say("partial"); sys.exit(0)', "agent", "without reporting success", 0),
    ],
)
def test_a_failed_job_has_a_reason_and_its_partial_answer(run, ending, kind, says, exit_code):
    result = run(f'say("partial"); {ending}')
    assert (result["status"], result["exitCode"], answer(result)) == (
        "failed",
        exit_code,
        "partial",
    )
    assert result["error"]["kind"] == kind
    assert says in result["error"]["message"]


def test_a_job_without_an_answer_gives_the_end_of_its_logs(run):
    result = run('sys.stderr.write("x" * 2_000_000 + "the cause"); sys.exit(2)')
    assert "agentOutput" not in result
    assert result["stderr"].endswith("the cause") and len(result["stderr"]) < 5000
    assert result["error"]["message"].endswith("the cause")


def test_odd_bytes_and_a_raising_parser_lose_nothing(run, client):
    result = run(r"""
raw(b"not json\n\nbreak the parser\n[1]\n")
line = b'{"type": "Message", "text": "\xe6\x97\xa5 \xff \\ud83d!"}\r\n'
raw(line[:30]); time.sleep(0.1); raw(line[30:])
raw(b'{"type": "Outcome"}'); sys.exit(0)
""")
    assert (result["status"], answer(result)) == ("completed", "日 \ufffd \ufffd!")
    assert "cannot read that" in result["warnings"][0]
    assert b"break the parser" in client.host.files(result["pid"]).stdout.read_bytes()


def test_a_line_over_the_limit_is_skipped_with_a_warning(run):
    result = run('say("x" * 65 * 1024**2); say("after")')
    assert (result["status"], answer(result)) == ("completed", "after")
    assert "over 64 MiB" in result["warnings"][0]


def test_agents_that_linger_after_their_outcome_are_ended(start, client):
    pids = [
        start('say("done"); succeed(); time.sleep(600)'),
        start('emit("Outcome", error={"kind": "auth", "message": "no"}); time.sleep(600)'),
    ]
    good, bad = client.wait(pids, verbose=True)
    assert (good["status"], bad["error"]["kind"]) == ("completed", "auth")
    assert not is_alive(good["osPid"]) and not is_alive(bad["osPid"])


def test_an_agent_that_awaits_its_own_work_is_waited_for(start, client, folder):
    awaiting = 'say("Waiting for it."); succeed(); emit("Waiting", what="the build"'
    builds = start(f'{awaiting}); until("go"); say("Built.")')
    serves = start(f"{awaiting}, limit=6); time.sleep(600)")
    [stopped] = client.wait([serves])
    assert "waiting for the build after 6 s" in stopped["warnings"][-1]
    assert client.get_result(builds)["lastActivity"] == "waiting for the build"
    (folder / "go").touch()
    [built] = client.wait([builds])
    assert (built["exitCode"], answer(built), built.get("warnings")) == (0, "Built.", None)


def test_trouble_on_stderr_is_seen_while_the_agent_runs(run):
    limit = {"type": "Outcome", "error": {"kind": "rate_limit", "message": "no"}, "abort": True}
    result = run(f"print(json.dumps({limit}), file=sys.stderr, flush=True); time.sleep(600)")
    assert result["error"]["kind"] == "rate_limit"


def test_an_agent_knows_whether_another_model_would_take_over(run):
    script = 'fail("rate_limit") if launch["has_fallback"] else say(model)'
    result = run(script, fallback=["standin-small", "standin-large"])
    assert (answer(result), len(result["attempts"])) == ("standin-large", 3)


def test_a_deadline_stops_the_job(run):
    result = run("time.sleep(600)", timeout=0.5)
    assert (result["status"], result["error"]["kind"]) == ("failed", "timeout")


def test_too_much_output_stops_the_job(run, configure):
    configure(maxLogBytes=100_000)
    assert run('while True: say("x" * 1000); time.sleep(0.001)')["error"]["kind"] == "limit"


def test_a_running_job_shows_its_progress(start, client):
    pid = start('say("so far"); tool("make test"); until("go")')
    eventually(lambda: client.get_result(pid).get("lastActivity") == "make test")
    [result] = client.wait([pid], timeout=0.05)
    assert (result["status"], result["timedOut"], result["exitCode"]) == ("running", True, None)
    assert answer(result) == "so far" and result["idleSec"] >= 0


@posix
def test_kill_ends_descendants_that_ignore_term_or_were_orphaned(start, client):
    pid = start(f"""
child = spawn({STUBBORN!r}, stdout=subprocess.PIPE, start_new_session=True)
child.stdout.readline()
middle = spawn('''
import os, time
if os.fork() == 0:
    os.setsid(); print(os.getpid(), flush=True); time.sleep(600)
''', stdout=subprocess.PIPE, env={{}})
orphan = int(middle.stdout.readline()); middle.wait()
say(f"{{os.getpid()}} {{child.pid}} {{orphan}}"); time.sleep(600)
""")
    pids = eventually(lambda: client.get_result(pid).get("agentOutput"))["message"].split()
    assert client.kill_process(pid)["status"] == "terminated"
    ours = pids if sys.platform == "linux" else pids[:2]  # only Linux can trace an unmarked orphan
    assert not any(is_alive(int(os_pid)) for os_pid in ours)
    result = client.get_result(pid)
    assert (result["status"], result["error"]["kind"], result["exitCode"]) == (
        "failed",
        "killed",
        143,
    )


def test_killing_an_ended_job_changes_nothing(run, client):
    result = run('say("done")')
    assert client.kill_process(result["pid"])["status"] == "completed"
    assert client.get_result(result["pid"]) == result


def test_leftovers_are_ended_but_what_was_detached_on_purpose_stays(run):
    result = run("""
nap = "import time; time.sleep(600)"
breakaway = getattr(subprocess, "CREATE_BREAKAWAY_FROM_JOB", 0)
say(f"{spawn(nap).pid} {spawn(nap, start_new_session=True, creationflags=breakaway).pid}")
""")
    leftover, detached = map(int, answer(result).split())
    assert (result["status"], is_alive(leftover), is_alive(detached)) == ("completed", False, True)


def test_an_agent_killed_from_outside_leaves_no_shell_command_running(run):
    result = run("""
say(str(spawn("import time; time.sleep(600)", start_new_session=True).pid))
os.kill(os.getpid(), 9)
""")
    assert (result["status"], result["exitCode"]) == (
        "failed",
        9 if sys.platform == "win32" else 137,
    )
    assert not is_alive(int(answer(result)))


def test_an_aborted_attempt_can_be_followed_by_another(run):
    abort = 'emit("Outcome", error={"kind": "auth", "message": "no"}, abort=True); time.sleep(600)'
    script = f'if model == "standin-small": {abort}'
    result = run(script, model="standin-small", fallback=["standin-large"])
    assert (result["status"], result["attempts"][0]["error"]["kind"]) == ("completed", "auth")
