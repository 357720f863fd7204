"""Reading and changing config.json."""

import errno
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer
from aicli_core.testing.mcp_client import call, mcp_server

TOLD = "say(f\"{model} {launch['effort']} {launch['access']}\")"
SETTINGS = {
    "defaultModel": "café",
    "aliasModel": {"café": "standin-small"},
    "aliasReasoningEffort": {"café": "low"},
    "maxAccess": "workspace",
}
CLEAN = json.dumps(SETTINGS, indent=2, ensure_ascii=False)


@pytest.fixture
def path(home):
    (home / "config/config.json").unlink()
    return home / "config" / "config.json"


def saved(path):
    return json.loads(path.read_bytes())


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper().encode(),
        CLEAN.replace("é", "e\u0301", 1).encode(),
        CLEAN.replace("maxAccess", "max_access").replace('"low"', '" Low "').encode(),
    ],
    ids=["clean", "bom-crlf", "utf-16", "upper-case", "decomposed", "loose"],
)
def test_a_file_works_however_it_was_saved(path, run, data):
    path.write_bytes(data)
    assert answer(run(TOLD, model=None)) == "standin-small low workspace"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"maxDepth": 1,\n}', "line [23]"),
        (b"", "not valid JSON"),
        (b"[]", "one JSON object"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (b"[" * 100_000, "too deeply"),
        (b'{"maxConcurrent": 0}', "maxConcurrent cannot be 0"),
        (b'{"maxDepth": true}', "maxDepth"),
        (b'{"jobTimeoutSec": Infinity}', "jobTimeoutSec"),
        (b'{"maxAccess": "readonly"}', "read-only, workspace, full"),
        (b'{"defaultModel": 5}', "defaultModel"),
        (b'{"maxAccess": "read-only", "max_access": "full"}', "twice"),
        (b'{"maxAccess": "read-only", "maxAccess": "full"}', "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_refuses_runs_and_edits_and_is_kept(path, client, start, data, cause):
    path.write_bytes(data)
    with pytest.raises(Refused, match=cause) as refusal:
        start("pass")
    assert str(path) in str(refusal.value)
    with pytest.raises(Refused, match=cause):
        client.set_config(default_reasoning_effort="low")
    assert path.read_bytes() == data
    assert client.models()["userConfig"]["status"]["state"] == "error"


def test_a_read_error_uses_the_last_good_copy_until_a_parse_error(path, client, monkeypatch):
    real_open = Path.open

    def unreadable(self, *mode, **options):
        if self != path:
            return real_open(self, *mode, **options)
        raise PermissionError(errno.EACCES, "Permission denied")

    path.write_text(CLEAN, "utf-8")
    client.models()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", unreadable)
        listed = client.models()
        assert listed["userConfig"]["status"]["state"] == "stale"
        assert listed["userConfig"]["status"]["errorCode"] == "EACCES"
        assert listed["default"]["model"] == "café"
        with pytest.raises(Refused, match="Permission denied"):
            client.set_config(default_reasoning_effort="low")
    assert saved(path) == SETTINGS
    path.write_text("{")
    client.models()
    monkeypatch.setattr(Path, "open", unreadable)
    assert client.models()["userConfig"]["status"]["state"] == "error"


def test_an_edit_applies_at_once_and_keeps_the_rest(path, client, run):
    path.write_text(
        '{"mine": ["é"], "aliasModel": {"odd": 5, "FAST": "standin-large"}}', "utf-8-sig"
    )
    client.set_config(alias_model={"fast": "standin-small"}, alias_reasoning_effort={"fast": "LOW"})
    assert answer(run(TOLD, model="fast", access="full")) == "standin-small low full"
    assert saved(path) == {
        "mine": ["é"],
        "aliasModel": {"odd": 5, "fast": "standin-small"},
        "aliasReasoningEffort": {"fast": "low"},
    }
    client.set_config(default_reasoning_effort="low", unset=["Fast", "defaultReasoningEffort"])
    assert saved(path) == {"mine": ["é"], "aliasModel": {"odd": 5}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Nothing to change"),
        ({"alias_model": {}}, "one or more"),
        ({"alias_model": {"a": "standin-small", "b": " "}}, "not blank"),
        ({"alias_model": {" ": "standin-small"}}, "cannot be used"),
        ({"alias_model": {"a": "standin-small", "b": "stadnin"}}, "Unknown model"),
        ({"alias_model": {"a": "standin-ultra"}}, "itself an alias"),
        ({"alias_model": {"standin-x": "standin-x"}}, "itself an alias"),
        ({"alias_model": {"Standin-Small": "standin-large"}}, "already names"),
        ({"alias_reasoning_effort": {"nobody": "low"}}, "Unknown model"),
        ({"default_reasoning_effort": "enormous"}, "Unknown effort"),
        ({"unset": ["maxAccess"]}, "cannot unset maxAccess"),
        ({"unset": ["nobody"]}, "no alias"),
        ({"unset": ["café"]}, "defaultModel is the alias"),
    ],
)
def test_a_refused_edit_changes_nothing(path, client, arguments, cause):
    path.write_text(CLEAN, "utf-8")
    with pytest.raises(Refused, match=cause):
        client.set_config(**arguments)
    assert path.read_text("utf-8") == CLEAN


def test_a_list_of_aliases_is_not_overwritten(path, client):
    path.write_text('{"aliasModel": ["mine"]}')
    with pytest.raises(Refused, match="not of the form"):
        client.set_config(alias_model={"a": "standin-small"})
    assert saved(path) == {"aliasModel": ["mine"]}


@pytest.mark.skipif(os.name == "nt", reason="symlinks need a privilege")
def test_a_symlink_stays_one(path, client, tmp_path):
    (real := tmp_path / "dotfile.json").write_text("{}")
    path.symlink_to(real)
    client.set_config(default_reasoning_effort="low")
    assert path.is_symlink()
    assert saved(real) == {"defaultReasoningEffort": "low"}


@pytest.mark.anyio
async def test_three_servers_writing_at_once_lose_nothing(path):
    path.write_text('{"mine": 1}')
    names = [f"a{number}" for number in range(45)]

    async def save(server, name):
        reply = await call(server, "set_config", alias_model={name: "standin-small"})
        assert name in reply["userConfig"]["aliasModel"]

    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(mcp_server()) for _ in range(3)]
        async with anyio.create_task_group() as group:
            for number, name in enumerate(names):
                group.start_soon(save, servers[number % 3], name)
    assert saved(path) == {"mine": 1, "aliasModel": dict.fromkeys(names, "standin-small")}


def test_the_command_sets_gets_and_unsets(path, start):
    assert ai_cli("config", "path").stdout.strip() == str(path)
    ai_cli("config", "set", "max-access", "Read-Only", check=True)
    ai_cli("config", "set", "jobTimeoutSec", "60", check=True)
    ai_cli("config", "set", "aliasModel.v1.5", "standin-small", check=True)
    assert saved(path) == {
        "maxAccess": "read-only",
        "jobTimeoutSec": 60,
        "aliasModel": {"v1.5": "standin-small"},
    }
    assert ai_cli("config", "get", "aliasModel.v1.5").stdout.strip() == '"standin-small"'
    with pytest.raises(Refused, match="maxAccess"):
        start("pass", access="full")
    settings = ai_cli("config", "unset", "maxAccess", "v1.5").json
    assert (settings["maxAccess"], saved(path)) == ("full", {"jobTimeoutSec": 60})


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("maxDepth", "-1", ">= 1"), ("maxDpeth", "1", "maxDepth"), ("defaultModel", "no", "Unknown")],
)
def test_the_command_refuses_what_would_break_runs(path, key, value, cause):
    done = ai_cli("config", "set", key, value)
    assert (done.returncode, path.exists()) == (1, False)
    assert cause in done.stderr


def test_the_command_removes_invalid_limits(path):
    path.write_text('{"maxDepth": 0, "maxQueued": "many"}')
    assert "maxQueued" in ai_cli("config", "set", "maxDepth", "3").stderr
    ai_cli("config", "unset", "maxQueued", "maxDepth", check=True)
    assert saved(path) == {}


def test_a_restricted_job_cannot_raise_its_limits(path, run):
    script = "say(ai_cli('config', 'set', 'maxDepth', 9).stderr)"
    assert "does not let it change the config" in answer(run(script, access="workspace"))
    assert not path.exists()
