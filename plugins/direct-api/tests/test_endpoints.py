"""The ways that real endpoints differ. The agent runs in this process, which is quicker."""

import io
import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import msgspec
import pytest

from aicli_plugin_demo.scripted import call, cut_short, fail, raw, raw_json, say, sse, write
from aicli_plugin_direct_api.__main__ import main
from aicli_plugin_direct_api.task import Task

WRITE_XML = (
    "<tool_call>\n<function=write_file>\n<parameter=path>\nf\n</parameter>\n"
    "<parameter=content>\n  indented\n</parameter>\n</function>\n</tool_call>"
)
WRITE_CALL = {
    "id": "c1",
    "function": {"name": "write_file", "arguments": '{"path": "f", "content": "x"}'},
}


def delta(finish=None, **fields):
    return sse({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def by_letter(text):
    return raw(*(delta(content=letter) for letter in text), delta("stop"))


@pytest.fixture
def agent(providers, home, folder, monkeypatch, capsys):
    path = providers()

    def run(prompt="go", model="lab-m", **fields):
        places = {"providers_file": str(path), "sessions_dir": str(home), "workdir": str(folder)}
        task = msgspec.json.encode(Task(prompt=prompt, model=model, **places, **fields))
        monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(task)))
        main()
        lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]

        def of(kind):
            return [line for line in lines if line["type"] == kind]

        text = "".join(message["text"] for message in of("Message"))
        return SimpleNamespace(of=of, text=text, error=lines[-1].get("error"))

    return run


@pytest.mark.parametrize(
    ("ending", "kind", "said"),
    [
        ("", "agent", "stream ended"),
        ('data: {"choices": [{"del', "agent", "stream ended"),
        (delta("length"), "limit", "max_tokens"),
        (delta("content_filter"), "agent", "content_filter"),
        (sse({"error": {"code": 429, "message": "slow down"}}), "rate_limit", "slow down"),
        ("event: error\ndata: overloaded\n\ndata: [DONE]\n\n", "agent", "overloaded"),
        ("data: {broken\n\n" + delta("stop"), "agent", "{broken"),
    ],
)
def test_nothing_from_an_unfinished_reply_is_run(agent, model, folder, ending, kind, said):
    model.on("", raw(delta(content="So far", tool_calls=[WRITE_CALL]), ending))
    run = agent()
    assert (run.error["kind"], run.text, len(model.requests)) == (kind, "So far", 1)
    assert said in run.error["message"]
    assert not (folder / "f").exists()


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (raw_json({"error": {"message": "no credit"}}), "no credit"),
        (raw("<html>Welcome</html>", content_type="text/html"), "base_url"),
        (raw(delta("stop")), "empty"),
        (cut_short(WRITE_XML), "stream ended"),
        (fail(400, "this model does not support tools"), "[no-tools]"),
        (raw_json([{"error": {"message": "in a list"}}], 404), "404: in a list"),
    ],
)
def test_a_reply_that_is_no_answer_is_a_failure(agent, model, folder, reply, said):
    model.on("", reply)
    assert said in agent().error["message"]
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    "reply",
    [
        raw_json({"choices": [{"message": {"content": "hé"}}]}),
        raw(": keep-alive\n\n", delta(content="hé"), "data: [DONE]\n\n"),
        raw(delta("stop", content=[{"type": "text", "text": "hé"}]).replace("\n", "\r\n")),
        raw(delta("stop", content="hé"), content_type="text/plain"),
        raw(b'data: {"choices":[{"delta":{"content":"h\xc3', b'\xa9"}}]}\n\n', delta("stop")),
    ],
)
def test_the_forms_of_an_answer(agent, model, reply):
    model.on("", reply)
    run = agent()
    assert (run.error, run.text) == (None, "hé")


def test_running_totals_count_once_and_requests_add_up(agent, model):
    def usage(made, **more):
        figures = {"prompt_tokens": 10, "completion_tokens": made, **more}
        return sse({"choices": [], "usage": figures})

    model.on(
        "",
        raw(usage(1), delta("stop", tool_calls=[WRITE_CALL]), usage(2), usage(3, cost=0.1)),
        raw(delta("stop", content="ok"), usage(4, total_tokens=20, cost=0.2)),
    )
    totals = {"input_tokens": 20, "output_tokens": 13, "cost_usd": 0.3}
    assert agent().of("Usage")[-1] == {"type": "Usage", **totals}


@pytest.mark.parametrize("replay", [False, True, ["m"], ["other"]])
def test_provider_fields_go_back_untouched(agent, model, providers, replay):
    providers({"elsewhere": {"base_url": model.url}}, replay_reasoning=replay)
    signature = {"google": {"thought_signature": "c2ln"}}
    first = delta(reasoning="Hm, ", reasoning_details=[{"n": 1}], extra_content=signature)
    signed = {**WRITE_CALL, "extra_content": signature}
    second = delta("stop", reasoning="yes", reasoning_details=[{"n": 2}], tool_calls=[signed])
    model.on("go", raw(first, second), say("done"))

    [session] = agent().of("SessionStarted")
    agent("more", session_id=session["id"])
    agent("more", model="elsewhere-m", session_id=session["id"])

    *same, moved = (request.body["messages"][2] for request in model.requests[1:])
    for sent in same:
        assert sent["extra_content"] == sent["tool_calls"][0]["extra_content"] == signature
        assert sent["reasoning_details"] == [{"n": 1}, {"n": 2}]
        assert sent.get("reasoning_content") == ("Hm, yes" if replay in (True, ["m"]) else None)
    assert "c2ln" not in str(moved)


def test_extra_bodies_are_merged(agent, model, providers):
    shared = {"user": "1", "top_p": "0.5", "options": {"x": 1}}
    providers(extra_body=shared, model_extra_body={"m": {"options": {"y": 2}}})
    agent()
    assert [model.requests[0].body[field] for field in shared] == ["1", 0.5, {"y": 2}]


def test_retries_back_off_and_honour_retry_after(agent, model, providers, monkeypatch):
    providers(retry={"max_retries": 4})
    monkeypatch.setattr("time.sleep", (slept := []).append)
    date = formatdate(time.time() + 55, usegmt=True)
    replies = [fail(503), fail(500), *(fail(429, headers={"retry-after": v}) for v in ("7", date))]
    model.script = lambda request: replies.pop(0) if replies else say("at last")

    run = agent()

    assert run.text == "at last"
    assert 0.75 <= slept[0] <= 1.25 < slept[1] <= 2.5 and slept[2] == 7 < slept[3] <= 55
    assert [line["from_retry_after"] for line in run.of("retry")] == [False, False, True, True]


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (fail(429), "rate_limit", 3),
        (fail(429, headers={"retry-after": "3600"}), "rate_limit", 1),
        (fail(502), "agent", 3),
        (fail(401), "auth", 1),
    ],
)
def test_when_retrying_stops(agent, model, reply, kind, requests):
    model.on("", reply)
    error = agent().error
    assert (error["kind"], len(model.requests)) == (kind, requests)
    assert ("retry_at" in error) == bool(reply.headers)


@pytest.mark.parametrize(
    "before",
    [
        "",
        "Writing it.\n\n",
        "Writing it. ",
        "```\nx\n```\n",
        "Let me fix the syntax:\n",
        "That would fail. Writing the example file:\n",
    ],
)
def test_xml_calls_are_run_and_not_shown(agent, model, folder, before):
    model.on("", by_letter(before + WRITE_XML + "\n"), say("Done."))
    text = agent().text
    assert (folder / "f").read_text() == "  indented"
    assert text.removesuffix("Done.").strip() == before.strip()
    assert model.requests[1].body["messages"][-1]["tool_call_id"] == "xml_call_0"


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("go", f"Like so:\n```xml\n{WRITE_XML}\n```"),
        ("go", f"Like so:\n```xml\n{WRITE_XML}"),
        ("go", f"{WRITE_XML}\nThat is the format."),
        ("go", "Qwen writes " + WRITE_XML.replace("\n", "")),
        ("go", "Qwen writes " + WRITE_XML),
        ("go", f"Qwen writes its calls like this:\n\n{WRITE_XML}"),
        ("go", f"Here is an example of a tool call.\n{WRITE_XML}"),
        ("go", f"Let me show you an example:\n{WRITE_XML}"),
        ("go", f"I changed nothing. To write it, a model would send:\n{WRITE_XML}"),
        ("go", f"**Example:**\n{WRITE_XML}"),
        ("[no-tools] go", WRITE_XML),
        (f"Which line is odd?\n{WRITE_XML}", f"This one:\n{WRITE_XML}"),
    ],
)
def test_a_quoted_xml_call_is_only_text(agent, model, folder, prompt, text):
    model.on("", by_letter(text))
    assert agent(prompt).text == text
    assert not (folder / "f").exists()


def test_markup_that_was_not_run_comes_with_a_warning(agent, model):
    model.on("", say(f"For example:\n{WRITE_XML}"))
    [warning] = agent().of("Notice")
    assert "not run" in str(warning)


def test_a_key_split_over_chunks_is_redacted(agent, model, key):
    model.on("", by_letter(f"It is {key}, sk-ish"))
    assert agent().text == "It is [redacted], sk-ish"


def test_bad_arguments_go_back_to_the_model_and_not_into_the_history(agent, model):
    model.on("", call("write_file", '{"path": ') + call("nope", {}) + call("grep", {}), say("ok"))
    assert agent().error is None
    unreadable, unknown, incomplete = model.requests[1].results
    assert "valid JSON" in unreadable and "no tool 'nope'" in unknown and "pattern" in incomplete
    assert model.requests[1].body["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_full_context_drops_old_tool_output(agent, model, folder):
    read = call("read_file", {"path": "f"})

    def last(request):
        return say("ok") if len(request.text) < 1500 else fail(400, "maximum context length is 9")

    model.on("", write("f", "x" * 1000), read, read, last)
    run = agent()
    assert (run.text, len(run.of("Notice"))) == ("ok", 1)
    assert model.requests[-1].results[-1] == "x" * 1000


def test_a_rejected_prompt_does_not_spoil_its_session(agent, model):
    model.on("huge", fail(400, "prompt is too long"))
    read = call("read_file", {"path": "f"})
    model.on("first", write("f", "x" * 1000), read, read, say("ok"))
    session = agent("first").of("SessionStarted")[0]["id"]
    assert agent("huge", session_id=session).error["kind"] == "limit"
    agent("small", session_id=session)
    assert model.requests[-1].prompts == ["first", "small"]
    assert model.requests[-1].text.count("x" * 1000) == 2


@pytest.mark.parametrize(("path", "said"), [("no.png", "no image at"), ("a.txt", "must end in")])
def test_a_bad_image_fails_before_any_request(agent, model, path, said):
    assert said in agent(f"[image:{path}]").error["message"]
    assert model.requests == []


def test_xml_calls_with_remarks_between_them_all_run_in_order(agent, model, folder):
    read = "<function=read_file><parameter=path>f</parameter></function>"
    model.on("", by_letter(f"First.\n{WRITE_XML}\nThen.\n{read}"), say("Done."))
    assert agent().text == "First.\nThen.Done."
    assert model.requests[1].results == ["Wrote f.", "  indented"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (raw_json({"choices": None, "base_resp": {"status_msg": "no balance"}}), "no balance"),
        (raw("data: [DONE]\n\n"), "empty"),
        (raw(delta("malformed_function_call")), "malformed_function_call"),
        (fail(429, "busy", {"retry-after": "Mon, 01 Jan 99999 00:00:00 GMT"}), "busy"),
    ],
)
def test_earlier_tool_calls_do_not_turn_a_failure_into_success(agent, model, reply, said):
    model.on("", call("list_dir", {}), reply)
    assert said in agent().error["message"]


@pytest.mark.parametrize(
    ("last", "said"),
    [(delta("stop"), "closing message"), (delta("tool_calls", content="Next:"), "not run")],
)
def test_an_odd_ending_is_a_warning(agent, model, last, said):
    model.on("", call("list_dir", {}), raw(last))
    run = agent()
    assert run.error is None and said in str(run.of("Notice"))


def test_calls_of_different_replies_stay_apart_though_they_share_an_id(agent, model):
    same = raw(delta("stop", tool_calls=[WRITE_CALL]))
    model.on("", same, same, say("ok"))
    assert len({event["id"] for event in agent().of("ToolEnded")}) == 2
    assert model.requests[-1].body["messages"][-1]["tool_call_id"] == "c1"
