"""Damage, full disks, missing folders and limits: a clear outcome, and no harm to other jobs."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from aicli_core.api import Client, Refused, python_command
from aicli_core.model.events import Outcome
from aicli_core.storage import database
from aicli_core.supervisor.finishing import MAX_TAKEOVERS
from aicli_core.testing import (
    AI_CLI,
    ai_cli,
    answer,
    eventually,
    is_alive,
    kill_supervisor,
    supervisors,
)
from tests.support import store_of

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit or capabilities")
posix = pytest.mark.skipif(os.name != "posix", reason="Windows cannot get into this state")

GARBAGE = b"\xff\x00{not what was written"


def sql(client, statement, *values):
    with closing(sqlite3.connect(store_of(client).path, timeout=60)) as db, db:
        return db.execute(statement, values).fetchall()


def error_of(client, pid):
    return client.wait([pid])[0]["error"]


@pytest.fixture
def paused(start, client):
    """Start a job that says "one", and goes on once the file `go` appears."""

    def paused(rest='say("two")', **arguments):
        pid = start(f'say("one"); until("go"); {rest}', **arguments)
        eventually(lambda: "agentOutput" in client.get_result(pid))
        return pid

    return paused


@pytest.mark.parametrize("damage", ["deleted", "emptied", "garbled", "a file"])
def test_a_damaged_folder_affects_only_its_job(run, client, damage):
    broken, sound = (run('tool("ls"); say("a" * 100)')["pid"] for _ in range(2))
    place = client.host.files(broken).folder
    eventually(lambda: not supervisors(client, broken))
    for path in place.iterdir():
        path.write_bytes(GARBAGE if damage == "garbled" else b"")
    if damage in ("deleted", "a file"):
        shutil.rmtree(place)
    if damage == "a file":
        place.touch()
    results = client.wait([broken, sound], verbose=True)
    assert "damaged or gone" in results[0]["warnings"][0]
    assert answer(results[1]) == "a" * 100 and "warnings" not in results[1]
    peeked = client.peek([broken, sound], since="start")["processes"]
    assert [len(process["events"]) for process in peeked] == [0, 1]
    assert client.cleanup_processes([broken, sound])["removed"] == 2


@posix
def test_a_job_whose_folder_is_deleted_while_it_runs_is_lost(paused, client, folder):
    pid = paused()
    shutil.rmtree(client.host.files(pid).folder)
    (folder / "go").touch()
    assert error_of(client, pid)["kind"] == "lost"


def test_a_queued_job_never_runs_without_its_prompt(paused, start, client, folder):
    queued = start("pass", after=[paused()])
    client.host.files(queued).prompt.unlink()
    (folder / "go").touch()
    assert "The prompt is gone" in error_of(client, queued)["message"]


@pytest.mark.parametrize("record", [GARBAGE, b"{}", 7])
def test_a_damaged_row_affects_only_its_job(run, client, record):
    broken, sound = (run("pass")["pid"] for _ in range(2))
    sql(client, "UPDATE jobs SET record = ? WHERE pid = ?", record, broken)
    rows = [(row["pid"], row.get("errorKind")) for row in client.list_processes()]
    assert rows == [(sound, None), (broken, "lost")]
    assert client.cleanup_processes([broken, sound])["removed"] == 2


def test_damaged_rows_of_unfinished_jobs_leave_none_stuck(paused, start, run, client, folder):
    running = paused()
    queued = start('write("ran")', after=[running])
    sql(client, "UPDATE jobs SET record = ?", GARBAGE)
    assert client.get_result(running)["status"] == "running"
    assert run("pass")["status"] == "completed"
    (folder / "go").touch()
    assert error_of(client, queued)["kind"] == "lost"
    assert answer(client.wait([running])[0]) == "two"
    assert not (folder / "ran").exists()


def test_a_damaged_session_is_refused_and_damaged_plugin_data_is_forgotten(run, client):
    session = run("pass", access="read-only")["session_id"]
    client.host.save("plugin", [1])
    sql(client, "UPDATE sessions SET record = ?", GARBAGE)
    sql(client, "UPDATE shared SET value = ?", GARBAGE)
    with pytest.raises(Refused, match="record is damaged"):
        run("pass", session_id=session)
    assert client.host.load("plugin") is None


def test_a_store_that_is_no_database_is_refused_untouched(client, folder):
    client.host.state_dir.mkdir()
    store_of(client).path.write_bytes(GARBAGE * 100)
    done = ai_cli("run", "--model", "standin", "pass", cwd=folder)
    assert done.returncode == 1 and "Move it aside" in done.stderr
    assert store_of(client).path.read_bytes() == GARBAGE * 100


def test_a_newer_store_is_refused_untouched(client, folder):
    assert ai_cli("ps").json == []
    sql(client, f"PRAGMA user_version = {len(database.MIGRATIONS) + 1}")
    before = store_of(client).path.read_bytes()
    for command in (["ps"], ["cleanup"], ["kill", 5000001], ["run", "--model", "standin", "pass"]):
        done = ai_cli(*command, cwd=folder)
        assert done.returncode == 1 and "Upgrade ai-cli" in done.stderr
    assert store_of(client).path.read_bytes() == before
    assert not (client.host.state_dir / "jobs").exists()


def test_a_busy_store_refuses_writers_but_not_readers_or_outcomes(
    paused, client, folder, monkeypatch
):
    pid = paused()
    agent = client.get_result(pid, verbose=True)["osPid"]
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SEC", 0.05)
    impatient = Client()
    with client.host.transaction():
        (folder / "go").touch()
        eventually(lambda: not is_alive(agent))
        with pytest.raises(Refused, match="Another process is holding it"):
            impatient.run("pass", work_folder=folder, model="standin")
        assert [row["status"] for row in impatient.list_processes()] == ["running"]
    assert answer(client.wait([pid])[0]) == "two"


def limit_file_size(pid, size):
    """Writes past `size` fail, as they do on a full disk."""
    process = psutil.Process(pid)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, process.rlimit(psutil.RLIMIT_FSIZE)[1]))


@linux
@pytest.mark.parametrize(
    ("room", "prompt"), [(100, "pass"), (1 << 20, "#" * (2 << 20))], ids=["row", "prompt"]
)
def test_a_full_disk_refuses_run_and_leaves_nothing(run, client, folder, room, prompt):
    first = run("pass")["pid"]
    command = ["run", "--model", "standin", "-"]
    done = ai_cli(
        *command, input=prompt, cwd=folder, preexec_fn=lambda: limit_file_size(os.getpid(), room)
    )
    assert done.returncode == 1 and "space" in done.stderr
    assert os.listdir(client.host.state_dir / "jobs") == [str(first)]
    assert run("pass")["status"] == "completed"
    assert sql(client, "PRAGMA integrity_check") == [("ok",)]


@linux
def test_a_job_that_cannot_be_recorded_is_stopped_and_reported_once_there_is_room(
    paused, client, folder
):
    pid = paused('say("two"); time.sleep(600)')
    agent = client.get_result(pid, verbose=True)["osPid"]
    [supervisor] = supervisors(client, pid)
    limit_file_size(supervisor.pid, 1)
    (folder / "go").touch()
    eventually(lambda: not is_alive(agent))
    limit_file_size(supervisor.pid, psutil.RLIM_INFINITY)
    [result] = client.wait([pid])
    assert (result["error"]["kind"], answer(result)) == ("lost", "one")
    assert "free space" in result["error"]["message"]


@linux
def test_a_read_only_state_folder_refuses_run_clearly(run, client, folder):
    pid = run("pass")["pid"]
    eventually(lambda: not supervisors(client, pid))
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)
    subprocess.run(["chmod", "-R", "a-w", client.host.state_dir], check=True)
    command = [*unprivileged, *AI_CLI, "run", "--model", "standin", "pass"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", client.host.state_dir], check=True)
    assert done.returncode == 1 and re.search("writable|Check the permissions", done.stderr)
    assert [row["pid"] for row in client.list_processes()] == [pid]


def test_a_work_folder_deleted_in_the_queue_fails_the_job(paused, start, client, folder, tmp_path):
    (doomed := tmp_path / "doomed").mkdir()
    queued = start("pass", work_folder=doomed, after=[paused()])
    doomed.rmdir()
    (folder / "go").touch()
    assert f"{doomed} no longer exists" in error_of(client, queued)["message"]


@posix
def test_a_work_folder_deleted_before_verify_fails_the_job(run, folder):
    result = run('say("done"); os.rmdir(os.getcwd())', verify="true")
    assert f"{folder} no longer exists" in result["error"]["message"]
    assert answer(result) == "done"


@posix
def test_running_from_a_deleted_folder_is_refused(folder):
    done = ai_cli("run", "--model", "standin", "pass", cwd=folder, preexec_fn=folder.rmdir)
    assert done.returncode == 1 and "does not exist" in done.stderr


@posix
def test_a_client_that_ignores_sigchld_still_gets_exit_codes(folder):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    command = ["run", "--model", "standin", "--timeout", 30, "--wait", "sys.exit(7)"]
    assert ai_cli(*command, cwd=folder, preexec_fn=ignore).json["exitCode"] == 7


def test_an_absurd_reset_time_does_not_break_results(run):
    result = run('emit("Outcome", error=dict(kind="rate_limit", message="", retry_at=1e30)); 1/0')
    assert result["error"]["kind"] == "rate_limit"


def test_a_successor_that_cannot_load_a_plugin_does_not_skip_its_check(paused, client):
    pid = paused(verify="exit 1")
    kill_supervisor(client, pid)
    job = client.host.job(pid)
    succeeded = replace(job.attempts[0], outcome=Outcome(), exit_code=0, ended=job.created)
    plugins = job.plugins | {"checks": "since_uninstalled"}
    store_of(client).save(replace(job, attempts=(succeeded,), plugins=plugins))
    assert error_of(client, pid)["kind"] == "lost"


def test_a_job_whose_supervisors_all_crash_still_ends(paused, client, monkeypatch, tmp_path):
    pid = paused()
    agent = client.get_result(pid, verbose=True)["osPid"]
    kill_supervisor(client, pid)
    (tmp_path / "crashing.py").write_text("import os; os._exit(1)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    job = client.host.job(pid)
    plugins = job.plugins | {"crashing": "crashing"}
    store_of(client).save(replace(job, plugins=plugins, takeovers=MAX_TAKEOVERS - 2))
    [result] = client.wait([pid], timeout=60)
    assert (result["error"]["kind"], answer(result)) == ("lost", "one")
    assert not is_alive(agent)


@pytest.mark.parametrize("entry", ["", "."])
def test_a_relative_pythonpath_does_not_import_from_the_work_folder(
    run, folder, monkeypatch, entry
):
    monkeypatch.setenv("PYTHONPATH", entry, prepend=os.pathsep)
    (folder / "json.py").write_text("raise SystemExit('imported')")
    done = subprocess.run(python_command("json.tool"), input=b"1", cwd=folder, capture_output=True)
    assert done.stdout.strip() == b"1"
    assert answer(run('say(os.environ["PYTHONPATH"])')) == os.environ["PYTHONPATH"]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda start, _: start("#" * (8 * 1024**2 + 1)), "over 8 MiB"),
        (lambda start, _: start("語" * 3 * 1024**2), "over 8 MiB"),
        (lambda start, _: start("pass", system_prompt="x" * 9 * 1024**2), "over 8 MiB"),
        (lambda start, _: start("#" * 100_001, model="understudy"), "at most 100,000"),
        (lambda _, client: client.wait(range(1, 302)), "from 1 to 300"),
        (lambda _, client: client.peek(range(1, 34)), "from 1 to 32"),
        (lambda _, client: client.get_result("9" * 5000), "is not a pid"),
    ],
)
def test_input_past_a_limit_is_refused_and_starts_nothing(start, client, call, says):
    with pytest.raises(Refused, match=says):
        call(start, client)
    assert client.list_processes() == []


@posix
def test_a_huge_prompt_file_is_refused_without_being_read_whole(start, folder):
    with (folder / "huge").open("wb") as file:
        file.truncate(1 << 40)  # sparse
    with pytest.raises(Refused, match="over 8 MiB"):
        start(None, prompt_file="huge")


def test_a_prompt_at_the_limit_arrives_whole(run):
    script = 'say(str(len(launch["prompt"]))) #'.ljust(8 * 1024**2, "x")
    assert answer(run(script)) == str(8 * 1024**2)
