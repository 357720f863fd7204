"""What is written to the real Claude Code: messages, files, and answers to its requests."""

import base64
import json

import pytest

from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import call, say, shell, write
from tests.rig.steering import steer_across_a_takeover

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


def test_messages_arrive_once_though_the_supervisor_dies(ask, model, client):
    steer_across_a_takeover("claude", ask, model, client)


def test_a_message_is_answered_while_a_background_command_is_waited_for(ask, model, client):
    work = {"command": "until [ -e go ]; do sleep 0.1; done", "run_in_background": True}

    def reply(request):
        if len(model.requests) == 1:
            return call("Bash", work)
        if "Let it end." not in request.text:
            return say("Waiting.")
        return say("Ended.") if "touch go" in str(request.body) else shell("touch go")

    model.script = reply
    pid = ask("Go.", model="claude", wait=False)
    eventually(lambda: "waiting for background" in str(client.list_processes()), timeout=200)
    assert client.send(pid, "Let it end.")["delivery"] == "steered"
    [result] = client.wait([pid], timeout=0)
    assert (answer(result), result.get("attempts")) == ("Waiting.\n\nEnded.", None)


def test_a_request_for_permission_is_refused_at_once(ask, model, home, folder):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps({"permissions": {"ask": ["Bash"]}}))
    model.on("Go", shell("touch ran"), say("Done."))
    for flags in ([], ["--permission-prompt-tool=stdio"]):
        result = ask("Go.", model="claude", agent_args=flags)
        assert (answer(result), list(folder.iterdir())) == ("Done.", [])
    assert "unattended" in model.requests[-1].results[0]


@pytest.mark.usefixtures("no_sandbox")
def test_a_restricted_job_takes_a_pdf_and_another_folder(ask, model, tmp_path):
    (pdf := tmp_path / "paper.pdf").write_bytes(b"%PDF-1.4\n%\xe2\xe3\n%%EOF\n")
    (other := tmp_path / "other").mkdir()
    model.on("Go", write(other / "made", "x") + write(tmp_path / "made", "x"), say("Done."))
    ask("Go.", model="claude", access="workspace", attach=[str(pdf)], dirs=[str(other)])
    assert list(tmp_path.rglob("made")) == [other / "made"]
    blocks = model.requests[0].body["messages"][0]["content"]
    [source] = (block["source"] for block in blocks if block["type"] == "document")
    assert base64.b64decode(source["data"]) == pdf.read_bytes()
