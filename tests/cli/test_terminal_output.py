"""The command line as a person sees it, replayed on an 80-column screen."""

import os
import re
import signal
import subprocess
import sys
from functools import partial

import click
import pyte
import pytest

from aicli_core.cli import completion
from aicli_core.cli.app import app
from aicli_core.testing import AI_CLI, ai_cli, eventually

pty = pytest.importorskip("pty", reason="needs a POSIX terminal", exc_type=ImportError)

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b2J[red]markup[/red]"


def on_terminal(*arguments, interrupt_at=None, **env):
    """The exit code, the bytes that the terminal got, and what its screen then shows."""
    screen_end, program_end = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "LINES": "100", "NO_COLOR": "", **env}
    command = [*AI_CLI, *map(str, arguments)]
    # A shell starts its background commands with SIGINT ignored, and children inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    streams = {"stdout": program_end, "stderr": program_end}
    with subprocess.Popen(command, env=env, preexec_fn=heed_ctrl_c, **streams) as process:
        os.close(program_end)
        received = b""
        try:
            while chunk := os.read(screen_end, 65536):
                received += chunk
                if interrupt_at and interrupt_at in received:
                    process.send_signal(signal.SIGINT)
                    interrupt_at = None
        except OSError:  # how Linux says that the other end is closed
            pass
    os.close(screen_end)
    screen = pyte.Screen(80, 100)
    pyte.ByteStream(screen).feed(received)
    return process.returncode, received, [line.rstrip() for line in screen.display if line.strip()]


def test_an_answer_is_markdown_with_a_footer(folder):
    script = 'say("Use **List<T>** and <b>.\\n\\n- one")'
    code, _, lines = on_terminal("run", "--model", "standin", "--cwd", folder, "--wait", script)
    assert (code, lines[:2]) == (0, ["Use List<T> and <b>.", " • one"])
    assert re.fullmatch(r"5000001 completed · standin · [\d.]+s · 120 tokens", lines[-1])


def test_a_job_takes_one_line_of_the_list(run, tmp_path):
    deep = tmp_path.joinpath(*["a-long-folder-name"] * 5, "project")
    deep.mkdir(parents=True)
    run('fail("rate_limit")', work_folder=deep, model="standin-" + "x" * 40)
    heading, row = on_terminal("ps")[2]
    assert heading.split()[:2] == ["PID", "STATUS"]
    assert row.split()[:2] == ["5000001", "rate_limit"] and row.endswith("/project")


@pytest.mark.parametrize(
    "command",
    [
        "result --verbose",
        "result --json",
        "wait",
        "peek --since start --include-tool-calls",
        "logs",
        "logs --raw",
    ],
)
def test_an_agents_text_never_commands_the_terminal(run, command):
    text = repr(HOSTILE)
    result = run(f"""
raw({text}.encode() + b"\\n"); tool({text}, {text}); say({text} + "&#27;[2J")
emit("Notice", text={text}); fail(message={text})
""")
    _, received, lines = on_terminal(*command.split(), result["pid"])
    assert not any(code in received for code in (b"\x1b]", b"\x1b[2J", "\x9b".encode(), b"\x07"))
    assert any("[red]markup[/red]" in line for line in lines)


@pytest.mark.parametrize("command", ["ps", "logs 5000001", "plugins", "models"])
def test_no_color_is_honoured(run, command):
    run('tool("ls")')
    colour = re.compile(rb"\x1b\[(\d+;)*3\d(;\d+)*m")
    assert command == "models" or colour.search(on_terminal(*command.split())[1])
    code, received, _ = on_terminal(*command.split(), NO_COLOR="1")
    assert code == 0 and not colour.search(received)


def test_ctrl_c_leaves_the_job_running_and_says_how_to_get_back(client, folder):
    job = ("--model", "standin", "--cwd", folder, 'tool("make all"); until("go")')
    code, _, lines = on_terminal("run", "--wait", *job, interrupt_at=b"make all")
    assert code == 130 and "For the result: ai-cli wait 5000001" in lines
    (folder / "go").touch()
    assert client.wait([5000001])[0]["status"] == "completed"


def test_logs_interleaves_jobs_and_follows_them_to_their_end(start, client, folder):
    start('say("a1"); until("go"); say("a"); say("2\\nend", continues=True)', name="one")
    eventually(lambda: "agentOutput" in client.get_result("one"))
    start('tool("ls", "file", exit_code=2); fail()', name="other")
    client.wait(["other"])
    with subprocess.Popen([*AI_CLI, "logs", "-f", "one", "other"], stdout=subprocess.PIPE) as logs:
        lines = [logs.stdout.readline()]
        (folder / "go").touch()
        lines += logs.stdout
    assert logs.returncode == 0
    said = [line.decode().rstrip() for line in lines if b"session" not in line]
    assert [line for line in said if line.startswith("one")] == [
        f"one   | {text}" for text in ("a1", "a2", "end", "completed")
    ]
    assert (
        said.index("other | $ ls")
        < said.index("other | failed (agent): it went wrong")
        < said.index("one   | a2")
    )


def test_raw_logs_are_the_agents_own_bytes(run, client):
    pid = run('raw(b"\\xff odd\\n"); sys.stderr.write("trouble")')["pid"]
    done = subprocess.run([*AI_CLI, "logs", "--raw", str(pid)], capture_output=True)
    assert (done.stdout, done.stderr) == (client.host.files(pid).stdout.read_bytes(), b"trouble")


def test_every_commands_help_has_an_example():
    context = click.Context(app)
    for name in set(app.list_commands(context)) - {"help"}:
        command = app.get_command(context, name)
        assert f"ai-cli {name}" in (command.epilog or "") + command.help, name


@pytest.mark.skipif(sys.platform != "linux", reason="needs a recent bash")
@pytest.mark.parametrize(
    ("typed", "offered"), [("wait re", ["review"]), ("run --model standin-u", ["standin-ultra"])]
)
def test_bash_completes_job_names_and_models(run, typed, offered):
    run("pass", name="review")
    run("pass", name="re; touch x")
    script = f"""{ai_cli("completion", "bash").stdout}
COMP_WORDS=(ai-cli {typed}); COMP_CWORD={len(typed.split())}
_ai_cli_completion {os.path.dirname(sys.executable)}/ai-cli; printf '%s\\n' "${{COMPREPLY[@]}}"
"""
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == offered


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("run --cwd su", ["dir,su"]),
        ("ps --cwd su", ["dir,su"]),
        ("run --prompt-file pr", ["file,pr"]),
        *((f"{command} re", ["plain,review"]) for command in ("diff", "apply", "discard")),
    ],
)
def test_paths_and_the_worktree_commands_jobs_complete(run, typed, offered):
    run("pass", name="review")
    words = {"COMP_WORDS": f"ai-cli {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = ai_cli(env=os.environ | words | {"_AI_CLI_COMPLETE": "bash_complete"})
    assert done.stdout.splitlines() == offered


def test_help_speaks_of_flags_and_commands():
    assert not re.search("prompt_file|session_id|see changes", ai_cli("run", "--help").stdout)
    assert "[OPTIONS] JOB" in ai_cli("apply", "--help").stdout


def test_a_failed_check_reads_as_a_failure_with_its_output(run, folder):
    (folder / "out").write_text(f"one\nerror: {HOSTILE}\n    three\nfour\n")
    checks = {"setup": "seq 9", "verify": "cat out; exit 3", "repairs": 0}
    _, received, lines = on_terminal("result", run("say('All done.')", **checks)["pid"])
    assert b"\x1b[2J" not in received
    assert lines[:-2] == [
        "The job failed. Its last answer was:",
        "All done.",
        "setup: command seq 9 · exitCode 0",
        *("7", "8", "9"),
        "verify: command cat out; exit 3 · exitCode 3 · runs 1",
        *("one", "error: 2J[red]markup[/red]", "    three", "four"),
        "error (verify): error: 2J[red]markup[/red]",
        "`cat out; exit 3` exited with code 3.",
    ]


def test_a_diff_honours_no_color(run, folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    pid = run("write('new.txt', 'line')", worktree=True)["pid"]
    assert b"\x1b[32m" in on_terminal("diff", pid)[1]
    received = on_terminal("diff", pid, NO_COLOR="1")[1]
    assert b"+line" in received and b"\x1b" not in received


def test_a_models_name_never_commands_the_terminal_through_completion(monkeypatch):
    row = {"pid": 5000001, "status": "completed", "model": HOSTILE}
    monkeypatch.setattr(completion.Client, "list_processes", lambda self, limit: [row])
    assert [item.help for item in completion.jobs("")] == ["completed 2J[red]markup[/red]"]
