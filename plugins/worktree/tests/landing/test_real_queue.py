"""Real agents resolve their conflicts, in the sandbox and in their own sessions."""

import pytest

from aicli_core.testing import ai_cli
from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_a_conflict_is_resolved_by_the_jobs_agent(repo, git, model, ask, agent):
    for name, value in (("user.name", "The User"), ("user.email", "user@localhost")):
        git("config", name, value)
    (repo / "mine").write_text("untracked")
    model.on("Say one", shell("sed -i 's/^line 5$/one/' a.txt"), say("The line says one."))
    model.on("Say two", shell("sed -i 's/^line 5$/two/' a.txt"), say("The line says two."))
    model.on("Other work has landed", shell("sed -i '/^[<=>]/d' a.txt"), say("Both are kept."))
    shared = {"model": agent, "access": "workspace", "worktree": True, "verify": "! grep '<' a.txt"}
    pids = [ask(prompt, **shared)["pid"] for prompt in ("Say one", "Say two")]
    done = ai_cli("apply", *pids, "--resolve", "--commit")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The line says two." in model.requests[-1].text
    assert not any(step.get("warnings") or step.get("handoffFrom") for step in done.json), done.json
    assert git("log", "-2", "--format=%s") == b"The line says two\nThe line says one\n"
    assert b"line 4\none\ntwo\nline 6" in git("show", "HEAD:a.txt")
    assert git("status", "--porcelain") == b"?? mine\n"
