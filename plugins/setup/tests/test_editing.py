import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aicli_plugin_setup import jsonc, toml

KEYS = st.text('ab/*,}"\\é', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
GAPS = st.sampled_from(["", " ", "\n\t", ' // it\'s "x", }\n', "/* {, */"])


@given(st.dictionaries(KEYS, VALUES, max_size=3), KEYS, VALUES, GAPS, st.booleans())
@settings(deadline=None)
def test_json_edits_change_one_key_and_keep_comments(data, key, value, gap, trailing_comma):
    members = [f"{gap}{json.dumps(k)}:{json.dumps(v)}{gap}" for k, v in data.items()]
    text = "{" + ",".join(members) + ("," if trailing_comma and data else "") + gap + "}"
    assert jsonc.parse(text) == data

    added = jsonc.put(text, [key], value)
    assert jsonc.parse(added) == {**data, key: value}
    removed = jsonc.delete(added, [key])
    assert jsonc.parse(removed) == {k: v for k, v in data.items() if k != key}
    assert jsonc.comments(removed) == jsonc.comments(text)
    if "/" not in gap and not trailing_comma:
        assert json.loads(removed) == jsonc.parse(removed)


def test_json_additions_follow_the_files_indentation():
    text = '{\n\t"servers": { // mine\n\t\t"x": 1\n\t}\n}\n'
    added = jsonc.put(text, ["servers", "new", "a"], 1)
    expected = '{\n\t"servers": { // mine\n\t\t"new": {\n\t\t\t"a": 1\n\t\t},\n\t\t"x": 1\n\t}\n}\n'
    assert added == expected
    assert jsonc.delete(added, ["servers", "new"]) == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a = 1",
        "s = { x = { command = 'x' } } # inline\n",
        "s.x.command = 'x'\nother = 1\n",
        "[s.x]\na = 1\n\n# about t\n[t]\n[s.y]\nb = 2\n",
    ],
)
def test_toml_edits_work_in_every_layout(text):
    entry = {"command": "C:\\a b\\x", "env": {"A": "b"}}
    added = toml.put(toml.put(text, ["s", "new"], entry), ["s", "new", "timeout"], 5)
    before = toml.parse(text)
    servers = {**before.get("s", {}), "new": {**entry, "timeout": 5}}
    assert toml.parse(added) == {**before, "s": servers}
    assert toml.comments(toml.delete(added, ["s", "new"])) == toml.comments(text)


def test_toml_removal_keeps_the_comments_on_what_follows():
    text = "[s.gone]\na = 1\n\n# about t\n# and more\n[t]\n[s.gone.env]\nA = 'b'\n# [s.off]\n"
    removed = toml.delete(text, ["s", "gone"])
    assert "# about t\n# and more\n[t]" in removed
    assert removed.endswith("# [s.off]\n")
    assert "gone" not in removed
