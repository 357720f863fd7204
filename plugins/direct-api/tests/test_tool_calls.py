"""Streamed tool calls come out the same however a server fragments them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aicli_plugin_direct_api.formats.call_fragments import ToolCalls
from aicli_plugin_direct_api.tools import TOOLS


def piece(index=None, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def assemble(fragments):
    calls = ToolCalls(TOOLS)
    for fragment in fragments:
        calls.add(fragment)
    whole = calls.assembled()
    assert len({call["id"] for call in whole} - {""}) == len(whole)
    return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in whole]


@given(
    texts=st.lists(st.text('{}"\\ a', max_size=6), min_size=1, max_size=4, unique=True),
    size=st.integers(1, 30),
    index=st.sampled_from([lambda n: n, lambda n: 0, lambda n: None, lambda n: 2**40 + n]),
    call_id=st.sampled_from([lambda n: f"c{n}", lambda n: "", lambda n: "shared"]),
    repeats_header=st.booleans(),
)
def test_any_mix_of_indexes_ids_and_cuts(texts, size, index, call_id, repeats_header):
    fragments = []
    for number, text in enumerate(texts):
        header = (index(number), call_id(number), "bash")
        fragments.append(piece(*header, ""))
        arguments = json.dumps({"command": text})
        later = header if repeats_header else (index(number), "", "")
        fragments += [piece(*later, arguments[at:][:size]) for at in range(0, len(arguments), size)]
    assert assemble(fragments) == [("bash", {"command": text}) for text in texts]


A, B = '{"a": 1}', '{"b": 2}'


@pytest.mark.parametrize(
    "fragments",
    [
        [
            piece(0, "x", "grep"),
            piece(1, "y", "glob"),
            piece(1, arguments=B),
            piece(0, arguments=A),
        ],
        [piece(0, "x", "grep"), piece(0, "y", "glob"), piece(0, "x", "", A), piece(0, "y", "", B)],
        [piece(0, "x", "gr"), piece(0, name="ep", arguments=A), piece(0, name="glob", arguments=B)],
        [piece(0, "x", "grep", {"a": 1}), piece(0, "y", "glob", {"b": 2})],
        [piece(0, "x", "grep", "{}"), piece(0, arguments=A), piece(1, "y", "glob", B)],
        [piece(0, "x", "grep", A), piece(0, "x", "grep", A), piece(1, "y", "glob", B)],
        [piece(0, "x", "grep"), piece(1, arguments=A), piece(2, "y", "glob", B)],
        [piece(0, "x", "grep", A[:3]), piece(0, "z", "", A[3:]), piece(1, "y", "glob", B)],
        [piece(0, "x", "grep", A[:3]), piece(0, "z", "grep", A[3:]), piece(1, "y", "glob", B)],
        [piece(0, "x"), piece(0, None, "grep", A), piece(1, "y"), piece(1, None, "glob", B)],
        [piece(0, "x"), piece(0, None, "grep", A), piece(0, "y"), piece(0, None, "glob", B)],
    ],
)
def test_odd_servers(fragments):
    assert assemble(fragments) == [("grep", {"a": 1}), ("glob", {"b": 2})]


def test_a_call_without_arguments_is_not_merged_with_the_next():
    fragments = [piece(name="list_dir", arguments=""), piece(name="grep", arguments=A)]
    assert assemble(fragments) == [("list_dir", {}), ("grep", {"a": 1})]
