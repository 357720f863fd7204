"""Nothing that the user gives is dropped without a word."""

import json
import os
import socket
import subprocess
import sys

import pytest

from aicli_core.testing import AI_CLI, ai_cli, answer

RUN = ("run", "--model", "standin", "--wait")
SHOW = 'say(launch["prompt"])'
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
posix = pytest.mark.skipif(os.name != "posix", reason="written for sh")


@pytest.fixture(autouse=True)
def prose(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "prose.py").write_text(SHOW)
    (folder / "task.md").write_text("Review this")


def shell(script):
    command = ["sh", "-c", script, "sh", *AI_CLI, *RUN]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.mark.parametrize(
    "prompt", [["Review this"], ["--prompt-file", "task.md"], ["--prompt", "Review this", "-"]]
)
def test_text_piped_beside_a_prompt_reaches_the_agent_and_attaches_nothing(prompt):
    told = answer(ai_cli(*RUN, *prompt, input="+ é @secrets.txt\n").json)
    assert "+ é \\@secrets.txt" in told and told.endswith("Review this")


@posix
@pytest.mark.parametrize(
    "script",
    [
        '(sleep 1; echo late) | "$@" "Review this"',
        'echo late >f; "$@" "Review this" <f',
        'review() { "$@" "Review this"; :; }; echo late | review "$@"',
    ],
)
def test_a_slow_pipe_and_a_file_are_read(script):
    assert "late" in answer(json.loads(shell(script).stdout))


@posix
@pytest.mark.parametrize(
    "loop",
    [
        'while read x; do "$@" "Fix $x now"; done <list',
        pytest.param('cat list | while read x; do job=$("$@" "Fix $x now"; :); done', marks=linux),
    ],
)
def test_a_loop_keeps_the_list_that_it_is_reading(client, folder, loop):
    (folder / "list").write_text("a\nb\nc\n")
    shell(loop)
    prompts = [client.host.prompt(client.host.job(row["pid"])) for row in client.list_processes()]
    assert prompts == ["Fix c now", "Fix b now", "Fix a now"]


@posix
@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_an_idle_stdin_does_not_hang_the_command(kind):
    ends = os.pipe() if kind == "pipe" else [end.detach() for end in socket.socketpair()]
    done = ai_cli(*RUN, "Review this", stdin=ends[0], timeout=60)
    for end in ends:
        os.close(end)
    assert answer(done.json) == "Review this"
    assert ("Nothing came on stdin" in done.stdout) == (kind == "pipe")


@pytest.mark.parametrize(
    ("data", "says"),
    [(b"x" * 9_000_000, "over 8 MiB"), (b"\x89PNG\0", "not UTF-8")],
    ids=["long", "binary"],
)
def test_piped_input_that_cannot_be_used_is_refused(client, data, says):
    done = subprocess.run([*AI_CLI, *RUN, "Review this"], input=data, capture_output=True)
    assert done.returncode == 1 and says in done.stderr.decode()
    assert client.list_processes() == []


@pytest.mark.parametrize("flags", [["--name=a", "--name=b"], ["--verify=a", "--verify=b"]])
def test_a_flag_that_takes_one_value_refuses_two(client, flags):
    done = ai_cli(*RUN, *flags, "pass")
    assert done.returncode == 2 and "given several" in done.stderr
    assert client.list_processes() == []


def test_a_stray_byte_in_a_piped_diff_is_no_obstacle():
    done = subprocess.run([*AI_CLI, *RUN, "Review this"], input=b"+ caf\xe9 x", capture_output=True)
    assert "+ caf\ufffd x" in answer(json.loads(done.stdout))


@posix
@pytest.mark.parametrize(
    ("producer", "sent"), [("while :; do :; done", True), ("sleep 600", False)]
)
def test_a_silent_pipeline_is_waited_for_while_it_works(folder, producer, sent):
    impatient = "from aicli_core.cli import main, stdin; stdin.PIPELINE_SEC = 0.5; main()"
    (folder / "impatient.py").write_text(impatient)
    script = f"""
        {{ sh -c '{producer}' & sleep 4; kill $!; echo late; }} |
        "$1" impatient.py run --model standin --wait "Review this"
    """
    command = ["sh", "-c", script, "sh", sys.executable]
    result = json.loads(subprocess.check_output(command, start_new_session=True))
    assert ("late" in answer(result), "warnings" in result) == (sent, not sent)


@posix
def test_a_huge_schema_file_is_refused_without_being_read_whole(folder):
    with (folder / "huge").open("wb") as file:
        file.truncate(1 << 40)  # sparse
    assert "over 8 MiB" in ai_cli(*RUN, "--output-schema", "huge", "pass").stderr


def test_debugging_shows_the_routing_the_program_and_each_step(monkeypatch):
    assert ai_cli(*RUN, "pass").stderr == ""
    monkeypatch.setenv("MCP_CLAUDE_DEBUG", "true")
    done = ai_cli("run", "--model", "standin-ultra", "--wait", "--verify", "exit 0", "pass")
    steps = ["standin-large", f"Started {AI_CLI[0]}", "exit code 0", "verify: exit 0", "Completed."]
    places = [done.stderr.index(step) for step in steps]
    assert places == sorted(places) and done.json["status"] == "completed"
