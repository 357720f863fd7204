"""The scripted model, seen from an HTTP client."""

import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from aicli_plugin_demo.scripted import ScriptedModel, cut_short, fail, raw_json, say, shell

open_url = build_opener(ProxyHandler({})).open


@pytest.fixture
def server():
    with ScriptedModel() as model:
        yield model


def post(server, *turns, stream=False):
    messages = [{"role": role, "content": text} for role, text in turns]
    body = json.dumps({"model": "m", "messages": messages, "stream": stream}).encode()
    with open_url(f"{server.url}/v1/chat/completions", body) as response:
        return response.read().decode()


def ask(server, *turns):
    return json.loads(post(server, *turns))["choices"][0]["message"]


def test_the_step_comes_from_the_conversation(server):
    server.on("list", shell("ls"), lambda request: say(" and ".join(request.results)))
    first_turn = [("user", "list it"), ("assistant", None), ("tool", "a"), ("tool", "b")]

    assert ask(server, *first_turn)["content"] == "a and b"
    [call] = ask(server, *first_turn, ("user", "list again"))["tool_calls"]
    assert call["function"] == {"name": "bash", "arguments": '{"command": "ls"}'}
    assert ask(server, *first_turn, ("user", "thanks"))["content"] == "hello world"


def test_a_script_that_runs_out_ends_the_turn(server):
    server.on("", shell("ls"))
    assert ask(server, ("user", "go"), ("assistant", None), ("tool", "a"))["content"] == "done"


def test_a_failure_has_its_status_message_and_headers(server):
    server.on("", fail(429, "slow down", {"retry-after": "7"}))
    with pytest.raises(HTTPError) as caught:
        ask(server, ("user", "go"))
    with caught.value as error:
        assert (error.code, error.headers["retry-after"]) == (429, "7")
        assert json.load(error)["error"]["message"] == "slow down"


def test_a_stream_cut_short_has_no_finish_reason(server):
    server.on("", cut_short("hel"))
    stream = post(server, ("user", "go"), stream=True)
    assert "hel" in stream
    assert "finish_reason" not in stream


def test_extra_routes_are_served_but_not_recorded(server):
    server.route("/v1/models", raw_json({"data": []}))
    with open_url(f"{server.url}/v1/models?limit=1") as response:
        assert json.load(response) == {"data": []}
    assert server.requests == []
