"""What a job can give the real Gemini CLI besides its prompt."""

import threading

import pytest

from aicli_core.testing import eventually
from aicli_plugin_demo.scripted import say, shell, write

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODEL = "gemini-3.8-flash"


def completed(result):
    assert result["status"] == "completed", result
    return result


@pytest.mark.parametrize("resumed", [False, True], ids=["new", "resumed"])
def test_interrupts_before_and_after_its_first_reply_lose_nothing(
    ask, client, model, folder, resumed
):
    asked = threading.Event()
    earlier = ["the word is plum"] if resumed else []
    session = completed(ask(*earlier, model=MODEL))["session_id"] if resumed else None
    model.on("the word is quince", lambda request: asked.set() or say("Late.").after(250))
    model.on("the word is medlar", say("I begin.") + shell("touch began; sleep 250"))
    model.on("the word is sloe", say("Done."))
    pid = ask("the word is quince", model=MODEL, session_id=session, wait=False)
    assert asked.wait(200)
    client.send(pid, "the word is medlar", interrupt=True)
    eventually((folder / "began").exists, timeout=200)
    client.send(pid, "the word is sloe", interrupt=True)
    completed(client.wait([pid], timeout=0)[0])
    seen = model.requests[-1].text
    for text in (*earlier, "is medlar", "I begin.", "is sloe"):
        assert seen.count(text) == 1, seen
    # A prompt that got no reply is given again, and a resumed session may have saved it too.
    assert 1 <= seen.count("is quince") <= 1 + resumed, seen


@pytest.mark.usefixtures("no_sandbox")
def test_dirs_and_agent_args_also_in_an_untrusted_folder(ask, model, tmp_path):
    (more := tmp_path / "more").mkdir()
    model.on("work", write(more / "made", "x") + write(tmp_path / "out", "x"), say("Done."))
    given = {"dirs": [more], "agent_args": ["--model", "gemini-2.5-pro"]}
    completed(ask("work", model="gemini", access="workspace", **given))
    assert model.requests[0].model == "gemini-2.5-pro"
    assert (more / "made").exists() and not (tmp_path / "out").exists()
