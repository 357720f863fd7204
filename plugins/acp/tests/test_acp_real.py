"""What the four real ACP agents need beyond the common cases."""

import itertools
import re
from pathlib import Path

import pytest

from aicli_core.testing import answer
from aicli_plugin_demo.scripted import raw, say, shell, sse, write
from tests.rig import acp_clis

pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(300),
    pytest.mark.usefixtures("default_access"),
]
RIG = Path(acp_clis.__file__).parent
PINS = (RIG / "package.json").read_text() + (RIG / "requirements.txt").read_text()
each_agent = pytest.mark.parametrize("agent", acp_clis.AGENTS)


@each_agent
def test_in_the_sandbox_it_can_save_its_login_but_not_its_config(
    agent, ask, model, home, folder, backend, monkeypatch
):
    monkeypatch.setenv("GITHUB_TOKEN", "a-decoy")
    config = home / acp_clis.CONFIGS[agent]
    own, before = config.parent, config.read_text()
    decoys = [home / f".{other}/auth.json" for other in acp_clis.AGENTS if other != agent]
    for path in decoys:
        path.write_text("a-decoy")
    steps = [
        f"cd {own} && echo new > .login && mv .login auth.json",
        f"echo >> {config}; mkdir -p skills/new; touch skills/new/SKILL.md",
        f"cat {' '.join(map(str, decoys))}; env | grep 'a-deco[y]'; echo tried",
    ]
    model.on("try", shell("; ".join(steps)), write(folder / "made", "x"), say("Tried."))
    result = ask("try it", model=agent)

    assert (result["status"], answer(result)) == ("completed", "Tried."), result
    assert ((own / "auth.json").read_text(), (folder / "made").read_text()) == ("new\n", "x")
    assert config.read_text() == before and not (own / "skills/new/SKILL.md").exists()
    seen = model.requests[-1].results[0]
    assert "tried" in seen and "a-decoy" not in seen
    [warning] = result["warnings"]  # of what the job tried, and not of what its CLI does by itself
    named = {*re.findall(rf"{re.escape(str(own))}/([\w./-]*\w)", warning)}
    assert config.name in named and named <= {config.name, "skills/new/SKILL.md"}


@each_agent
def test_a_jobs_model_does_not_become_the_users_default(agent, ask, model, home):
    result = ask("hello", model=f"{agent}:other", access="full")
    assert (result["status"], model.requests[-1].model) == ("completed", "other"), result
    config = (home / acp_clis.CONFIGS[agent]).read_text()
    assert config.count("other") == config.count("scripted") - (agent != "copilot")


def test_an_effort_that_copilot_does_not_offer_is_told_of_and_its_flag_works(ask, model):
    arguments = {"reasoning_effort": "low", "agent_args": ["--reasoning-effort=high"]}
    result = ask("hello", model="copilot:claude-opus-4.6", **arguments)
    assert result["status"] == "completed" and "ignored the effort 'low'" in result["warnings"][0]
    assert model.requests[-1].body["reasoning_effort"] == "high"


@pytest.mark.parametrize(
    ("agent", "reason"),
    [*itertools.product(("copilot", "grok"), ("length", "content_filter")), ("vibe", "length")],
)
def test_an_answer_that_was_cut_off_is_no_success(agent, ask, model, reason):
    def chunk(**choice):
        head = {"id": "c", "created": 0, "model": "scripted", "object": "chat.completion.chunk"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return sse({**head, "choices": [{"index": 0, **choice}], "usage": usage})

    start = chunk(delta={"role": "assistant", "content": "Half"})
    model.script = lambda _: raw(start, chunk(delta={}, finish_reason=reason), "data: [DONE]\n\n")
    result = ask("hello", model=agent)
    assert result["status"] == "failed", result
    assert result["error"]["kind"] == ("limit" if reason == "length" else "agent")


@each_agent
def test_doctor_learns_its_version_login_and_models(agent, inquire, model, home, monkeypatch):
    health = inquire(agent, "check_agent", list_models=True)
    assert health.version in PINS and health.logged_in
    assert agent == "copilot" or f"{agent}:other" in [it.name for it in health.models]
    assert not model.requests
    if agent in ("copilot", "grok"):
        (home / acp_clis.CONFIGS[agent]).unlink()
        monkeypatch.delenv("COPILOT_PROVIDER_BASE_URL")
        monkeypatch.delenv("COPILOT_OFFLINE")
        health = inquire(agent, "check_agent", list_models=False)
        assert health.logged_in is False and f"{agent} login" in health.problems[0]
