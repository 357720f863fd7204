import pytest

from aicli_core.testing import answer
from aicli_plugin_demo.scripted import fail, say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300), pytest.mark.usefixtures("default_access")]


def test_a_real_agent_sits_out_a_limit_and_goes_on_in_its_session(ask, model, folder):
    def script(request):
        if "do only the rest" in request.text:
            return say("Finished.")
        limit = fail(429, "Rate limit reached. Please try again in 1s.")
        return limit if request.step else shell("echo $((40 + 2))-done | tee -a half")

    model.script = script
    result = ask("Do both halves.", model="gemini-3.8-flash", fallback=["wait"])
    assert result["status"] == "completed", result
    first, second = result["attempts"]
    assert (first["error"]["kind"], first["session_id"]) == ("rate_limit", second["session_id"])
    assert answer(result) == "Finished." and "42-done" in model.requests[-1].text
    assert (folder / "half").read_text() == "42-done\n"
