"""How far past a cap each real CLI gets, with a model that never stops calling tools."""

import pytest

from aicli_core.testing import answer
from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

MODELS = {
    "claude": "sonnet",
    "codex": "codex",
    "gemini": "gemini-3.8-flash",
    "opencode": "oc-mock/other",
}
CALL_TOKENS = 120


@pytest.mark.parametrize("agent", MODELS)
def test_a_job_stops_within_two_calls_of_its_cap(agent, ask, model, configure):
    configure(prices={MODELS["opencode"]: {"input": 1, "output": 1}})
    # A real model takes a second or more. A model and a tool that take none would race the stop.
    model.script = lambda request: shell(f"sleep 1; echo {request.step}")
    result = ask("Go on for ever.", model=MODELS[agent], max_cost=100, max_tokens=CALL_TOKENS + 1)
    assert result["error"]["kind"] == "budget", result
    overshoot = len(model.requests) - 2
    print(f"{agent} made {overshoot} model calls after the one that passed the cap")
    assert 0 <= overshoot <= 2
    assert result["usage"]["inputTokens"] >= 200 and result["usage"]["costUsd"] > 0

    model.script = lambda request: say("Stopped.")
    later = ask("Now stop.", session_id=result["session_id"], max_cost=100)
    assert later["status"] == "completed", later
    assert answer(later) == "Stopped."
    assert "Go on for ever." in model.requests[-1].text
    assert later["usage"]["inputTokens"] == 100
