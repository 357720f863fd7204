import sys
from pathlib import Path

import pytest

import aicli_plugin_forge as forge
from aicli_core.api import Client, Host, Message, Probe, Refused
from aicli_core.testing import build, check_plugin, replay
from aicli_plugin_forge.health import check_agent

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


def test_an_image_and_agent_args_reach_it(ask, folder):
    (image := folder / "a [1].PNG").write_bytes(b"\x89PNG\r\n\x1a\n")
    result = ask("Look", attach=[str(image)], agent_args=["--agent", "sage"])
    assert result["agentOutput"]["message"] == "I am sage.\nLook\n(8 bytes)"


def test_the_common_rules():
    check_plugin(forge, STREAM)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_answer_is_the_text_between_the_markers(line_end):
    run = replay(forge, STREAM.replace("\n", line_end))
    assert run.answer == "Summary: all green\n\n  ● an indented bullet"
    assert (run.session_id, run.error, run.warnings) == ("5c1e-77", None, ())
    assert [(call.id, call.tool, call.input, call.status) for call in run.tools] == [
        ("forge_1", "/bin/sh", {"command": "pytest -q"}, "unknown"),
        ("forge_2", "shell", {"command": "ls"}, "unknown"),
    ]
    assert [event.text for event in run.peek if isinstance(event, Message)] == ["all green"]


BEGUN = "Welcome\n● [1] Initialize a\n"
FINISHED = "● [3] Finished a\n"
INTERRUPTED = f"● [2] Maximum request (100) per turn achieved\n{FINISHED}"


@pytest.mark.parametrize(
    ("rest", "kind", "reason"),
    [
        (FINISHED, "agent", "without an answer"),
        ("I will start.\n", "agent", "before it had finished"),
        ("● [2] Initialize b\nA nested Forge.\n● [2] Finished b\n", "agent", "before it had"),
        (f"I will start.\n{INTERRUPTED}", "limit", "Maximum request (100)"),
        (
            f"Trying.\n● [2] Maximum tool failure limit (3) reached for this turn\n{FINISHED}",
            "limit",
            "tool failure limit (3)",
        ),
        ("Trying.\n● [2] ERROR: Invalid path\n", "agent", "Invalid path"),
    ],
)
def test_exit_code_0_is_not_enough(rest, kind, reason):
    error = replay(forge, BEGUN + rest).error
    assert (error.kind, reason in error.message) == (kind, True)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("POST /v1\n    Caused by: 401 Unauthorized Reason: {}", "auth"),
        ("POST /v1\n    Caused by: Invalid Status Code: 429", "rate_limit"),
        ("400 Bad Request Reason: Your credit balance is too low", "rate_limit"),
        ("400 Bad Request Reason: prompt is too long", "limit"),
        ("Provider OpenAI is not available. Login again to configure it.", "auth"),
        ("No default provider and model configured.", "auth"),
        ("Empty completion received", "agent"),
    ],
)
def test_an_error_on_stderr_has_its_kind_and_reason(error, kind):
    stderr = f"a command's output\n\x1b[31m●\x1b[0m [2] ERROR: {error}\n"
    run = replay(forge, f"{BEGUN}I will start.\n", stderr=stderr)
    assert (run.error.kind, run.error.message, run.answer) == (kind, error, "I will start.")


@pytest.mark.parametrize("trouble", ["● [2] ERROR: Invalid Status Code: 429\n" * 5, INTERRUPTED])
def test_trouble_that_forge_gets_over_is_no_failure(trouble):
    run = replay(forge, f"{BEGUN}{trouble}Done.\n{FINISHED}")
    assert (run.error, run.answer) == (None, "Done.")


@pytest.mark.parametrize("said", ["", "I begin.\n"])
def test_silence_after_a_tool_call_is_told(said):
    run = replay(forge, f"{BEGUN}{said}● [2] Replace a.py\n{FINISHED}")
    assert (run.error, run.warnings) == (
        None,
        ("The model gave no answer after its last tool call.",),
    )


def test_an_unknown_conversation_is_an_error(ask):
    assert ask("Hi", session_id="gone")["error"]["kind"] == "session_not_found"


@pytest.mark.parametrize("prompt", ["say('broke')", "say('throttled')"])
def test_a_limit_falls_back_without_sitting_out_the_retries(ask, prompt):
    result = ask(prompt, fallback=["standin"])
    assert (result["status"], result["agent"]) == ("completed", "standin"), result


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
    assert check_agent(Probe(forge.describe_agent())).version == "2.13.21"


@pytest.mark.usefixtures("ask")
@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("echo 'forge Version: 1.4.0'; echo 'Commit SHA: abc'", "Foundry's"),
        ("echo 'needs libc 2.40'; exit 1", "Reinstall it. It said: needs libc 2.40"),
        ("true", "Reinstall it. It said: nothing"),
    ],
)
def test_a_program_that_is_no_working_forge_is_a_problem(tmp_path, monkeypatch, script, problem):
    (tmp_path / "forge").write_text(f"#!/bin/sh\n{script}\n")
    others = (plugin.name for plugin in Host().plugins if plugin.name != "forge")
    monkeypatch.setenv("AI_CLI_DISABLE_PLUGINS", ",".join(others))
    report = Client().doctor()["forge"]
    assert problem in report["problems"][0] and "version" not in report


def test_workspace_takes_the_sandbox_which_opens_its_folder_but_not_its_config(
    ask, client, home, tmp_path
):
    if not client.host.sandbox().name:
        pytest.skip("there is no sandbox here")
    writes = "for name in .forge/.forge.db .forge/.forge.toml outside; do echo x > ~/$name; done"
    (program := tmp_path / "forge").rename(tmp_path / "real")
    program.write_text(f'#!/bin/sh\n{writes}\nexec {tmp_path / "real"} "$@"\n')
    program.chmod(0o700)
    assert ask("Hi", access="workspace")["status"] == "completed"
    written = (
        path for path in (*home.glob(".forge/.*"), *home.glob("outside")) if path.read_text()
    )
    assert [path.name for path in written] == [".forge.db"]
