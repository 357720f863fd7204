import sys
from pathlib import Path

import pytest

import aicli_plugin_forge as forge
from aicli_core.api import Message, Probe, Refused
from aicli_core.testing import build, check_plugin, replay

STREAM = """\
Welcome to Forge
\x1b[33m●\x1b[0m [09:14:02] Initialize 5c1e-77

● [09:14:05] Execute [/bin/sh] pytest -q
● [09:14:06] Execute [] ls
● [09:14:07] Read a.py
Summary: all green

  ● an indented bullet

● [09:14:09] Finished 5c1e-77
Goodbye
"""


@pytest.fixture
def ask(client, folder, tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the stand-in is started by its #! line")
    program = tmp_path / "forge"
    source = Path(__file__).with_name("forge_stand_in.py").read_text("utf-8")
    program.write_text(f"#!{sys.executable}\n{source}", "utf-8")
    program.chmod(0o700)
    monkeypatch.setenv("FORGE_CLI_NAME", str(program))

    def ask(prompt, **arguments):
        pid = client.run(prompt, work_folder=folder, model="forge", **arguments)["pid"]
        return client.wait([pid], timeout=100, verbose=True)[0]

    return ask


def test_the_common_rules():
    check_plugin(forge, STREAM)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_answer_is_the_text_between_the_markers(line_end):
    run = replay(forge, STREAM.replace("\n", line_end))
    assert run.answer == "Summary: all green\n\n  ● an indented bullet"
    assert (run.session_id, run.error) == ("5c1e-77", None)
    assert [(call.id, call.tool, call.input, call.status) for call in run.tools] == [
        ("forge_1", "/bin/sh", {"command": "pytest -q"}, "unknown"),
        ("forge_2", "shell", {"command": "ls"}, "unknown"),
    ]
    assert [event.text for event in run.peek if isinstance(event, Message)] == ["all green"]


def test_output_with_no_markers_is_the_answer():
    assert replay(forge, "\nJust this\n").answer == "Just this"


@pytest.mark.parametrize(
    ("middle", "reason"),
    [("", "without an answer"), ("Trying\n● [2] ERROR: No provider\n", "No provider")],
)
def test_exit_code_0_is_not_enough(middle, reason):
    run = replay(forge, f"Welcome\n● [1] Initialize a\n{middle}● [3] Finished a\n")
    assert reason in run.error.message


def test_a_new_conversation_in_place_of_the_old_is_an_error():
    assert replay(forge, STREAM, resumed="other").error.kind == "session_not_found"


def test_a_model_is_refused_not_ignored(tmp_path):
    with pytest.raises(Refused, match="Choose it in Forge"):
        build(forge, tmp_path, model="opus")


def test_a_job_and_its_long_follow_up(ask, folder):
    first = ask("--help me\nwith 世界")
    assert first["agentOutput"]["message"] == "--help me\nwith 世界"
    assert first["agentOutput"]["tools"][0]["input"] == {"command": f"ls {folder}"}
    prompt = "語" * 400_000
    second = ask(prompt, session_id=first["session_id"])
    assert (second["status"], second["session_id"]) == ("completed", "5c1e-77")
    assert second["agentOutput"]["message"] == prompt


@pytest.mark.usefixtures("ask")
def test_doctor_gets_the_version():
    assert forge.check_agent(Probe(forge.describe_agent())).version == "2.5.1"
