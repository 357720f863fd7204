"""`onDone` runs once for each ending."""

import json
import math
import re
import shutil
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from aicli_core.testing import answer, eventually, kill_supervisor
from aicli_core.testing.driving import processes_using

RECORD = """
import json, sys
from aicli_core.api import Client
result = json.load(sys.stdin) | {"inside": bool(Client().inside)}
with open("endings", "a") as endings:
    endings.write(json.dumps(result) + "\\n")
"""


@pytest.fixture
def endings(home, configure, client):
    """What the command was given, once all our processes have left."""
    configure(onDone=f'"{sys.executable}" record.py', maxConcurrent=2)
    (home / "config/record.py").write_text(RECORD)

    def endings():
        client.await_jobs([job.pid for job in client.host.unfinished_jobs()], math.inf)
        eventually(lambda: not processes_using(client.host.state_dir))
        return [json.loads(line) for line in (home / "config/endings").read_text().splitlines()]

    return endings


def test_it_gets_the_result_as_the_user_and_leaves_it_unread(endings, start, client, folder):
    (folder / "record.py").write_text("raise SystemExit('the agent could have written this')")
    pid = start('say("$(touch x) `y`"); fail()')
    [result] = endings()
    assert (result["pid"], result["status"], result["inside"]) == (pid, "failed", False)
    assert answer(result) == "$(touch x) `y`"
    assert client.cleanup_processes()["removed"] == 0


def test_a_batch_ends_once_and_again_after_a_retry(endings, start, client, folder):
    batch = start(
        '"{item}" == "c" and not os.path.exists("fixed") and fail()', each=["a", "b", "c"]
    )
    assert [it["counts"] for it in endings()] == [{"completed": 2, "failed": 1}]
    (folder / "fixed").touch()
    client.retry([batch])
    assert [(it["pid"], it["status"]) for it in endings()] == [
        (batch, "failed"),
        (batch, "completed"),
    ]


def test_a_batch_that_is_killed_in_the_queue_ends_once(endings, start, client):
    client.kill_process(start('until("never {item}")', each=range(50)))
    assert [it["errorKinds"] for it in endings()] == [{"killed": 50}]


def test_a_successor_reports_the_job_that_it_ends(endings, start, client, folder):
    pid = start('write("began"); until("go")')
    eventually((folder / "began").exists)
    kill_supervisor(client, pid)
    (folder / "go").touch()
    client.wait([pid], timeout=0)
    assert [it["pid"] for it in endings()] == [pid]


def test_a_failure_of_the_command_is_a_warning(configure, run, client):
    configure(onDone="echo no display&& exit 3")
    pid = run("pass")["pid"]
    warnings = eventually(lambda: client.get_result(pid).get("warnings"))
    assert warnings == ["onDone exited with code 3. no display"]


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("curl"), reason="needs sh and curl")
def test_the_manuals_webhook(configure, start, monkeypatch):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    page = (Path(__file__).parents[3] / "docs/notifications.md").read_text("utf-8")
    [command] = re.findall(r"'(curl .*) https://example.org/hook'", page)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        configure(onDone=f"{command} http://127.0.0.1:{server.server_port}/hook")
        start('say("Done: 語")')
        server.handle_request()
    assert list(map(answer, bodies)) == ["Done: 語"]
