import threading

import pytest

from aicli_core.testing import answer, eventually
from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300), pytest.mark.usefixtures("default_access")]


def test_a_stop_during_a_model_call_keeps_the_turn_and_its_tokens(ask, model, client):
    stopped = threading.Event()

    def script(request):
        if not request.step and not stopped.is_set():
            return shell("echo $((40 + 2))-done")
        stopped.wait(250)
        return say("Fine.")

    model.script = script
    pid = ask("Go.", model="gemini-3.8-flash", wait=False)
    eventually(lambda: len(model.requests) == 2, timeout=200)
    client.kill_process(pid)
    stopped.set()
    killed = client.get_result(pid)
    assert killed["usage"]["inputTokens"] == 100
    assert answer(ask("Go on.", session_id=killed["session_id"])) == "Fine."
    assert "42-done" in model.requests[-1].text
