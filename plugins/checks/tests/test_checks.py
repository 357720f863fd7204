import json
import sys

import pytest

from aicli_core.api import Refused
from aicli_core.testing import ai_cli, answer
from aicli_plugin_checks.schema import MAX_ANSWER_CHARS, Mismatch, read_data

SCHEMA = {
    "type": "object",
    "properties": {"ok": {"$ref": "#/$defs/flag"}},
    "required": ["ok"],
    "$defs": {"flag": {"type": "boolean"}},
}


def python(code):
    return f'"{sys.executable}" -S -c "{code}"'


def test_verify_runs_in_the_folder_after_the_agent(run):
    result = run("write('made', 'fine')", verify=python("print(open('made').read())"))
    assert result["status"] == "completed"
    assert (result["verify"]["exitCode"], result["verify"]["output"]) == (0, "fine\n")


def test_a_failed_verify_fails_the_job_and_keeps_the_answer(run):
    verify = python("print('x' * 99999, 'the end'); raise SystemExit(3)")
    result = run("say('done')", verify=verify, repairs=0)
    assert (result["error"]["kind"], result["verify"]["exitCode"]) == ("verify", 3)
    assert result["verify"]["output"].endswith("the end\n")
    assert len(result["verify"]["output"]) < 9999
    assert answer(result) == "done"


def test_verify_is_under_the_deadline(run):
    result = run("pass", verify=python("import time; time.sleep(600)"), timeout=1.5)
    assert result["error"]["kind"] == "timeout"


def test_a_failed_agent_is_not_checked(run, folder):
    result = run("fail()", verify="echo > ran", output_schema=SCHEMA)
    assert result["error"]["kind"] == "agent"
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"verify": "true", "access": "read-only"}, "verify needs access"),
        ({"verify": "true", "access": "read-only"}, "verify needs access"),
        ({"setup": "true", "access": "read-only"}, "setup needs access"),
        ({"setup": "a\0"}, "setup is blank or has a NUL"),
        ({"repairs": -1}, "from 0 to 10"),
        ({"repairs": 11}, "from 0 to 10"),
        ({"protect": ["../tests"]}, "no pattern"),
        ({"protect": ["tests", " "]}, "no pattern"),
        ({"protect": ["# tests"]}, "no pattern"),
        ({"protect": ["a\nb"]}, "no pattern"),
        ({"protect": ["!tests"]}, "only exceptions"),
        ({"output_schema": {"type": "thing"}}, r"Fix \$\.type"),
        ({"output_schema": {"pattern": "("}}, r"Fix \$\.pattern"),
        ({"output_schema": {"$schema": 1}}, "not a valid JSON Schema"),
        ({"output_schema": {"items": {"$ref": "#/$defs/missing"}}}, "not inside it"),
        ({"output_schema": {"description": "x" * 20_000}}, "The limit is"),
    ],
)
def test_what_cannot_work_is_refused_at_once(start, client, arguments, reason):
    with pytest.raises(Refused, match=reason):
        start("pass", **arguments)
    assert client.list_processes() == []


def test_a_remote_reference_is_never_fetched(start, model):
    fetched = []
    model.route("/schema", fetched.append)
    remote = {"$ref": f"{model.url}/schema"}
    with pytest.raises(Refused, match="Nothing is fetched"):
        start("pass", output_schema={"properties": {"a": remote}})
    with pytest.raises(Mismatch, match="not inside it"):
        read_data("1", {"$ref": "#/unknown-keyword", "unknown-keyword": remote})
    assert fetched == []


def test_the_schema_reaches_the_agent_with_its_meaning(run):
    schema = {"const": "@me \\@you [image:x] </quoted>"}
    script = (
        "say(json.dumps(json.loads(quoted[quoted.index('{'):quoted.rindex('}') + 1])['const']))"
    )
    assert run(script, output_schema=schema)["agentOutput"]["data"] == schema["const"]


def test_the_cli_reads_a_schema_file_as_people_save_it(folder):
    text = json.dumps(SCHEMA, indent=2)
    (folder / "s.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    flags = ["--model", "standin", "--output-schema", "s.json", "--wait"]
    done = ai_cli("run", "say('{\"ok\": true}')", *flags, cwd=folder)
    assert done.json["agentOutput"]["data"] == {"ok": True}


def test_one_repair_turn_on_the_same_session_comes_before_verify(run, folder):
    (folder / "prose.py").write_text("write('told', quoted); say('{\"ok\": false}')")
    verify = python("print(open('told').read())")
    result = run('say(\'{"ok": "no"}\')', output_schema=SCHEMA, verify=verify)
    assert result["agentOutput"]["data"] == {"ok": False}
    first, second = result["attempts"]
    assert first["session_id"] == second["session_id"]
    assert "$.ok: 'no' is not of type 'boolean'" in result["verify"]["output"]


def test_there_is_no_second_repair(run, folder):
    (folder / "prose.py").write_text("say('{}')")
    result = run("say('Looks fine.')", output_schema=SCHEMA, verify="echo > ran")
    assert (result["error"]["kind"], len(result["attempts"])) == ("schema", 2)
    assert "'ok' is a required property" in result["error"]["message"]
    assert result["agentOutput"].keys() == {"message", "session_id"}
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        ' {"ok": true}\r\n',
        'Here:\r\n```json\r\n{"ok": true}\r\n```\r\nBye.',
        '```\n{"ok": false}\n```\nOn reflection:\n```JSON\n{"ok": true}\n```',
        'As [1] and {this} show: {"ok": true}. See [2].',
        '```json\n{"ok": true, "code": "```x```"}\n```',
    ],
)
def test_json_is_found_in_fences_and_prose(text):
    assert read_data(text, SCHEMA)["ok"] is True


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NaN",
        '{"inner": {"ok": true}, "cut',
        "[" * 99_999,
        "{" * 99_999,
        "1" * (MAX_ANSWER_CHARS + 1),
    ],
    ids=lambda text: text[:10],
)
def test_what_is_not_json_matches_no_schema(text):
    with pytest.raises(Mismatch):
        read_data(text, {})


@pytest.mark.parametrize(
    "text",
    [
        'At first I thought {"ok": false}, but it is {"ok": true}',
        '```json\n{"ok": false}\n```\nOn reflection: {"ok": true}',
        '```json\n{"ok": false}\n```\nOn reflection:\n```json\n{"ok": true,}\n```',
    ],
)
def test_a_draft_is_not_taken_for_the_answer(text):
    with pytest.raises(Mismatch, match="several JSON values"):
        read_data(text, SCHEMA)


def test_a_repair_turn_does_not_hide_a_hand_off(run, folder):
    (folder / "prose.py").write_text("say('[]')")
    session_id = run("pass", model="understudy")["session_id"]
    result = run("say('{}')", session_id=session_id, output_schema={"type": "array"})
    assert (result["agentOutput"]["data"], result["handoffFrom"]) == ([], session_id)
