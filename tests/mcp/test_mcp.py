"""The MCP server, as clients use it."""

import json
import subprocess

import anyio
import mcp
import psutil
import pytest

from aicli_core.mcp.server import create_server
from aicli_core.testing import AI_CLI, ai_cli, answer
from aicli_core.testing.mcp_client import call, mcp_server

pytestmark = pytest.mark.anyio


@pytest.fixture
async def server(client):
    async with mcp.Client(create_server(client.host)) as connected:
        yield connected


@pytest.fixture
def job(folder):
    return {"workFolder": str(folder), "model": "standin"}


@pytest.mark.parametrize("protocol", [{}, {"mode": "legacy"}], ids=["current", "legacy"])
async def test_a_job_outlives_a_killed_server_and_both_sides_share_jobs(job, folder, protocol):
    from_cli = ai_cli("run", "--model", "standin", 'say("from the cli")', cwd=folder).json["pid"]
    async with mcp_server(**protocol) as server:
        assert answer((await call(server, "wait", pids=[from_cli]))[0]) == "from the cli"
        started = await call(server, "run", prompt='until("go"); say("whole")', **job)
        await call(server, "peek", pids=[started["pid"]], peek_time_sec=1)
        [process] = [
            p
            for p in psutil.Process().children()
            if p.status() != "zombie" and p.cmdline()[-1:] == ["mcp"]
        ]
        process.kill()
    (folder / "go").touch()
    [result] = ai_cli("wait", started["pid"]).json
    assert (started["status"], result["status"], answer(result)) == (
        "started",
        "completed",
        "whole",
    )


def test_the_server_exits_when_stdin_closes_during_a_wait(start):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    wait = {"name": "wait", "arguments": {"pids": [start("time.sleep(600)")], "timeout": 0}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": wait},
    ]
    sent = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
    done = subprocess.run([*AI_CLI, "mcp"], input=sent.encode(), capture_output=True, timeout=90)
    assert done.returncode == 0
    assert json.loads(done.stdout.splitlines()[0])["result"]["serverInfo"]["name"] == "ai_cli_mcp"


async def test_the_tool_list_is_flat_small_and_honest(server):
    tools = (await server.list_tools()).tools
    listed = [tool.model_dump(by_alias=True, exclude_none=True, mode="json") for tool in tools]
    assert len(json.dumps(listed, separators=(",", ":"))) < 10_000
    for tool in listed:
        for field in tool["inputSchema"]["properties"].values():
            assert isinstance(field["type"], str) and not field.keys() & {
                "anyOf",
                "$ref",
                "default",
            }
    writers = {tool.name for tool in tools if not tool.annotations.read_only_hint}
    assert writers - {"changes"} == {
        "run",
        "send",
        "retry",
        "kill_process",
        "cleanup_processes",
        "set_config",
    }


async def test_arguments_are_taken_as_clients_send_them(server, job):
    sloppy = {
        "prompt_file": "",
        "session_id": None,
        "fork": "false",
        "wait": "50",
        "access": "Full",
        "output_schema": {},
        "wait_for_previous": True,
    }
    pid = (await call(server, "run", prompt='say("hi")', **job, **sloppy))["pid"]
    for pids in ([str(pid)], f"[{pid}]", pid, [float(pid)]):
        [result] = await call(server, "wait", pids=pids, verbose="true")
        assert (result["prompt"], result["status"]) == ('say("hi")', "completed")


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("run", {"prompt": "x"}, "workFolder is required"),
        ("run", {"prompt": "x", "workFolder": ".", "modle": "y"}, "Unknown argument 'modle'"),
        ("wait", {"pids": []}, "from 1 to"),
        ("wait", {"pids": [1], "mode": "most"}, "Use one of: all, any"),
        ("peek", {"pids": [1], "since": "yesterday"}, "cursor"),
        ("get_result", {"pid": 1}, "not found"),
        ("dance", {}, "Unknown tool"),
    ],
)
async def test_errors_are_results_that_name_the_cause(server, tool, arguments, says):
    reply = await server.call_tool(tool, arguments)
    assert reply.is_error and says in reply.content[0].text


async def test_long_answers_share_one_budget_and_page_back_exactly(server, start):
    text = '日本"\\\r\n🎉abc' * 9000
    pids = [start(f"say({text[:10]!r} * 9000)") for _ in range(4)]
    results = await call(server, "wait", pids=pids, verbose=True)
    assert all(len(answer(result)) == result["nextOffset"] > 500 for result in results)
    assert (await call(server, "cleanup_processes"))["removed"] == 0  # nobody has read them whole
    page, read = results[0], answer(results[0])
    while "nextOffset" in page:
        page = await call(server, "get_result", pid=pids[0], offset=page["nextOffset"])
        read += answer(page)
    assert read == text


async def test_a_wait_on_hundreds_of_jobs_still_gives_each_status(server, run):
    results = await call(server, "wait", pids=[run('say("x" * 999)')["pid"]] * 300)
    assert [result["status"] for result in results] == ["completed"] * 300


async def test_peek_pages_long_messages_within_the_budget(server, run):
    pids = [run('say("語" * 20_000)')["pid"] for _ in range(3)]
    read, cursor, more = dict.fromkeys(pids, ""), "start", True
    while more:
        peek = await call(server, "peek", pids=pids, since=cursor)
        for process in peek["processes"]:
            read[process["pid"]] += "".join(event["text"] for event in process["events"])
        cursor, more = peek["cursor"], any(process["truncated"] for process in peek["processes"])
    assert set(read.values()) == {"語" * 20_000}


async def test_waits_block_no_call_report_progress_and_cancel_harmlessly(server, start, folder):
    pid = start('until("go")')
    progressed = anyio.Event()

    async def on_progress(progress, total, message):
        if message == "0 of 1 jobs have ended":
            progressed.set()

    async def wait():
        await server.call_tool("wait", {"pids": [pid]}, progress_callback=on_progress)

    async with anyio.create_task_group() as waits:
        for _ in range(45):  # more than anyio's default number of threads
            waits.start_soon(wait)
        await progressed.wait()
        assert (await call(server, "get_result", pid=pid))["status"] == "running"
        waits.cancel_scope.cancel()
    (folder / "go").touch()
    assert (await call(server, "wait", pids=[pid]))[0]["status"] == "completed"


async def test_run_replies_with_the_pid_before_a_cautious_client_gives_up(server, job, monkeypatch):
    monkeypatch.setattr("aicli_core.mcp.server.CAUTIOUS_WAIT_SEC", 0.1)
    result = await call(server, "run", prompt="time.sleep(600)", wait=600, **job)
    assert (result["pid"], result["timedOut"]) == (5000001, True)


NOISY = 'for n in range(30): emit("Notice", text=str(n) + "w" * 2000)\n'


async def test_warnings_do_not_crowd_out_the_answer(server, run):
    result = await call(server, "get_result", pid=run(f'{NOISY}say("x" * 99_000)')["pid"])
    assert result["nextOffset"] > 15_000 and result["truncated"]
    assert result["warnings"][0].startswith("0w") and result["warnings"][-1].endswith("more.")


@pytest.mark.parametrize("count", [20, 100])
async def test_a_wait_on_many_failures_gives_each_reason_and_a_short_answer(server, run, count):
    failed = run(f'{NOISY}fail("auth", "Log in again. " * 999)')["pid"]
    first, *others = await call(server, "wait", pids=[run('say("Yes.")')["pid"], *[failed] * count])
    assert (answer(first), "nextOffset" in first) == ("Yes.", False)
    reasons = {(each["error"]["kind"], each["error"]["message"][:13]) for each in others}
    assert reasons == {("auth", "Log in again.")}


async def test_peek_gives_every_talkative_job_its_turn(server, run):
    pids = [run('for _ in range(9): say("語" * 3000)')["pid"] for _ in range(4)]
    heard, cursor = set(), "start"
    for _ in range(2):  # a reply has room for two such messages
        peek = await call(server, "peek", pids=pids, since=cursor)
        assert [process["pid"] for process in peek["processes"]] == pids
        heard |= {process["pid"] for process in peek["processes"] if process["events"]}
        cursor = peek["cursor"]
    assert heard == set(pids)
