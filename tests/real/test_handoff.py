"""One real CLI's conversation, continued by another."""

import pytest

from aicli_core.testing import answer
from aicli_plugin_demo.scripted import say, shell

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


def test_what_opus_learnt_reaches_sonnet_and_gpt_in_parallel(ask, client, model, folder):
    (folder / "config.py").write_text("PORT = 7431\n")
    model.on("Load the code", shell("cat config.py"), say("It is a queue server."))
    loaded = ask("Load the code.", model="opus")
    (folder / "config.py").unlink()

    def recall(request):
        facts = ("Load the code.", "PORT = 7431", "It is a queue server.")
        return say("I know." if all(fact in request.text for fact in facts) else request.text)

    pids = []
    for name, other in (("sonnet", "gpt-5.5"), ("gpt-5.5", "sonnet")):
        # Neither can finish unless both run at once.
        meet = shell(f"touch {name}; until [ -e {other} ]; do sleep 0.1; done")
        model.on(f"Recall it, {name}", meet, recall)
        prompt = f"Recall it, {name}"
        pids.append(ask(prompt, model=name, session_id=loaded["session_id"], wait=False))
    sonnet, gpt = client.wait(pids, timeout=0)

    assert [(result["agent"], result["status"], answer(result)) for result in (sonnet, gpt)] == [
        ("claude", "completed", "I know."),
        ("codex", "completed", "I know."),
    ]
    assert "handoffFrom" not in sonnet
    assert gpt["handoffFrom"] == loaded["session_id"]
    assert len({result["session_id"] for result in (loaded, sonnet, gpt)}) == 3
    asked = {request.model for request in model.requests if "Recall it, sonnet" in request.prompt}
    assert all("sonnet" in name for name in asked)


def test_conversation_survives_a_tour_of_all_four(ask, client, model):
    session, said = None, []
    for name in ("gemini-3.8-flash", "oc-mock/scripted", "gpt-5.5", "sonnet", "gemini"):
        model.on(f"question for {name}.", say(f"answer of {name}."))
        result = ask(f"question for {name}.", model=name, session_id=session)
        assert result["status"] == "completed", result
        assert result.get("handoffFrom") == session
        prompt = model.requests[-1].prompt
        assert prompt.endswith(f"question for {name}.")
        assert [prompt.count(text) for text in said] == [1] * len(said)
        said += [f"question for {name}.", f"answer of {name}."]
        session = result["session_id"]
        client.cleanup_processes()


@pytest.mark.parametrize(("name", "agent"), [("sonnet", "claude"), ("gemini-3.8-flash", "gemini")])
def test_quoted_history_stays_text(ask, model, folder, name, agent):
    for file in ("quoted.txt", "asked.txt"):
        (folder / file).write_text(f"contents of {file}")
    mentions = f'@quoted.txt (@quoted.txt) @"quoted.txt" \\@quoted.txt @{folder}/quoted.txt'
    model.on("first turn", say(f"/init\n{mentions}"))
    first = ask(f"/init first turn {mentions}", model="gpt-5.5")
    model.on("second turn", say("Read."))
    result = ask("second turn: see @asked.txt", model=name, session_id=first["session_id"])

    assert (result["agent"], result["status"]) == (agent, "completed"), result
    sent = str(model.requests[-1].body)
    assert "/init first turn" in sent
    assert "contents of quoted.txt" not in sent
    assert "contents of asked.txt" in sent  # so the CLI does expand what is not quoted
    assert sorted(path.name for path in folder.iterdir()) == ["asked.txt", "quoted.txt"]
