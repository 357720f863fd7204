"""wait, peek, the list and cleanup."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from aicli_core.api import Client, Refused
from aicli_core.service.waiting import Caller
from aicli_core.storage import waiter
from aicli_core.testing import eventually


def texts(peek):
    return [event["text"] for event in peek["processes"][0]["events"]]


def test_wait_any_returns_with_the_first_and_keeps_the_order(start, client):
    slow, quick = start("time.sleep(600)"), start("pass")
    results = client.wait([slow, quick], mode="any")
    assert [(result["status"], result.get("timedOut")) for result in results] == [
        ("running", None),
        ("completed", None),
    ]


def test_the_thread_that_polls_wakes_the_others_and_hands_over(start, client, folder, monkeypatch):
    monkeypatch.setattr(waiter, "_OTHERS_PAUSE_SEC", 600)  # so none finds out by itself
    pids, waiting, waits = [start(f'until("{n}")') for n in range(3)], set(), []
    watcher = Client(client.host, Caller(on_wait=lambda pids, _: waiting.update(pids)))
    with ThreadPoolExecutor(3) as threads:
        for pid in pids:
            waits.append(threads.submit(watcher.wait, [pid], timeout=90))
            eventually(lambda pid=pid: pid in waiting)
        for n in (1, 0, 2):
            (folder / str(n)).touch()
            assert waits[n].result(60)[0]["status"] == "completed"


def test_a_wait_cancelled_in_its_last_pause_leaves_the_result_unread(start, client, folder):
    pid = start('until("go")')

    def cancel_once_it_has_ended(pids, unfinished):
        if (folder / "go").exists():
            raise Refused("cancelled")
        (folder / "go").touch()
        eventually(lambda: client.host.job(pid).ended)

    with pytest.raises(Refused, match="cancelled"):
        Client(client.host, Caller(on_wait=cancel_once_it_has_ended)).wait([pid])
    assert client.cleanup_processes()["removed"] == 0


def test_an_unknown_pid_is_an_item_in_wait_and_peek_and_an_error_elsewhere(run, client):
    assert client.wait([run("pass")["pid"], 7])[1] == {"pid": 7, "status": "not_found"}
    assert client.peek([7])["processes"][0]["error"] == "process not found"
    with pytest.raises(Refused, match="Process with PID 7 not found"):
        client.get_result(7)


def test_peek_shows_only_what_is_new_and_its_cursor_leaves_no_gap(start, client, folder):
    pid = start('say("old"); until("go"); say("ne"); say("w", continues=True)')
    eventually(lambda: "agentOutput" in client.get_result(pid))
    first = client.peek([pid], peek_time_sec=1)
    assert texts(first) == []
    (folder / "go").touch()
    client.wait([pid])
    assert texts(client.peek([pid], since=first["cursor"])) == ["new"]


def test_peek_pages_through_a_backlog(run, client):
    pid = run("for n in range(120): say(str(n)); tool('x')")["pid"]
    pages = [client.peek([pid], since="start")]
    while pages[-1]["processes"][0]["truncated"]:
        pages.append(client.peek([pid], since=pages[-1]["cursor"]))
    assert [len(texts(page)) for page in pages] == [50, 50, 20]
    assert [text for page in pages for text in texts(page)] == [str(n) for n in range(120)]


def test_peek_summarises_tool_calls_and_hides_their_output(run, client):
    pid = run('tool("echo " + "x\\n" * 300, "private output", exit_code=3)')["pid"]
    peek = client.peek([pid], since="start", include_tool_calls=True)
    started, completed = peek["processes"][0]["events"]
    assert started["summary"] == completed["summary"] and len(started["summary"]) == 200
    assert (completed["status"], completed["exit_code"], completed["summary_truncated"]) == (
        "failed",
        3,
        True,
    )
    assert "private output" not in str(peek)
    [tool] = client.get_result(pid, verbose=True)["agentOutput"]["tools"]
    assert tool["output"] == "private output"


def test_the_list_has_unfinished_jobs_first_and_can_be_filtered(start, run, client, tmp_path):
    running = start("time.sleep(600)")
    failed, elsewhere = run("fail()")["pid"], run("pass", work_folder=tmp_path)["pid"]

    def listed(**filters):
        return [row["pid"] for row in client.list_processes(**filters)]

    assert listed() == [running, elsewhere, failed]
    assert listed(limit=1) == [running]
    assert listed(status="failed") == [failed]
    assert listed(work_folder=str(tmp_path)) == [elsewhere]


def test_a_shared_name_means_the_newest_job_except_to_kill(run, client):
    run("pass", name="twin")
    newest = run("pass", name="twin")["pid"]
    assert client.get_result("twin")["pid"] == newest
    with pytest.raises(Refused, match="Several jobs"):
        client.kill_process("twin")


def test_cleanup_keeps_what_is_unread_running_or_needed(start, run, client):
    read, needed, unread = run("pass")["pid"], run("pass")["pid"], start("pass")
    running = start("time.sleep(600)")
    start("pass", after=[needed, running])
    client.await_jobs([unread], 60)
    cleaned = client.cleanup_processes()
    assert cleaned["removedPids"] == [read] and not client.host.files(read).folder.exists()
    assert [kept["pid"] for kept in cleaned["kept"]] == [needed, unread]
    assert client.cleanup_processes(older_than_sec=3600)["removed"] == 0
    assert client.cleanup_processes([unread, running])["removedPids"] == [unread]


def test_wait_true_is_not_one_second(client, folder):
    result = client.run("time.sleep(1.5)", work_folder=folder, model="standin", wait=True)
    assert result["status"] == "completed"
