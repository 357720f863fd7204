import os
import runpy
import subprocess
import sys
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aicli_core.api import Command, Terminal, python_command
from aicli_core.system.terminal.plain_text import Transcript
from aicli_core.testing import eventually, is_alive

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX terminal calls")
not_under_wine = pytest.mark.skipif(
    sys.platform == "win32" and "WINEPREFIX" in os.environ, reason="Wine has no working ConPTY"
)


def python(code):
    return [sys.executable, "-X", "utf8", "-c", code]


def relayed(code, *arguments):
    return [*python_command("aicli_core.system.terminal"), *python(code), *arguments]


def relay(code, *arguments):
    return subprocess.run(relayed(code, *arguments), capture_output=True, timeout=60)


def read_until(terminal, wanted):
    seen = ""
    while wanted not in seen:
        output = terminal.read(30)
        assert output, seen
        seen += output
    return seen


def transcribe(pieces):
    transcript = Transcript()
    return "".join(map(transcript.feed, pieces)) + transcript.flush()


DRAWINGS = [
    ("\x1b[?9001h\x1b[2J\x1b[H\x1b]0;C:\\agy.exe\x07\x1b[1mHi\x1b[m 世界\r\n", "Hi 世界\n"),
    ("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\\r\n\r\n\tnext", "link\n\n\tnext"),
    ("⠋ wait\r⠙ wait\r\x1b[KDone\r\n", "Done\n"),
    ("⠋ wait\x1b[1G\x1b[2K\r\nDone\r\r\n", "\nDone\n"),
    ("a\x1b[3Cb\x1b[4;1Hc", "a   b\nc"),
    ("\x1b]0;never ended\r\nkept\r\n", "\nkept\n"),
    ("cut\x1b[38;5", "cut"),
]


@pytest.mark.parametrize(("drawn", "text"), DRAWINGS)
@settings(deadline=None, max_examples=20, database=None)
@given(cuts=st.lists(st.integers(0, 60)))
def test_the_text_is_the_same_however_the_output_is_cut(drawn, text, cuts):
    edges = [0, *sorted(cuts), None]
    assert transcribe(drawn[a:b] for a, b in pairwise(edges)) == text
    assert transcribe(drawn) == text


@pytest.mark.parametrize("escape", ["\x1b[38;5;1m", "\x1b]0;title\x1b\\", "\x1b(B"])
def test_a_pause_inside_an_escape_sequence_leaks_none_of_it(escape):
    transcript = Transcript()
    assert "".join(transcript.feed(char) + transcript.flush() for char in f"a{escape}b") == "ab"


def test_an_endless_line_is_not_held_in_memory():
    transcript = Transcript()
    assert sum(len(transcript.feed("x" * 65536)) for _ in range(64)) > 3_000_000


@not_under_wine
def test_a_program_can_be_typed_to():
    code = "import os; print(os.get_terminal_size(), 'ready'); print(input()[::-1]); exit(3)"
    with Terminal.start(python(code), columns=120, rows=30) as terminal:
        assert "columns=120, lines=30" in read_until(terminal, "ready")
        terminal.write("héllo\r")
        read_until(terminal, "olléh")
        while terminal.read(30) is not None:
            pass
        assert terminal.close() == 3


@not_under_wine
def test_a_silent_program_times_out_and_closing_ends_its_children():
    code = (
        "import subprocess, sys, time\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'],"
        " start_new_session=True)\n"
        "print(f'<{child.pid}>'); time.sleep(99)"
    )
    with Terminal.start(python(code)) as terminal:
        child = int(read_until(terminal, ">").split("<")[1].split(">")[0])
        while output := terminal.read(0.1):
            pass
        assert output == ""
    eventually(lambda: not is_alive(child))


@not_under_wine
def test_the_relay_gives_plain_text_and_the_exit_code():
    code = "import sys; print(f'\\x1b[32m{sys.stdout.isatty()}\\x1b[0m', sys.argv[1]); exit(7)"
    done = relay(code, '--a "b" 世界')
    assert (done.returncode, done.stdout.decode().strip()) == (7, 'True --a "b" 世界')


def test_the_relay_names_a_program_that_cannot_start(tmp_path):
    argv = [*python_command("aicli_core.system.terminal"), str(tmp_path / "absent")]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 127
    assert "absent could not be started" in done.stderr


@posix_only
def test_the_relay_loses_nothing_of_a_large_output_and_keeps_stderr_apart():
    done = relay("import sys; sys.stdout.write(('語' * 50_000 + '\\n') * 20); sys.exit('why')")
    assert done.stdout.decode() == ("語" * 50_000 + "\n") * 20
    assert done.stderr == b"why\n"


@posix_only
def test_the_relay_answers_questions_to_the_terminal():
    code = (
        "import os, tty; fd = os.open('/dev/tty', os.O_RDWR); tty.setcbreak(fd)\n"
        "os.write(fd, b'\\x1b[6n'); print(os.read(fd, 99).endswith(b'R'))"
    )
    assert relay(code).stdout == b"True\n"


@posix_only
def test_the_relay_ends_with_the_program_though_a_child_holds_the_terminal():
    code = (
        "import os, signal, time; signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "if not (pid := os.fork()): time.sleep(99)\n"
        "print(pid, flush=True); os.kill(os.getpid(), 9)"
    )
    done = relay(code)
    assert done.returncode == 137
    eventually(lambda: not is_alive(int(done.stdout)))


@posix_only
def test_a_line_that_never_ends_is_shown_when_the_relay_is_stopped():
    code = "import os, time; os.write(1, b'Ready\\nContinue?'); time.sleep(99)"
    with subprocess.Popen(relayed(code), stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"Ready\n"
        time.sleep(1)  # for the rest of that write to arrive
        process.terminate()
        assert process.stdout.read() == b"Continue?"


@not_under_wine
def test_a_status_that_stays_for_a_while_is_no_part_of_the_answer():
    code = "import os, time; os.write(1, b'Thinking'); time.sleep(2.5); print('\\r\\x1b[KDone')"
    assert relay(code).stdout.strip() == b"Done"


def test_a_prompt_on_stdin_is_not_silently_lost_on_a_terminal():
    with pytest.raises(ValueError, match="takes no stdin"):
        Command(["agent"], stdin="prompt", terminal=True)


@posix_only
def test_on_a_stand_in_for_conpty_output_that_follows_the_exit_is_read(monkeypatch):
    outputs, commands = ["early", " late"], []

    def read(blocking):
        if not outputs:
            raise RuntimeError("Standard out reached EOF")
        return outputs.pop(0)

    pty = SimpleNamespace(
        spawn=lambda program, arguments, cwd, env: commands.append(f"{program} {arguments}"),
        read=read,
        isalive=lambda: False,
        get_exitstatus=lambda: 3,
    )
    winpty = SimpleNamespace(PTY=lambda columns, rows: pty, WinptyError=RuntimeError)
    monkeypatch.setitem(sys.modules, "winpty", winpty)
    windows = runpy.run_module("aicli_core.system.terminal.windows")["WindowsTerminal"]
    with windows.start([r"C:\Program Files\agy.exe", 'say "hi"']) as terminal:
        assert "".join(iter(lambda: terminal.read(1), None)) == "early late"
        assert terminal.close() == 3
    assert commands == [r'"C:\Program Files\agy.exe" "say \"hi\""']
