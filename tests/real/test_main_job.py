"""The main job, through an MCP client: real Claude and Codex as durable background jobs."""

import subprocess

import anyio
import psutil
import pytest

from aicli_core.testing import AI_CLI, ai_cli, answer, eventually
from aicli_core.testing.mcp_client import call, mcp_server
from aicli_plugin_demo.scripted import fail, say, shell

pytestmark = [pytest.mark.real, pytest.mark.anyio, pytest.mark.timeout(300)]

AGENTS = ("claude", "codex")
UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000"
# The job stays in its tool call until the test lets it go.
HELD = "echo made > made.txt; until [ -e go ]; do sleep 0.1; done"


@pytest.fixture(autouse=True)
def folders(real_env, monkeypatch, model, tmp_path):
    for name, value in real_env.items():
        monkeypatch.setenv(name, value)
    model.on("Make a file", say("Making it.") + shell(HELD), say("Made it. 完了"))
    for agent in AGENTS:
        (tmp_path / agent).mkdir()
    return [tmp_path / agent for agent in AGENTS]


async def start_both(server, folders, prompt, **arguments):
    replies = [
        await call(server, "run", prompt=prompt, model=f.name, workFolder=str(f), **arguments)
        for f in folders
    ]
    return [reply["pid"] for reply in replies]


async def until_held(folders):
    await anyio.to_thread.run_sync(
        eventually, lambda: all((folder / "made.txt").exists() for folder in folders)
    )


def let_go(folders):
    for folder in folders:
        (folder / "go").touch()


def tokens(result):
    return [result["usage"][key] for key in ("inputTokens", "cachedInputTokens", "outputTokens")]


def assert_whole(results):
    assert [result["agent"] for result in results] == list(AGENTS)
    for result in results:
        assert (result["status"], result["exitCode"]) == ("completed", 0), result
        assert answer(result) == "Made it. 完了"
        assert result["session_id"]
        assert tokens(result) == [200, 80, 40]


async def test_both_work_in_parallel_are_seen_live_and_remember(folders, model):
    async with mcp_server() as server:
        pids = await start_both(server, folders, "Make a file. The password is heron.")
        await until_held(folders)
        watch = {"peek_time_sec": 2, "include_tool_calls": True, "since": "start"}
        for seen in (await call(server, "peek", pids=pids, **watch))["processes"]:
            message, tool = seen["events"]
            assert (seen["status"], message["text"]) == ("running", "Making it.")
            assert tool["phase"] == "started"
            assert "echo made > made.txt" in tool["summary"]

        let_go(folders)
        results = await call(server, "wait", pids=pids, timeout=120)
        assert_whole(results)
        assert [(folder / "made.txt").read_text() for folder in folders] == ["made\n"] * 2

        model.on("Which", lambda request: say("heron" if "heron" in request.text else "No idea."))
        for folder, first in zip(folders, results, strict=True):
            arguments = {"session_id": first["session_id"], "workFolder": str(folder)}
            started = await call(server, "run", prompt="Which password?", **arguments)
            [second] = await call(server, "wait", pids=[started["pid"]], timeout=120)
            assert (second["agent"], answer(second)) == (first["agent"], "heron")
            assert tokens(second) == [100, 40, 20]


async def test_the_cli_gets_the_whole_result_after_the_server_is_killed(folders):
    async with mcp_server() as server:
        pids = await start_both(server, folders, "Make a file.")
        await until_held(folders)
        [process] = [
            child for child in psutil.Process().children() if child.cmdline()[-1:] == ["mcp"]
        ]
        process.kill()
    let_go(folders)
    waited = ai_cli("wait", *pids)
    assert waited.returncode == 0, waited
    assert_whole(waited.json)


async def test_a_server_gets_the_whole_result_after_the_cli_is_killed(folders):
    commands = [
        subprocess.Popen(
            [*AI_CLI, "run", "Make a file.", "--model", folder.name, "--wait"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
        )
        for folder in folders
    ]
    await until_held(folders)
    for command in commands:
        command.kill()
        command.wait()
    async with mcp_server() as server:
        rows = sorted(await call(server, "list_processes"), key=lambda row: row["agent"])
        assert [row["status"] for row in rows] == ["running"] * 2
        let_go(folders)
        assert_whole(await call(server, "wait", pids=[row["pid"] for row in rows], timeout=120))


@pytest.mark.parametrize(
    ("status", "session", "kind", "reasons"),
    [
        (401, None, "auth", ("bad key", "bad key")),
        (429, None, "rate_limit", ("429", "429 Too Many Requests")),
        (500, UNKNOWN_SESSION, "session_not_found", ("No conversation found", "no rollout found")),
    ],
)
async def test_a_failure_has_its_kind_and_the_agents_reason(
    folders, model, status, session, kind, reasons
):
    model.on("Fail", fail(status, "bad key"))
    async with mcp_server() as server:
        arguments = {"session_id": session} if session else {}
        pids = await start_both(server, folders, "Fail.", **arguments)
        results = await call(server, "wait", pids=pids, timeout=120)
    for result, reason in zip(results, reasons, strict=True):
        assert (result["status"], result["error"]["kind"]) == ("failed", kind), result
        assert reason in result["error"]["message"]
        assert "usage" not in result
