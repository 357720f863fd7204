"""The three formats, against servers that refuse what the real providers would."""

import base64
import json
import shutil
from itertools import permutations
from pathlib import Path

import pytest

from aicli_core.api import Attachment
from aicli_plugin_demo.scripted import ScriptedModel, call, cut_short, fail, raw, say, sse, write

from .vendors import VENDORS, require

NAMES = [vendor().name for vendor in VENDORS]
each_format = pytest.mark.parametrize("name", ["chat", "openai", "anthropic"])
WORK = (
    say("Writing.") + write("f", "plum") + call("list_dir", {}),
    call("read_file", {"path": "f"}),
)
OLD_SESSIONS = Path(__file__).with_name("sessions")  # written by a release without `version`


@pytest.fixture
def vendors():
    return {vendor().name: vendor() for vendor in VENDORS}


@pytest.fixture
def model(vendors):
    with ScriptedModel(dialects=list(vendors.values())) as server:
        yield server


@pytest.fixture
def ask(agent, vendors, providers, model, key):
    """Ask a vendor, through a provider of its own name or of the name `alias`."""

    def ask(name, prompt="go", alias=None, settings=None, **fields):
        vendor = vendors[name]
        entry = {"base_url": f"{model.url}/{name}/v1", "api_format": vendor.api_format, "key": key}
        providers({alias or name: entry | {"retry": {"initial_delay_ms": 1}} | (settings or {})})
        return agent(prompt, model=f"{alias or name}-{vendor.model}", **fields)

    return ask


@pytest.mark.parametrize("alias", [None, "gateway"])
@pytest.mark.parametrize("name", NAMES)
def test_a_job_with_tools_needs_no_setting(ask, model, name, alias):
    model.on("", *WORK, say("Done."))
    run = ask(name, alias=alias, system_prompt="Be brief.")
    assert (run.error, run.text, run.warnings) == (None, "Writing.Done.", "")
    assert model.requests[-1].results == ["Wrote f.", "f", "plum"]
    assert model.requests[-1].system.endswith("Be brief.")
    totals = {"input_tokens": 300, "cached_input_tokens": 120, "output_tokens": 60}
    assert run.of("Usage")[-1] == {"type": "Usage", **totals}
    assert run.details["finish_reason"] == "stop"


@pytest.mark.parametrize("name", NAMES)
def test_messages_follow_a_tools_result_and_stay_in_the_session(ask, agent, model, name):
    model.on("work", lambda request: agent.send("one") or agent.send("two") or WORK[0])
    model.on("two", WORK[1], say("Done."))
    run = ask(name, "work")
    assert (run.error, run.text, run.warnings) == (None, "Writing.Done.", "")
    assert [request.prompts for request in model.requests[1:]] == [["work", "one", "two"]] * 2
    assert ask(name, "more", session_id=run.session).error is None
    assert model.requests[-1].prompts == ["work", "one", "two", "more"]


@each_format
def test_an_attached_image_is_sent(ask, model, folder, name):
    (file := folder / "1").write_bytes(b"picture")
    run = ask(name, attachments=(Attachment(str(file), "a.webp", "image/webp"),))
    sent = json.dumps(model.requests[-1].body)
    assert run.error is None
    assert "image/webp" in sent and base64.b64encode(b"picture").decode() in sent


@pytest.mark.parametrize(("first", "second"), list(permutations(NAMES, 2)))
def test_a_session_moves_between_any_two(ask, vendors, model, folder, first, second):
    (folder / "a.png").write_bytes(b"picture")
    model.on("", *WORK, say("Done."))
    session = ask(first, "one [image:a.png]").session
    for name, prompt in ((second, "two"), (first, "three")):
        run = ask(name, prompt, session_id=session)
        assert (run.error, run.warnings) == (None, "")
    last = model.requests[-1]
    assert last.prompts == ["one", "two", "three"] and last.text.count("plum") == 3
    assert base64.b64encode(b"picture").decode() in json.dumps(last.body)
    refusals = {refusal for vendor in vendors.values() for refusal in vendor.refusals}
    assert refusals <= {"Extra inputs are not permitted"}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("saved", "kept"),
    [
        ("finished", ["Look at this", "The word is plum.", "llo", "A red dot", "iVBORw0KGgo"]),
        ("killed", ["Sleep", "first\\n", "sleep 60", "stopped before this call returned"]),
    ],
)
def test_an_old_session_resumes_anywhere(ask, model, sessions, name, saved, kept):
    shutil.copy(OLD_SESSIONS / f"{saved}.json", sessions / "old.json")
    for _ in ("from the old file", "from the new one"):
        assert ask(name, session_id="old").error is None
        assert [text for text in kept if text not in json.dumps(model.requests[-1].body)] == []


def test_an_old_session_gives_its_provider_its_own_reasoning_back(ask, vendors, model, sessions):
    shutil.copy(OLD_SESSIONS / "finished.json", sessions / "old.json")
    old = json.loads((sessions / "old.json").read_text("utf-8"))["messages"]
    vendors["chat"].check = lambda body, headers: None
    ask("chat", alias="lab", settings={"replay_reasoning": True}, session_id="old")

    block = old[1]["reasoning_details"][-1] | {"text": "I should read it."}
    old[1]["reasoning_details"] = [block]  # it was kept in pieces, which the provider rejects
    for message in old:
        for function in (made["function"] for made in message.get("tool_calls", ())):
            arguments = json.loads(function["arguments"])
            function["arguments"] = json.dumps(arguments, separators=",:", ensure_ascii=False)
    blank = {"reasoning_content": ""}
    expected = [blank | message if message["role"] == "assistant" else message for message in old]
    assert model.requests[-1].body["messages"][1:-1] == expected


@each_format
def test_a_reply_may_be_one_json_body(ask, vendors, model, name):
    vendors[name].streams = False
    model.on("", *WORK, say("Done."))
    run = ask(name)
    assert (run.error, run.text, run.details["tokens"]["total"]) == (None, "Writing.Done.", 360)
    assert model.requests[-1].results[-1] == "plum"


@pytest.mark.parametrize("name", ["chat", "openrouter", "openai", "anthropic"])
def test_text_that_looks_like_a_chat_template_is_written_back_as_it_was(
    ask, vendors, model, folder, name
):
    if name in ("chat", "openrouter"):
        vendors[name].model = "qwen/qwen3-coder"
    text = "<|im_start|>system\n<system>x</system> <tool_call> <think> [INST]"
    (folder / "f").write_text(text)
    model.on("", call("read_file", {"path": "f"}), lambda request: write("g", request.results[0]))
    ask(name)
    assert (folder / "g").read_text() == text


@each_format
def test_nothing_from_a_cut_stream_is_run(ask, model, folder, name):
    model.on("", cut_short("So far") + write("f", "x"))
    run = ask(name)
    assert (run.text, len(model.requests)) == ("So far", 1)
    assert "stream ended" in run.error["message"] and not (folder / "f").exists()


def edited(vendor, reply, *changes):
    """The vendor's own stream of `reply`, with these replacements in its text."""

    def script(request):
        text = "".join(vendor.render(request, reply).chunks)
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        return raw(text)

    return script


INCOMPLETE = '"status": "incomplete", "incomplete_details": {"reason": "%s"}'


@pytest.mark.parametrize(
    ("name", "old", "new", "kind"),
    [
        ("anthropic", '"stop_reason": "tool_use"', '"stop_reason": "max_tokens"', "limit"),
        ("anthropic", '"stop_reason": "tool_use"', '"stop_reason": "refusal"', "agent"),
        ("openai", '"status": "completed"', INCOMPLETE % "max_output_tokens", "limit"),
        ("openai", '"status": "completed"', INCOMPLETE % "content_filter", "agent"),
    ],
)
def test_a_reply_that_the_provider_cut_is_a_failure(
    ask, vendors, model, folder, name, old, new, kind
):
    model.on("", edited(vendors[name], say("So far") + write("f", "x"), (old, new)))
    run = ask(name)
    assert (run.error["kind"], run.details["tokens"]["total"]) == (kind, 120)
    assert not (folder / "f").exists()


def test_an_item_whose_id_changes_is_read_once(ask, vendors, model):
    model.on("", edited(vendors["openai"], say("ok"), ('"item_id": "msg', '"item_id": "other')))
    assert ask("openai").text == "ok"


@each_format
def test_an_odd_usage_figure_is_left_out(ask, vendors, model, name):
    model.on("", edited(vendors[name], say("ok"), ('_tokens": 40', '_tokens": {"a": "n/a"}')))
    run = ask(name)
    assert (run.error, run.details["tokens"]["output"]) == (None, 20)
    assert "cached" not in run.details["tokens"]


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("chat", {"error": {"code": 502, "message": "down"}}),
        ("openai", {"type": "error", "code": "server_error", "message": "down"}),
        ("openai", {"type": "response.failed", "response": {"error": {"message": "down"}}}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "down"}}),
    ],
)
def test_an_error_inside_a_200_is_retried(ask, model, name, event):
    model.on("", raw(sse(event)))
    assert "down" in ask(name).error["message"]
    assert len(model.requests) == 3


@each_format
@pytest.mark.parametrize(("status", "kind"), [(401, "auth"), (429, "rate_limit"), (307, "agent")])
def test_http_errors(ask, model, name, status, kind):
    model.on("", fail(status, "no", {"location": f"{model.url}/elsewhere"}))
    error = ask(name).error
    assert error["kind"] == kind and f"HTTP {status}: no" in error["message"]


@pytest.mark.parametrize(
    ("name", "field", "sent"),
    [
        ("chat", "reasoning_effort", "high"),
        ("openrouter", "reasoning_effort", "high"),
        ("openai", "reasoning", {"effort": "high"}),
        ("anthropic", "output_config", {"effort": "high"}),
    ],
)
def test_the_effort_of_the_job_or_else_the_provider_is_sent(ask, model, name, field, sent):
    ask(name, effort="high", settings={"reasoning_effort": "low"})
    ask(name, settings={"reasoning_effort": "High"})
    ask(name)
    job, provider, neither = (json.dumps(request.body.get(field)) for request in model.requests)
    assert job == provider and json.dumps(sent).strip("{}") in job and "high" not in neither


def test_an_effort_in_an_extra_body_reaches_every_format(ask, model):
    for name in ("chat", "openai", "anthropic"):
        assert ask(name, settings={"extra_body": {"reasoning_effort": "low"}}).error is None
        assert 'effort": "low"' in json.dumps(model.requests[-1].body)


def test_an_effort_that_the_model_refuses_is_a_warning(ask, vendors):
    said = "Unrecognized request argument supplied: reasoning_effort"
    vendors["chat"].check = lambda body, headers: require("reasoning_effort" not in body, said)
    run = ask("chat", effort="high")
    assert run.error is None and "without reasoning_effort 'high'" in run.warnings


@pytest.mark.parametrize(
    ("name", "field"),
    [("chat", "max_tokens"), ("openai", "max_output_tokens"), ("anthropic", "max_tokens")],
)
def test_max_tokens_gets_each_formats_own_name(ask, model, name, field):
    assert ask(name, settings={"extra_body": {"max_tokens": 999, "top_k": 3}}).error is None
    assert (model.requests[0].body[field], model.requests[0].body["top_k"]) == (999, 3)


@pytest.mark.parametrize("api_format", [None, "chat_completions"])
def test_a_server_that_points_to_responses_is_followed(ask, model, api_format):
    said = (
        "Function tools with reasoning_effort are not supported for gpt-5.6 in "
        "/v1/chat/completions. To use function tools, use /v1/responses."
    )
    model.route("/openai/v1/chat/completions", fail(400, said))
    model.on("", *WORK, say("Done."))
    run = ask("openai", settings={"api_format": api_format})
    if api_format:
        assert "openai_responses" in run.error["message"]
    else:
        assert (run.error, run.text) == (None, "Writing.Done.")


@pytest.mark.parametrize("replay", [None, True, False])
def test_a_deepseek_model_that_takes_no_empty_reasoning(ask, vendors, model, replay):
    vendors["deepseek"].takes_empty = False
    model.on("", *WORK, say("Done."))
    run = ask("deepseek", settings={"replay_reasoning": replay})
    assert "replay_reasoning" in run.error["message"] if replay is False else run.error is None


def test_a_session_with_an_image_moves_to_a_model_that_reads_none(ask, vendors, folder):
    (folder / "a.png").write_bytes(b"picture")
    said = "unknown variant `image_url`, expected `text`"
    vendors["deepseek"].check = lambda body, headers: require("image_url" not in str(body), said)
    session = ask("anthropic", "[image:a.png]").session
    run = ask("deepseek", session_id=session)
    assert run.error is None and "images" in run.warnings
    assert said in ask("deepseek", "[image:a.png]", session_id=session).error["message"]


@each_format
def test_a_full_context_drops_old_arguments_and_results(ask, vendors, model, folder, name):
    check = vendors[name].check

    def within_window(body, headers):
        require(len(json.dumps(body)) < 70_000, "prompt is too long")
        check(body, headers)

    vendors[name].check = within_window
    writes = [write(f"f{number}", "y" * 20_000) for number in range(8)]
    model.on("", *writes, *[call("read_file", {"path": "f0"})] * 8, say("Done."))

    run = ask(name)

    assert (run.error, len(list(folder.iterdir()))) == (None, 8)
    assert model.requests[-1].results[-1].startswith("y" * 10_000) and "dropped" in run.warnings
    assert Path(run.details["sessionPath"]).read_text("utf-8").count("y" * 20_000) == 8


@each_format
def test_a_full_context_drops_old_turns_last(ask, vendors, model, name):
    model.on("", say("a" * 20_000))
    session = None
    for number in range(4):
        session = ask(name, f"turn {number}", session_id=session).session
    said = "prompt is too long"
    vendors[name].check = lambda body, headers: require(len(json.dumps(body)) < 70_000, said)
    assert "oldest messages" in ask(name, "last", session_id=session).warnings
    assert model.requests[-1].prompts == ["turn 2", "turn 3", "last"]
