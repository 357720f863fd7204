"""Talking to every real CLI while it works, and what `run` sends along with a prompt."""

import base64
import json
import struct
import zlib

import psutil
import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer, eventually, is_alive
from aicli_plugin_demo.scripted import say, shell
from tests.real.test_agents import MODELS, completed, wait_for

pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(300),
    pytest.mark.parametrize("agent", MODELS),
    pytest.mark.usefixtures("default_access"),
]

CANNOT_BE_STEERED = ("gemini", "copilot", "vibe")
MESSAGE = "Use the word quince."


def png(side):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * side) * side))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


@pytest.fixture
def in_a_tool(ask, agent, model, folder):
    """Start a job whose model runs this command, and says "quince" once it has the message."""

    def in_a_tool(command):
        def script(request):
            if MESSAGE in request.text:
                return say("quince")
            return say("medlar") if request.step else shell(f"touch began; {command}")

        model.script = script
        pid = ask("Name a fruit.", model=MODELS[agent], wait=False)
        eventually((folder / "began").exists, timeout=200)
        return pid

    return in_a_tool


def test_a_message_arrives_once(agent, in_a_tool, client, model, folder):
    steers = agent not in CANNOT_BE_STEERED
    pid = in_a_tool(f"{wait_for('go')}; sleep 1")
    assert client.send(pid, MESSAGE)["delivery"] == ("steered" if steers else "queued")
    if steers:
        eventually(lambda: len(client.find(pid).attempts[0].input.taken) == 2)
    (folder / "go").touch()
    result = completed(client.wait([pid], timeout=0)[0])
    assert answer(result).endswith("quince") and "undelivered" not in result
    last = model.requests[-1].text
    assert (last.count("Name a fruit."), last.count(MESSAGE)) == (1, 1)
    calls = 2 if steers else 3  # a steer comes before the model could answer without it
    assert (len(model.requests), len(client.find(pid).attempts)) == (calls, calls - 1)


def test_an_interrupt_ends_the_tool_and_keeps_the_session(in_a_tool, client, model):
    pid = in_a_tool("sleep 600")
    top = psutil.Process(client.get_result(pid, verbose=True)["osPid"])
    [tool] = eventually(lambda: [it for it in top.children(True) if it.name() == "sleep"])
    result = completed(client.send(pid, MESSAGE, interrupt=True, wait=True))
    assert (result["pid"], result["delivery"], answer(result)) == (pid, "interrupted", "quince")
    assert not is_alive(tool.pid)
    last = model.requests[-1].text
    assert "Name a fruit." in last and last.count(MESSAGE) == 1


def test_an_image_and_another_folder(agent, ask, client, model, tmp_path):
    (image := tmp_path / "red.png").write_bytes(png(64))
    (other := tmp_path / "other").mkdir()
    arguments = {"model": MODELS[agent], "attach": [image], "dirs": [other]}
    if "image/png" not in client.host.agents[agent].media_types:
        with pytest.raises(Refused, match=r"cannot be given red\.png"):
            ask("Look.", **arguments)
        del arguments["attach"]
    model.script = lambda request: say("red") if request.step else shell(f"touch {other}/made")
    completed(ask("Look.", **arguments))
    assert (other / "made").exists()
    if "attach" in arguments:
        assert base64.b64encode(png(64)).decode() in json.dumps(model.requests[0].body)
