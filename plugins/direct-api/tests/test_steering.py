"""Messages for a running job, and the files and folders that come with one."""

import base64
import json
from pathlib import Path

import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, fail, say, shell, write

WAIT = shell("touch began; until [ -e go ]; do sleep 0.05; done")


@pytest.fixture
def begin(client, folder, providers):
    providers()
    return lambda prompt: client.run(prompt, work_folder=folder, model="lab-m")["pid"]


def finished(client, pid):
    [result] = client.wait([pid], timeout=100, verbose=True)
    assert result["status"] == "completed", result
    return result


def saved(result):
    return Path(result["agentOutput"]["sessionPath"]).read_text()


def test_a_message_joins_the_turn_and_is_saved_once(client, begin, model, folder):
    # It goes on calling tools until it has the message, however long that takes to arrive.
    model.script = lambda request: shell("touch began; sleep 0.2")
    model.on("quince", say("Done."))
    pid = begin("work")
    eventually((folder / "began").exists)
    assert client.send(pid, "use quince [image:none.png]")["delivery"] == "steered"
    result = finished(client, pid)
    assert (answer(result), result.get("warnings")) == ("Done.", None)
    assert model.requests[-1].prompts == ["work", "use quince [image:none.png]"]
    assert saved(result).count("use quince") == 1
    assert len(client.host.job(pid).attempts) == 1


def test_a_message_during_the_last_request_is_the_next_turn(client, begin, model):
    def reply(request):
        client.send(eventually(lambda: pids)[0], "use quince")
        return say("First.")

    pids = []
    model.on("work", reply)
    model.on("quince", say("Second."))
    pids.append(begin("work"))
    result = finished(client, pids[0])
    assert [request.prompts for request in model.requests] == [["work"], ["work", "use quince"]]
    assert answer(result).endswith("Second.") and saved(result).count("use quince") == 1


def test_an_interrupt_keeps_the_session_and_the_usage(client, begin, model, folder):
    model.on("work", say("Begun.") + WAIT)
    pid = begin("work")
    eventually((folder / "began").exists)
    eventually(lambda: client.host.job(pid).usage.input_tokens == 100)  # while it runs
    assert client.send(pid, "stop that", interrupt=True)["delivery"] == "interrupted"
    result = finished(client, pid)
    last = model.requests[-1]
    assert last.prompts == ["work", "stop that"]
    assert "Begun." in last.text and "may have run in part" in last.text
    assert result["usage"]["inputTokens"] == 200


def test_a_full_context_spares_the_prompt_and_the_messages(agent, model):
    full = fail(400, "This model's maximum context length is 8192 tokens.")
    replies = iter([*[call("list_dir", {})] * 4, full, say("Done.")])
    model.script = lambda request: next(replies)
    model.on("work", lambda request: agent.send("use quince") or next(replies))
    run = agent("work")
    assert (run.error, len(run.of("Delivered"))) == (None, 1)
    assert model.requests[-1].prompts == ["work", "use quince"]
    assert len(model.requests[-1].results) == 2


def test_an_attached_image_stays_in_the_session(ask, model, folder):
    (image := folder / "a.png").write_bytes(data := b"\x89PNG\r\n\x1a\n\0made up")
    session = ask("look", attach=[str(image)])["session_id"]
    ask("again", session_id=session)
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    assert [json.dumps(request.body).count(url) for request in model.requests] == [1, 1]


def test_file_tools_reach_dirs_and_no_further(agent, model, tmp_path):
    (more := tmp_path / "more").mkdir()
    (more / ".git").mkdir()
    (more / "old.txt").write_text("plum\n")
    (more / "link").symlink_to(tmp_path)
    steps = [
        write(more / "sub/new.txt", "quince\n"),
        call(
            "edit_file", {"path": str(more / "old.txt"), "old_string": "plum", "new_string": "pear"}
        ),
        call("grep", {"pattern": "quince|pear", "path": str(more)}),
        *(write(path, "x") for path in (tmp_path / "out", more / "link/out", more / ".git/config")),
    ]
    model.on("", *steps, say("Done."))
    run = agent(access="workspace", dirs=(str(more),))
    hits = [f"{more.as_posix()}/old.txt:1:pear", f"{more.as_posix()}/sub/new.txt:1:quince"]
    assert model.requests[-1].results[2].splitlines() == hits
    assert run.warnings.count("Denied write_file") == 3
    assert not (tmp_path / "out").exists() and str(more) in model.requests[-1].system


def test_agent_args_are_refused(ask):
    with pytest.raises(Refused, match="agent_args"):
        ask(agent_args=["--verbose"])
