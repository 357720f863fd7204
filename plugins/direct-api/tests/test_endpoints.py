"""The ways that servers of chat completions differ."""

import threading
import time
from email.utils import formatdate

import pytest

from aicli_core.testing import eventually
from aicli_plugin_demo.scripted import Reply, call, cut_short, fail, raw, raw_json, say, sse, write

WRITE_XML = (
    "<tool_call>\n<function=write_file>\n<parameter=path>\nf\n</parameter>\n"
    "<parameter=content>\n  indented\n</parameter>\n</function>\n</tool_call>"
)
WRITE_CALL = {
    "id": "c1",
    "function": {"name": "write_file", "arguments": '{"path": "f", "content": "x"}'},
}


@pytest.fixture
def text_calls(agent, providers):
    providers(text_tool_calls=True)


def delta(finish=None, **fields):
    return sse({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def by_letter(text):
    return raw(*(delta(content=letter) for letter in text), delta("stop"))


@pytest.mark.parametrize(
    ("ending", "kind", "said"),
    [
        ("", "agent", "stream ended"),
        ('data: {"choices": [{"del', "agent", "stream ended"),
        (delta("length"), "limit", "max_tokens"),
        (delta("content_filter"), "agent", "content_filter"),
        (delta("sensitive"), "agent", "sensitive"),
        (delta("network_error"), "agent", "network_error"),
        (delta("model_context_window_exceeded"), "limit", "context_window"),
        (sse({"error": {"code": 429, "message": "slow down"}}), "rate_limit", "slow down"),
        ("event: error\ndata: overloaded\n\ndata: [DONE]\n\n", "rate_limit", "overloaded"),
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


@pytest.mark.parametrize("replay", [None, False, True, ["m"], ["other"]])
def test_provider_fields_go_back_untouched(agent, model, providers, replay):
    providers({"elsewhere": {"base_url": model.url}}, replay_reasoning=replay)
    signature = {"google": {"thought_signature": "c2ln"}}
    first = delta(reasoning="Hm, ", reasoning_details=[{"n": 1}], extra_content=signature)
    signed = {**WRITE_CALL, "extra_content": signature, "vendor": 1}
    second = delta("stop", reasoning="yes", reasoning_details=[{"n": 2}], tool_calls=[signed])
    model.on("go", raw(first, second), say("done"))

    [session] = agent().of("SessionStarted")
    agent("more", session_id=session["id"])
    agent("more", model="elsewhere-m", session_id=session["id"])

    *same, moved = (request.body["messages"][2] for request in model.requests[1:])
    for sent in same:
        assert sent["extra_content"] == sent["tool_calls"][0]["extra_content"] == signature
        assert sent["tool_calls"][0]["vendor"] == 1
        assert sent["reasoning_details"] == [{"n": 1}, {"n": 2}]
        replayed = "Hm, yes" if replay in (True, ["m"]) else None
        assert sent.get("reasoning_content") == sent.get("reasoning") == replayed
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
        (fail(503, "No."), "rate_limit", 3),
        (fail(529, "No."), "rate_limit", 3),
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
    ["", "Writing it.\n\n", "Writing it. ", "```\nx\n```\n", "This would fix the example:\n"],
)
@pytest.mark.usefixtures("text_calls")
def test_xml_calls_are_run_and_not_shown(agent, model, folder, before):
    model.on("", by_letter(before + WRITE_XML + "\n"), say("Done."))
    text = agent().text
    assert (folder / "f").read_text() == "  indented"
    assert text.removesuffix("Done.").strip() == before.strip()
    assert model.requests[1].body["messages"][-1]["tool_call_id"] == "xml_call_0"


@pytest.mark.parametrize(
    ("name", "setting", "runs"),
    [
        ("lab-m", None, False),
        ("lab-m", True, True),
        ("lab-m", ["m"], True),
        ("lab-m", ["other"], False),
        ("lab-qwen/qwen3.7-plus", None, False),
        ("lab-Qwen3-Coder-30B", None, False),
        ("lab-m", False, False),
    ],
)
def test_text_is_a_call_only_where_the_setting_is_on(
    agent, model, providers, folder, name, setting, runs
):
    providers(text_tool_calls=setting)
    model.on("", say(f"Let me write it:\n{WRITE_XML}"), say("Done."))
    run = agent(model=name)
    assert (folder / "f").exists() == runs
    assert ("not run" in run.warnings) == (WRITE_XML in run.text) == (not runs)
    assert ("taken as a call of write_file" in run.warnings) == runs
    assert "text_tool_calls" in run.warnings


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("go", f"Like so:\n```xml\n{WRITE_XML}\n```"),
        ("go", f"Like so:\n```xml\n{WRITE_XML}"),
        ("go", f"{WRITE_XML}\nThat is the format."),
        ("go", "Qwen writes " + WRITE_XML.replace("\n", "")),
        ("go", "Qwen writes " + WRITE_XML),
        ("go", f"Well. <think>I could:\n{WRITE_XML}"),
        (f"Which line is odd?\n{WRITE_XML}", f"This one:\n{WRITE_XML}"),
        ("Explain " + WRITE_XML.replace("\n", ""), f"This one:\n{WRITE_XML}"),
        ("Explain " + WRITE_XML.replace("\n", "\r\n    "), f"This one:\n{WRITE_XML}"),
        ("go", f"<think>I could:\n{WRITE_XML}"),
    ],
)
@pytest.mark.usefixtures("text_calls")
def test_a_quoted_xml_call_is_only_text(agent, model, folder, prompt, text):
    model.on("", by_letter(text))
    run = agent(prompt)
    assert run.text == text and "not run" in run.warnings
    assert not (folder / "f").exists()


@pytest.mark.parametrize("prompt", ["go", "[no-tools] go"])
@pytest.mark.usefixtures("text_calls")
def test_markup_from_agents_md_or_without_tools_is_only_text(agent, model, folder, prompt):
    (folder / "AGENTS.md").write_text(f"Never emit:\n{WRITE_XML}" if prompt == "go" else "")
    model.on("", say(WRITE_XML))
    assert agent(prompt).text == WRITE_XML
    assert not (folder / "f").exists()


@pytest.mark.parametrize("opening", ["<think>", "Well. <think>", ""])
@pytest.mark.usefixtures("text_calls")
def test_an_xml_call_in_a_thought_is_never_run(agent, model, folder, opening):
    listing = "<function=list_dir><parameter=path>.</parameter></function>"
    model.on("", by_letter(f"{opening}Maybe:\n{WRITE_XML}\nNo.</think>\n{listing}"), say("Done."))
    assert [call["tool"] for call in agent().of("ToolStarted")] == ["list_dir"]
    assert not (folder / "f").exists()


@pytest.mark.parametrize("start", ["", "\n"])
def test_a_thought_in_the_content_is_reasoning(agent, model, start):
    model.on("", by_letter(f"{start}<think>Hm.</think>\n\nUse <think> tags."))
    run = agent()
    assert (run.text, run.details["reasoning"]) == ("Use <think> tags.", "Hm.")
    agent(session_id=run.session)
    assert "<think>Hm.</think>" in model.requests[-1].text
    agent(model="lab-other", session_id=run.session)
    assert "Hm." not in model.requests[-1].text


def test_a_tool_call_ends_a_thought_that_was_left_open(agent, model):
    model.on("", say("<think>Hm.") + call("list_dir", {}), say("Done."))
    assert agent().text == "Done."


def test_a_key_split_over_chunks_is_redacted(agent, model, key):
    model.on("", by_letter(f"It is {key}, sk-ish"))
    assert agent().text == "It is [redacted], sk-ish"


def test_bad_arguments_go_back_to_the_model_and_not_into_the_history(agent, model):
    model.on("", call("write_file", '{"path": ') + call("nope", {}) + call("grep", {}), say("ok"))
    assert agent().error is None
    unreadable, unknown, incomplete = model.requests[1].results
    assert "valid JSON" in unreadable and "no tool 'nope'" in unknown and "pattern" in incomplete
    assert model.requests[1].body["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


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


@pytest.mark.usefixtures("text_calls")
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
    [
        (delta("stop"), "closing message"),
        (delta("tool_calls", content="Next:"), "not run"),
        (delta("new_reason", content="Half a"), "new_reason"),
    ],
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


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        ("n/a", {}),
        ({"prompt_tokens": None, "completion_tokens": "3", "cost": "free"}, {"output_tokens": 3}),
        ({"prompt_tokens": "NaN", "completion_tokens": -1, "cost": "inf"}, {}),
        ({"prompt_tokens": True, "completion_tokens": [], "prompt_tokens_details": 7}, {}),
        ({"cost_in_usd_ticks": 5 * 10**9}, {"cost_usd": 0.5}),
        (
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}},
            {"cost_usd": 5.25},
        ),
    ],
)
def test_odd_usage_counts_as_far_as_it_can(agent, model, usage, counted):
    model.on("", raw(delta("stop", content="ok"), sse({"usage": usage})))
    run = agent()
    assert (run.error, run.of("Usage")[-1]) == (None, {"type": "Usage", **counted})


def test_pieces_of_thinking_blocks_go_back_as_whole_blocks(agent, model):
    pieces = [{"thinking": "a"}, {"thinking": "b"}, {"signature": "s"}, {"thinking": "c"}]
    deltas = [delta(thinking_blocks=[{"type": "thinking"} | piece]) for piece in pieces]
    model.on("", raw(*deltas, delta("stop", tool_calls=[WRITE_CALL])), say("ok"))
    agent()
    assert model.requests[1].body["messages"][2]["thinking_blocks"] == [
        {"type": "thinking", "thinking": "ab", "signature": "s"},
        {"type": "thinking", "thinking": "c"},
    ]


def test_text_is_shown_while_the_reply_is_still_coming(client, providers, model, folder):
    providers()
    shown = threading.Event()

    def stream():
        yield delta(content="So ") + delta(content="far")
        shown.wait(100)
        yield delta("stop")

    def peeked():
        [process] = client.peek([pid], peek_time_sec=1, since="start")["processes"]
        return "".join(event["text"] for event in process["events"])

    model.on("", Reply(chunks=stream()))
    pid = client.run("go", work_folder=folder, model="lab-m")["pid"]
    eventually(lambda: peeked() == "So far")
    shown.set()
    assert client.wait([pid])[0]["status"] == "completed"
