"""Streams that leave out, repeat or misplace events, and thoughts inside the text."""

import json

import pytest

from aicli_plugin_demo.scripted import raw, sse
from aicli_plugin_direct_api.thoughts import LeadingThought

PATHS = {
    "chat_completions": "/v1/chat/completions",
    "openai_responses": "/v1/responses",
    "anthropic_messages": "/v1/messages",
}
DONE = "data: [DONE]\n\n"
ARGUMENTS = json.dumps({"path": "f", "content": "x"})


@pytest.fixture
def stream(agent, model, providers):
    """Answer a job's first request with these events, and any later one with "Done."."""

    def run(api_format, *events):
        replies = [events]

        def answer(request):
            reply = replies.pop() if replies else text_in(api_format, ["Done."])
            return raw(*(event if event == DONE else sse(event) for event in reply))

        providers(api_format=api_format)
        model.route(PATHS[api_format], answer)
        return agent()

    return run


def text_in(api_format, pieces):
    if api_format == "openai_responses":
        return [*map(text_delta, pieces), completed()]
    if api_format == "anthropic_messages":
        return [START, *text_block(*pieces), BLOCK_STOP, *ending("end_turn")]
    return [*({"choices": [{"delta": {"content": piece}}]} for piece in pieces), DONE]


def text_delta(text):
    return {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "delta": text}


def completed(*output, **fields):
    return {"type": "response.completed", "response": {"output": output, **fields}}


def item(stage, made, index=1):
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": made}


def text_block(*pieces):
    return [block(type="text", text=""), *(block_delta(type="text_delta", text=p) for p in pieces)]


def block(**fields):
    return {"type": "content_block_start", "index": 0, "content_block": fields}


def block_delta(**fields):
    return {"type": "content_block_delta", "index": 0, "delta": fields}


def ending(reason):
    return [{"type": "message_delta", "delta": {"stop_reason": reason}}, MESSAGE_STOP]


HI = text_delta("Hi.")
MESSAGE = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi."}]}
CALL = {
    "type": "function_call",
    "id": "f",
    "call_id": "c",
    "name": "write_file",
    "arguments": ARGUMENTS,
}
OTHER_CALL = CALL | {"id": "g", "call_id": "d", "name": "list_dir", "arguments": "{}"}
NEW_ID = {"id": "new"}
ANNOUNCED = item("added", CALL | {"arguments": ""})
CALL_DELTA = {
    "type": "response.function_call_arguments.delta",
    "item_id": "f",
    "output_index": 1,
    "delta": ARGUMENTS,
}

START = {"type": "message_start", "message": {}}
BLOCK_STOP, MESSAGE_STOP = {"type": "content_block_stop", "index": 0}, {"type": "message_stop"}
TOOL_BLOCK = [
    block(type="tool_use", id="c", name="write_file", input={}),
    block_delta(type="input_json_delta", partial_json=ARGUMENTS),
]


@pytest.mark.parametrize(
    "events",
    [
        [completed(MESSAGE, CALL)],
        [HI, completed(MESSAGE, CALL)],
        [HI, completed(CALL)],
        [HI, ANNOUNCED, completed(MESSAGE, CALL)],
        [HI, item("added", CALL), completed(MESSAGE | NEW_ID, CALL | NEW_ID)],
        [HI, item("done", CALL, index=0), completed()],
        [HI, item("done", CALL), completed(MESSAGE, CALL | NEW_ID | {"call_id": "new"})],
        [HI, ANNOUNCED, CALL_DELTA, completed(MESSAGE, CALL | NEW_ID)],
        [ANNOUNCED, CALL_DELTA, completed(MESSAGE, CALL)],
    ],
)
def test_each_item_of_a_response_counts_once_wherever_it_comes(stream, folder, events):
    run = stream("openai_responses", *events)
    assert (run.error, run.text, len(run.of("ToolStarted"))) == (None, "Hi.Done.", 1)
    assert (folder / "f").read_text() == "x"


@pytest.mark.parametrize("calls", [(CALL, OTHER_CALL), (OTHER_CALL, CALL)])
def test_a_call_that_was_not_streamed_joins_one_that_was(stream, calls):
    run = stream("openai_responses", ANNOUNCED, CALL_DELTA, completed(*calls))
    assert [made["tool"] for made in run.of("ToolStarted")] == ["write_file", "list_dir"]


@pytest.mark.parametrize(
    "events",
    [
        [START, *text_block("Hi."), BLOCK_STOP, *TOOL_BLOCK, BLOCK_STOP, *ending("tool_use")],
        [*text_block("Hi."), *TOOL_BLOCK, *ending("tool_use")],
        [block_delta(type="text_delta", text="Hi."), *TOOL_BLOCK, BLOCK_STOP, MESSAGE_STOP],
    ],
)
def test_messages_may_reuse_an_index_and_lack_their_starts(stream, folder, events):
    run = stream("anthropic_messages", *events)
    assert (run.error, run.text, (folder / "f").read_text()) == (None, "Hi.Done.", "x")


@pytest.mark.parametrize(
    ("api_format", "events", "said"),
    [
        ("openai_responses", [HI, item("done", CALL), DONE], "stream ended"),
        ("openai_responses", [HI, completed(CALL, status="incomplete")], "incomplete"),
        ("anthropic_messages", [START, *text_block("Hi."), *TOOL_BLOCK, DONE], "stream ended"),
        ("anthropic_messages", [*text_block("Hi."), *TOOL_BLOCK, BLOCK_STOP, DONE], "stream ended"),
        ("anthropic_messages", [*text_block("Hi."), *TOOL_BLOCK, MESSAGE_STOP], "stream ended"),
        ("anthropic_messages", [*text_block("Hi."), TOOL_BLOCK[1], MESSAGE_STOP], "api_format"),
        ("openai_responses", [HI, {"type": "response.output_item.done"}], "api_format"),
    ],
)
def test_an_unfinished_or_unreadable_reply_fails_and_runs_nothing(
    stream, folder, api_format, events, said
):
    assert said in stream(api_format, *events).error["message"]
    assert not (folder / "f").exists()


@pytest.mark.parametrize("api_format", PATHS)
@pytest.mark.parametrize(
    ("text", "answer", "reasoning"),
    [
        ("\n<think>Hm.</think>\n\nYes.", "Yes.", "Hm."),
        ("<think> tags are stripped in parser.py.", None, None),
        ("Use <think>x</think> to mark it.", None, None),
        ("<thi", None, None),
    ],
)
def test_only_a_closed_thought_at_the_start_is_reasoning(
    stream, api_format, text, answer, reasoning
):
    run = stream(api_format, *text_in(api_format, text))
    assert (run.error, run.text, run.details.get("reasoning")) == (None, answer or text, reasoning)


@pytest.mark.parametrize("size", range(1, 12))
def test_a_thought_is_found_however_it_is_cut(size):
    text, thought = " <think>a</b></think>c</think>", LeadingThought()
    answer = "".join(thought.filter(text[at : at + size]) for at in range(0, len(text), size))
    assert (thought.content, answer) == ("a</b>", "c</think>")
