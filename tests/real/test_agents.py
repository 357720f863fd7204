"""What every agent has to do, on the real CLIs."""

import json
import re

import psutil
import pytest

from aicli_core.api import Refused
from aicli_core.testing import answer, eventually, is_alive
from aicli_plugin_demo.scripted import fail, say, shell
from tests.rig import acp_clis

MODELS = {
    "claude": "sonnet",
    "codex": "gpt-5.5",
    "gemini": "gemini-3.8-flash",
    "opencode": "oc-mock/other",
    "pi": "pi-mock/other",
    **{agent: f"{agent}:other" for agent in acp_clis.AGENTS},
}
ONE_REPLY = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20}

pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(300),
    pytest.mark.parametrize("agent", MODELS),
    pytest.mark.usefixtures("default_access"),
]


@pytest.fixture(autouse=True)
def _leave_out(agent, request):
    name = request.node.name
    if any(agent in agents and case in name for case, agents in acp_clis.LEFT_OUT.items()):
        pytest.skip("see LEFT_OUT in tests/rig/acp_clis.py")


@pytest.fixture
def begin(ask, agent):
    """Start a new session on the agent."""
    return lambda prompt, **arguments: ask(prompt, model=MODELS[agent], **arguments)


@pytest.fixture
def usual_retries(real_env, home, monkeypatch):
    """Each CLI retries as it does by default. The rig turns that off."""
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    codex, gemini = home / ".codex/config.toml", home / ".gemini/settings.json"
    codex.write_text(re.sub(r"\w+_max_retries = 0\n", "", codex.read_text()))
    settings = json.loads(gemini.read_text())
    del settings["general"]["maxAttempts"]
    gemini.write_text(json.dumps(settings))
    acp_clis.allow_retries(home)


def completed(result):
    assert result["status"] == "completed", result
    return result


def tokens(result):
    return {key: result["usage"][key] for key in ONE_REPLY}


def wait_for(name):
    return f"until [ -e {name} ]; do sleep 0.1; done"


def test_answers(agent, begin, model):
    model.on("greet", say("Hello, 世界 🌏\nSecond line."))
    result = completed(begin("greet me"))
    assert answer(result) == "Hello, 世界 🌏\nSecond line."
    assert (result["agent"], result["exitCode"]) == (agent, 0)
    assert result["session_id"]
    assert tokens(result) == ONE_REPLY
    assert "warnings" not in result


def test_runs_a_command_in_the_folder_and_adds_up_usage(begin, model, folder):
    model.on("make", say("Working.") + shell("echo made | tee made.txt"), say("Done."))
    result = completed(begin("make a file"))
    assert (folder / "made.txt").read_text() == "made\n"
    assert answer(result) == "Done."
    [tool] = result["agentOutput"]["tools"]
    assert "tee made.txt" in tool["input"]["command"]
    assert (tool["output"].strip(), tool["status"]) == ("made", "success")
    assert tokens(result) == {key: 2 * count for key, count in ONE_REPLY.items()}


def test_a_secret_is_redacted(begin, client, model, folder, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", key := "made-up/<Qm7Zr2Xv9Lp4>&Tn8Wb3Yc6Hd1")
    (folder / "notes").write_text(f"key: {key}\n")
    model.on("look", shell(f"cat notes # {key}"), say(f"It is {key}."))
    result = completed(begin("look"))
    assert answer(result) == "It is [redacted]."
    assert result["agentOutput"]["tools"][0]["output"].strip() == "key: [redacted]"
    peeked = client.peek([result["pid"]], since="start", include_tool_calls=True)
    assert "Qm7Zr2" not in repr([result, peeked])


def test_peek_shows_work_while_it_goes_on(begin, client, model, folder):
    steps = say("Looking.") + shell("echo private-$((6*7))"), shell(wait_for("go")), say("Done.")
    model.on("look", *steps)
    pid = begin("look around", wait=False)

    def peek_after_first_call():
        reply = client.peek([pid], peek_time_sec=1, include_tool_calls=True, since="start")
        [job] = reply["processes"]
        assert job["status"] in ("queued", "running"), client.get_result(pid)
        return any(event.get("phase") == "completed" for event in job["events"]) and job["events"]

    events = eventually(peek_after_first_call, timeout=200)
    assert [event["text"] for event in events if event["kind"] == "message"] == ["Looking."]
    assert any("echo private" in event.get("summary", "") for event in events)
    assert "private-42" not in str(events)
    (folder / "go").touch()
    assert answer(completed(client.wait([pid], timeout=0)[0])) == "Done."


def test_resumes_by_session_id_alone(agent, begin, ask, model):
    effort = None if agent in ("gemini", "copilot", "qwen", "vibe") else "high"
    first = completed(begin("the word is quince", reasoning_effort=effort))
    second = completed(ask("which word?", session_id=first["session_id"]))
    before, after = model.requests
    assert after.prompts == ["the word is quince", "which word?"]
    assert after.model == before.model
    assert re.split("[/:]", MODELS[agent])[-1] in after.model
    if effort:
        assert "effort': 'high'" in str(after.body)
    assert second["agent"] == agent
    assert "handoffFrom" not in second
    assert (second["session_id"] == first["session_id"]) == (agent != "claude")
    assert tokens(second) == ONE_REPLY
    assert second["usage"] == pytest.approx(first["usage"])


def test_fork_leaves_its_parent_as_it_was(begin, ask, model):
    model.on("root", shell("echo found-$((6*7))"), say("Done."))
    root = completed(begin("root"))["session_id"]
    parent = completed(ask("trunk", session_id=root))["session_id"]
    branch = completed(ask("branch", session_id=parent, fork=True))
    assert branch["session_id"] != parent
    assert tokens(branch) == ONE_REPLY
    completed(ask("more trunk", session_id=parent))
    completed(ask("more branch", session_id=branch["session_id"]))
    assert "found-42" in model.requests[-1].text
    assert [request.prompts for request in model.requests[3:]] == [
        ["root", "trunk", "branch"],
        ["root", "trunk", "more trunk"],
        ["root", "trunk", "branch", "more branch"],
    ]


def test_two_jobs_on_one_session_lose_no_turn(agent, begin, ask, client, model, folder):
    session = completed(begin("opening"))["session_id"]
    model.on("slow", shell(f"touch began; {wait_for('go')}"), say("slow is done"))
    slow = ask("slow", session_id=session, wait=False)
    eventually((folder / "began").exists, timeout=200)
    quick = ask("quick", session_id=session, wait=False)
    if agent == "claude":  # it always forks, so neither job waits for the other
        completed(client.wait([quick], timeout=0)[0])
    else:
        assert client.wait([quick], timeout=2)[0]["status"] == "queued"
    (folder / "go").touch()
    for result in client.wait([slow, quick], timeout=0):
        completed(result)
    [seen] = [request for request in model.requests if request.prompt == "quick"]
    assert seen.prompts[0] == "opening"
    assert ("slow is done" in seen.text) == (agent != "claude")


def test_follow_up_in_another_folder_works_there(begin, ask, model, folder, tmp_path):
    elsewhere = tmp_path / "else where"
    elsewhere.mkdir()
    session = completed(begin("the word is quince"))["session_id"]
    model.on("move on", shell("touch here"), say("Done."))
    completed(ask("move on", session_id=session, work_folder=elsewhere))
    assert "the word is quince" in model.requests[-1].text
    assert (elsewhere / "here").exists()
    assert not (folder / "here").exists()


@pytest.mark.parametrize("fork", [False, True], ids=["resume", "fork"])
def test_unknown_session_is_not_replaced(begin, model, fork):
    result = begin("go on", session_id="00000000-0000-4000-8000-000000000000", fork=fork)
    assert result["error"]["kind"] == "session_not_found", result
    assert not model.requests


@pytest.mark.parametrize(
    "prompt",
    [
        "\n".join(f"line {number:014}" for number in range(50_000)) + ".",
        "--help 日本語と中文、한국어 🌏 \"quoted\" 'single' $HOME `id` %PATH% \\n a@b.c\r\n\tend",
    ],
    ids=["1MB", "CJK"],
)
def test_prompt_arrives_exactly(begin, model, prompt):
    completed(begin(prompt))
    arrived = model.requests[-1].prompt == prompt  # pytest's diff of a megabyte takes minutes
    assert arrived, model.requests[-1].prompt[:200]


def test_system_prompt_is_added_to_the_agents_own(agent, begin, ask, model):
    rule = 'Answer in "Welsh" {env:HOME} 🌏'
    if agent == "gemini":
        with pytest.raises(Refused, match="takes no system_prompt"):
            begin("hello", system_prompt=rule)
        return
    session = completed(begin("hello"))["session_id"]
    completed(begin("hello", system_prompt=rule))
    completed(ask("again", session_id=session, system_prompt=rule))
    plain, *ruled = model.requests
    for request in ruled:
        assert rule in request.system
        assert max(plain.system.splitlines(), key=len) in request.system


@pytest.mark.parametrize(
    ("status", "kind"), [(401, "auth"), (429, "rate_limit"), (503, "rate_limit")]
)
def test_failure_has_its_kind_and_reason(begin, model, status, kind):
    model.on("try", fail(status, headers={"retry-after-ms": "1"}))
    result = begin("try it")
    assert (result["status"], result["error"]["kind"]) == ("failed", kind), result
    in_words = {401: "Invalid API key", 429: "Rate limit exceeded"}.get(status, status)
    assert re.search(f"{status}|{in_words}", result["error"]["message"])


@pytest.mark.parametrize(
    ("status", "headers"), [(529, {}), (503, {"retry-after": "3600"})], ids=["529", "503"]
)
def test_an_overload_soon_gives_way_to_a_fallback(begin, model, usual_retries, status, headers):
    model.on("try", fail(status, "Not now.", headers))
    result = completed(begin("say('try it')", fallback=["standin"], timeout=100))
    assert result["agent"] == "standin"
    assert len(model.requests) <= 5


def test_a_short_overload_is_got_over(begin, model, usual_retries):
    replies = iter([fail(503), fail(503), say("Done.")])
    model.script = lambda request: next(replies)
    assert answer(completed(begin("try it"))) == "Done."


@pytest.mark.parametrize("text", ["", " \n"], ids=["empty", "blank"])
def test_a_reply_with_nothing_in_it_is_no_success(begin, model, text):
    model.script = lambda request: say(text)
    result = begin("do it")
    assert (result["status"], result["error"]["kind"]) == ("failed", "agent"), result


def test_silence_after_a_tool_call_is_told(begin, model):
    replies = iter([say("I begin.") + shell("true")])
    model.script = lambda request: next(replies, say(""))
    result = completed(begin("do it"))
    assert answer(result) == "I begin."
    assert result["warnings"] == ["The model gave no answer after its last tool call."]


def test_kill_leaves_no_child_and_a_session_to_resume(begin, ask, client, model, folder):
    model.on("hang", shell("setsid sleep 600 & sleep 600 & touch began; wait"))
    pid = begin("hang about", wait=False)
    eventually((folder / "began").exists, timeout=200)
    top = psutil.Process(client.get_result(pid, verbose=True)["osPid"])
    eventually(lambda: [child.name() for child in top.children(True)].count("sleep") == 2)
    processes = [top.pid, *(child.pid for child in top.children(recursive=True))]
    assert client.kill_process(pid)["status"] == "terminated"
    assert not any(map(is_alive, processes))
    killed = client.get_result(pid)
    assert killed["error"]["kind"] == "killed"
    completed(ask("carry on", session_id=killed["session_id"]))
    assert "hang about" in model.requests[-1].text


def test_a_follow_up_knows_a_prompt_that_got_no_reply(begin, ask, model):
    model.script = lambda request: say("Yes.") if "carry on" in request.prompt[-9:] else fail(401)
    result = begin("the word is quince")
    for word in ("quince", "medlar"):  # on a new session, then on one that has a turn
        assert result["error"]["kind"] == "auth"
        session = completed(ask("carry on", session_id=result["session_id"]))["session_id"]
        assert f"the word is {word}" in model.requests[-1].text
        if word == "quince":
            result = ask("the word is medlar", session_id=session)
