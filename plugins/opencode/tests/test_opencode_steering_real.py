"""What the script that runs inside OpenCode adds to it, on the real CLI."""

import json
import os
import shutil

import psutil
import pytest

from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, say, shell, write

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODEL = "oc-mock/scripted"


def completed(result):
    assert result["status"] == "completed", result
    return result


def test_a_message_keeps_the_jobs_limits_and_no_port_is_opened(ask, client, model, folder):
    """OpenCode takes the agent, which holds the permissions, from the newest message."""

    def listening():
        top = psutil.Process(client.get_result(pid, verbose=True)["osPid"])
        processes = [top, *top.children(recursive=True)]
        assert any("opencode" in process.name() for process in processes)
        ours = {process.pid for process in processes}
        sockets = psutil.net_connections()
        return [each for each in sockets if each.status == "LISTEN" and each.pid in ours]

    def page(request):
        seen.append(listening())
        assert client.send(pid, "and write")["delivery"] == "steered"
        eventually(lambda: '"delivered"' in client.host.files(pid).stdout.read_text())
        return say("A page.")

    seen = []
    model.route("/page", page)
    model.on("look", call("webfetch", {"url": f"{model.url}/page"}))
    model.on("and write", write(folder / "new", "x"), say("Done.").after(6))  # past a quiet end
    arguments = {"model": "oc-mock/other", "access": "read-only", "reasoning_effort": "high"}
    pid = ask("look", wait=False, **arguments)
    result = completed(client.wait([pid], timeout=0)[0])
    last = model.requests[-1]
    assert (answer(result), last.prompts, seen) == ("Done.", ["look", "and write"], [[]])
    assert (last.model, last.body["reasoning_effort"]) == ("other", "high")
    assert "write" not in last.tools and not (folder / "new").exists()


def test_no_question_or_request_hangs_a_fork_or_a_resumed_subagent(ask, model, folder):
    (folder / "opencode.json").write_text(json.dumps({"permission": {"bash": "ask"}}))
    task = {"subagent_type": "general", "description": "Help", "prompt": "assist"}
    model.on("delegate", call("task", task), say("Done."))
    model.on("assist", shell("echo x >> made"), say("Assisted."))
    first = completed(ask("delegate", model=MODEL, timeout=200))
    task["task_id"] = first["agentOutput"]["tools"][0]["output"].split('"')[1]
    question = {"question": "Which?", "header": "Pick", "options": []}
    model.on("delegate", call("task", task), call("question", {"questions": [question]}))
    completed(ask("delegate again", session_id=first["session_id"], fork=True, timeout=200))
    assert (folder / "made").read_text() == "x\nx\n"
    assert "Nobody can answer" in model.requests[-1].results[1]


def test_a_wrapper_that_drops_the_script_still_works(ask, model, tmp_path, monkeypatch):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        f'#!/bin/sh\nunset BUN_INSPECT_PRELOAD\nexec {shutil.which("opencode")} "$@"'
    )
    wrapper.chmod(0o700)
    monkeypatch.setenv("OPENCODE_CLI_NAME", os.fspath(wrapper))
    result = completed(ask("hello", model=MODEL, timeout=200))
    assert [request.prompts for request in model.requests] == [["hello"]]
    assert "BUN_INSPECT_PRELOAD" in result["warnings"][0]


def test_dirs_and_agent_args(ask, model, tmp_path):
    (more := tmp_path / "more").mkdir()
    config = {"agent": {"mine": {"prompt": "You are mine."}}}
    (tmp_path / "opencode.json").write_text(json.dumps(config))
    model.on("work", write(more / "made", "x"), say("Done."))
    arguments = {"dirs": [str(more)], "agent_args": ["--agent", "mine"], "access": "workspace"}
    completed(ask("work", model=MODEL, **arguments))
    assert (more / "made").read_text() == "x"
    assert "You are mine." in model.requests[-1].system
